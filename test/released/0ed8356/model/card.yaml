version: 1
name: tiny
classes:
- name: road
  colour: [128, 64, 128]
  drivable: true
  has_points: true
- name: terrain
  colour: [152, 251, 152]
  drivable: false
  has_points: true
  ground: true
- name: building
  colour: [230, 170, 90]
  drivable: false
  has_points: true
- name: vegetation
  colour: [107, 142, 35]
  drivable: false
  has_points: true
- name: sky
  colour: [70, 130, 180]
  drivable: false
  has_points: false
provenance: Random weights.
licence: Apache-2.0
network: network.onnx
input: image
channel_order: bgr
mean: [0.5, 0.4, 0.3]
std: [0.2, 0.25, 0.3]
size_multiple: 16
output: logits
output_kind: logits
dropout: {rate: 0.1, features: features, weight: classifier.weight, bias: classifier.bias}
