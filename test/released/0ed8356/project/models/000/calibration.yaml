version: 1
network_sha256: 3673fa438a0f64e68a06a5ae0061eb6edb084fd8e649f898ef4b8b072933038c
float_layers: []
ranges:
  image: [-1.9902, 2.5]
  logits: [-1.3804, 2.6999]
  Conv0: [-3.6345, 5.3804]
  Relu1: [0.0, 5.3804]
  Conv2: [-6.2879, 2.6232]
  features: [0.0, 2.6232]
