version: 1
network_sha256: 773c0a6d56393c8a85e57454c26305fa3ae8bc490c6e94509b556e0a8c198099
float_layers: []
ranges:
  image: [-1.9902, 2.5]
  logits: [-1.3804, 2.6999]
  Conv0: [-3.6345, 5.3804]
  Relu1: [0.0, 5.3804]
  Conv2: [-6.2879, 2.6232]
  features: [0.0, 2.6232]
