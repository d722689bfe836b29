version: 1
surround: false
accuracy_measure: miou
hardware: {processor: AMD EPYC, cores: 2, power_mode: unknown}
device: cpu (Numba; onnxruntime 1.32.0, int8, 2 threads)
model:
  name: tiny
  fingerprint: 0ea2971b0276e97f
  classes: [road, terrain, building, vegetation, sky]
sensors:
  frames: 4
  points: 1474
  points_in_view: 351
  images:
  - [96, 64]
points:
- latency_ms: 0.761
  latency_p95_ms: 0.808
  accuracy: 85.57
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.2155, prepare: 0.4177, search: 0.2446, diffuse: 0.0474, label: 0.0749, surround: 0.0}
  class_accuracy: {road: 85.6, building: 58.1, vegetation: 9.8}
- latency_ms: 0.766
  latency_p95_ms: 0.825
  accuracy: 85.81
  settings: {image_ratio: 0.08, lidar_ratio: 0.4, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.2131, prepare: 0.4172, search: 0.2523, diffuse: 0.049, label: 0.0684, surround: 0.0}
  class_accuracy: {road: 85.8, building: 58.5, vegetation: 10.6}
- latency_ms: 0.77
  latency_p95_ms: 0.909
  accuracy: 86.98
  settings: {image_ratio: 0.08, lidar_ratio: 1.0, num_knn: 1, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.2057, prepare: 0.4174, search: 0.2586, diffuse: 0.0583, label: 0.06, surround: 0.0}
  class_accuracy: {road: 87.0, building: 60.0, vegetation: 10.6}
- latency_ms: 0.785
  latency_p95_ms: 0.908
  accuracy: 87.45
  settings: {image_ratio: 0.08, lidar_ratio: 1.0, num_knn: 1, num_knn_post: 8, max_iterations: 15}
  stage_shares: {network: 0.2095, prepare: 0.4014, search: 0.2611, diffuse: 0.0671, label: 0.0609, surround: 0.0}
  class_accuracy: {road: 87.5, building: 61.1, vegetation: 10.7}
- latency_ms: 0.811
  latency_p95_ms: 0.835
  accuracy: 87.58
  settings: {image_ratio: 0.08, lidar_ratio: 1.0, num_knn: 3, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.2007, prepare: 0.3913, search: 0.2659, diffuse: 0.0841, label: 0.0581, surround: 0.0}
  class_accuracy: {road: 87.6, building: 61.6, vegetation: 9.9}
- latency_ms: 0.812
  latency_p95_ms: 1.211
  accuracy: 87.66
  settings: {image_ratio: 0.08, lidar_ratio: 1.0, num_knn: 2, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.2043, prepare: 0.3912, search: 0.257, diffuse: 0.0916, label: 0.056, surround: 0.0}
  class_accuracy: {road: 87.7, building: 60.7, vegetation: 9.9}
- latency_ms: 0.817
  latency_p95_ms: 1.389
  accuracy: 87.83
  settings: {image_ratio: 0.08, lidar_ratio: 1.0, num_knn: 3, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.2043, prepare: 0.3851, search: 0.2584, diffuse: 0.0978, label: 0.0543, surround: 0.0}
  class_accuracy: {road: 87.8, building: 61.6, vegetation: 9.9}
class_points: []
