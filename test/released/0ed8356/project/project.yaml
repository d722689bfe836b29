{format: ugvseg-dial, version: 1}
