version: 1
surround: false
accuracy_measure: agreement
hardware: {processor: AMD EPYC, cores: 2, power_mode: unknown}
device: cpu (Numba; onnxruntime 1.32.0, int8, 2 threads)
model:
  name: starter
  fingerprint: 6b17e1b7eecbf836
  classes: [road, sidewalk, terrain, vegetation, building, fence, pole, sign, vehicle, person, cyclist, sky]
sensors:
  frames: 20
  points: 115804
  points_in_view: 17625
  images:
  - [1242, 375]
points:
- latency_ms: 8.803
  latency_p95_ms: 9.414
  accuracy: 23.92
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.1913, prepare: 0.424, search: 0.2665, diffuse: 0.0299, label: 0.0883, surround: 0.0}
  class_accuracy: {road: 70.0, sidewalk: 17.5, terrain: 18.9, vegetation: 23.9, building: 35.0, fence: 1.7, pole: 5.1, 
      sign: 0.9, vehicle: 42.2, person: 0.0, cyclist: 0.0}
- latency_ms: 9.859
  latency_p95_ms: 10.103
  accuracy: 26.09
  settings: {image_ratio: 0.15, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.2438, prepare: 0.3908, search: 0.2508, diffuse: 0.0319, label: 0.0828, surround: 0.0}
  class_accuracy: {road: 79.6, sidewalk: 21.5, terrain: 26.5, vegetation: 27.6, building: 25.6, fence: 2.9, pole: 9.1, 
      sign: 0.6, vehicle: 41.4, person: 0.0, cyclist: 0.0}
- latency_ms: 10.93
  latency_p95_ms: 13.782
  accuracy: 32.79
  settings: {image_ratio: 0.25, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.317, prepare: 0.3578, search: 0.2247, diffuse: 0.0281, label: 0.0724, surround: 0.0}
  class_accuracy: {road: 83.2, sidewalk: 37.6, terrain: 28.8, vegetation: 36.3, building: 38.0, fence: 1.4, pole: 17.8, 
      sign: 1.1, vehicle: 50.9, person: 0.0, cyclist: 9.4}
- latency_ms: 12.514
  latency_p95_ms: 14.176
  accuracy: 37.63
  settings: {image_ratio: 0.33, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.421, prepare: 0.3038, search: 0.1893, diffuse: 0.0236, label: 0.0624, surround: 0.0}
  class_accuracy: {road: 84.4, sidewalk: 44.2, terrain: 40.5, vegetation: 41.5, building: 45.6, fence: 1.4, pole: 17.1, 
      sign: 3.2, vehicle: 60.8, person: 0.0, cyclist: 0.0}
- latency_ms: 13.02
  latency_p95_ms: 15.316
  accuracy: 38.18
  settings: {image_ratio: 0.33, lidar_ratio: 0.2, num_knn: 10, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.3994, prepare: 0.2868, search: 0.2124, diffuse: 0.0337, label: 0.0677, surround: 0.0}
  class_accuracy: {road: 84.5, sidewalk: 44.5, terrain: 40.3, vegetation: 42.5, building: 47.1, fence: 1.1, pole: 18.2, 
      sign: 3.3, vehicle: 62.1, person: 0.0, cyclist: 0.0}
- latency_ms: 14.694
  latency_p95_ms: 15.661
  accuracy: 41.54
  settings: {image_ratio: 0.4, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.4859, prepare: 0.2627, search: 0.1742, diffuse: 0.0211, label: 0.0561, surround: 0.0}
  class_accuracy: {road: 88.2, sidewalk: 54.0, terrain: 47.4, vegetation: 43.2, building: 49.5, fence: 5.4, pole: 21.0, 
      sign: 2.4, vehicle: 62.6, person: 0.0, cyclist: 0.0}
- latency_ms: 17.068
  latency_p95_ms: 20.231
  accuracy: 46.19
  settings: {image_ratio: 0.5, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.5609, prepare: 0.2292, search: 0.1458, diffuse: 0.0175, label: 0.0466, surround: 0.0}
  class_accuracy: {road: 89.8, sidewalk: 61.8, terrain: 54.7, vegetation: 52.0, building: 55.8, fence: 4.8, pole: 24.8, 
      sign: 2.5, vehicle: 69.6, person: 0.0, cyclist: 0.0}
- latency_ms: 17.79
  latency_p95_ms: 18.414
  accuracy: 47.3
  settings: {image_ratio: 0.5, lidar_ratio: 0.25, num_knn: 10, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.5451, prepare: 0.2147, search: 0.1634, diffuse: 0.0285, label: 0.0483, surround: 0.0}
  class_accuracy: {road: 90.4, sidewalk: 63.9, terrain: 56.3, vegetation: 54.0, building: 57.0, fence: 4.6, pole: 25.4, 
      sign: 2.5, vehicle: 71.4, person: 0.0, cyclist: 0.0}
- latency_ms: 20.004
  latency_p95_ms: 24.149
  accuracy: 49.79
  settings: {image_ratio: 0.6, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.6192, prepare: 0.1921, search: 0.1241, diffuse: 0.0188, label: 0.0459, surround: 0.0}
  class_accuracy: {road: 90.4, sidewalk: 62.3, terrain: 56.3, vegetation: 57.5, building: 60.8, fence: 13.9, pole: 26.0, 
      sign: 7.3, vehicle: 73.7, person: 0.0, cyclist: 0.0}
- latency_ms: 20.286
  latency_p95_ms: 21.361
  accuracy: 50.56
  settings: {image_ratio: 0.6, lidar_ratio: 0.2, num_knn: 8, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.6155, prepare: 0.1891, search: 0.1343, diffuse: 0.0182, label: 0.0428, surround: 0.0}
  class_accuracy: {road: 90.7, sidewalk: 63.4, terrain: 57.5, vegetation: 59.0, building: 61.8, fence: 13.7, pole: 26.2, 
      sign: 7.9, vehicle: 74.8, person: 0.0, cyclist: 0.0}
- latency_ms: 22.344
  latency_p95_ms: 31.041
  accuracy: 51.8
  settings: {image_ratio: 0.6, lidar_ratio: 0.45, num_knn: 8, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.5563, prepare: 0.1784, search: 0.1628, diffuse: 0.06, label: 0.0425, surround: 0.0}
  class_accuracy: {road: 91.5, sidewalk: 65.8, terrain: 61.1, vegetation: 60.6, building: 62.7, fence: 14.0, pole: 27.6, 
      sign: 7.1, vehicle: 75.8, person: 0.0, cyclist: 0.0}
- latency_ms: 24.173
  latency_p95_ms: 29.126
  accuracy: 54.53
  settings: {image_ratio: 0.7, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.6907, prepare: 0.1596, search: 0.1041, diffuse: 0.0122, label: 0.0335, surround: 0.0}
  class_accuracy: {road: 91.8, sidewalk: 68.2, terrain: 61.2, vegetation: 61.8, building: 65.8, fence: 24.5, pole: 28.7, 
      sign: 10.5, vehicle: 78.4, person: 0.0, cyclist: 7.4}
- latency_ms: 24.706
  latency_p95_ms: 27.211
  accuracy: 55.76
  settings: {image_ratio: 0.7, lidar_ratio: 0.25, num_knn: 6, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.677, prepare: 0.1603, search: 0.1103, diffuse: 0.0182, label: 0.0342, surround: 0.0}
  class_accuracy: {road: 92.4, sidewalk: 70.5, terrain: 63.6, vegetation: 63.7, building: 66.9, fence: 25.2, pole: 29.4, 
      sign: 10.7, vehicle: 79.6, person: 0.0, cyclist: 7.1}
- latency_ms: 26.513
  latency_p95_ms: 35.999
  accuracy: 56.98
  settings: {image_ratio: 0.7, lidar_ratio: 0.45, num_knn: 8, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.6264, prepare: 0.1477, search: 0.1381, diffuse: 0.0483, label: 0.0394, surround: 0.0}
  class_accuracy: {road: 92.9, sidewalk: 72.7, terrain: 67.1, vegetation: 65.9, building: 68.1, fence: 26.0, pole: 30.4, 
      sign: 8.7, vehicle: 81.2, person: 0.0, cyclist: 8.6}
- latency_ms: 29.858
  latency_p95_ms: 33.163
  accuracy: 57.85
  settings: {image_ratio: 0.7, lidar_ratio: 0.7, num_knn: 12, num_knn_post: 8, max_iterations: 45}
  stage_shares: {network: 0.5587, prepare: 0.1324, search: 0.1521, diffuse: 0.1252, label: 0.0316, surround: 0.0}
  class_accuracy: {road: 93.3, sidewalk: 73.5, terrain: 68.1, vegetation: 67.0, building: 68.4, fence: 26.1, pole: 31.4, 
      sign: 10.8, vehicle: 82.0, person: 0.0, cyclist: 7.1}
- latency_ms: 31.704
  latency_p95_ms: 33.993
  accuracy: 61.36
  settings: {image_ratio: 0.85, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.762, prepare: 0.1217, search: 0.0777, diffuse: 0.0095, label: 0.0291, surround: 0.0}
  class_accuracy: {road: 93.0, sidewalk: 71.9, terrain: 65.0, vegetation: 67.8, building: 72.6, fence: 45.1, pole: 37.0, 
      sign: 16.0, vehicle: 83.9, person: 27.7, cyclist: 7.8}
- latency_ms: 32.201
  latency_p95_ms: 34.294
  accuracy: 62.92
  settings: {image_ratio: 0.85, lidar_ratio: 0.25, num_knn: 8, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.7539, prepare: 0.1199, search: 0.0872, diffuse: 0.0141, label: 0.025, surround: 0.0}
  class_accuracy: {road: 93.6, sidewalk: 74.3, terrain: 68.1, vegetation: 69.7, building: 74.1, fence: 46.4, pole: 37.4, 
      sign: 17.0, vehicle: 85.7, person: 30.6, cyclist: 9.0}
- latency_ms: 33.05
  latency_p95_ms: 34.135
  accuracy: 63.81
  settings: {image_ratio: 0.85, lidar_ratio: 0.3, num_knn: 8, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.7351, prepare: 0.1158, search: 0.1015, diffuse: 0.0179, label: 0.0298, surround: 0.0}
  class_accuracy: {road: 93.9, sidewalk: 75.7, terrain: 70.6, vegetation: 71.2, building: 74.8, fence: 47.1, pole: 38.4, 
      sign: 16.0, vehicle: 86.7, person: 31.6, cyclist: 9.9}
- latency_ms: 34.612
  latency_p95_ms: 38.176
  accuracy: 64.84
  settings: {image_ratio: 0.85, lidar_ratio: 0.45, num_knn: 10, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.6994, prepare: 0.1154, search: 0.114, diffuse: 0.0427, label: 0.0285, surround: 0.0}
  class_accuracy: {road: 94.1, sidewalk: 76.5, terrain: 72.3, vegetation: 72.2, building: 75.4, fence: 47.6, pole: 38.9, 
      sign: 19.1, vehicle: 87.4, person: 32.7, cyclist: 9.5}
- latency_ms: 36.752
  latency_p95_ms: 39.075
  accuracy: 66.24
  settings: {image_ratio: 0.85, lidar_ratio: 0.6, num_knn: 16, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.6553, prepare: 0.1062, search: 0.1274, diffuse: 0.086, label: 0.0251, surround: 0.0}
  class_accuracy: {road: 94.4, sidewalk: 77.2, terrain: 73.3, vegetation: 73.5, building: 76.1, fence: 48.3, pole: 40.1, 
      sign: 24.7, vehicle: 88.6, person: 38.6, cyclist: 8.7}
- latency_ms: 40.546
  latency_p95_ms: 42.412
  accuracy: 76.26
  settings: {image_ratio: 1.0, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.8211, prepare: 0.0942, search: 0.0582, diffuse: 0.0069, label: 0.0196, surround: 0.0}
  class_accuracy: {road: 95.5, sidewalk: 82.2, terrain: 74.0, vegetation: 81.4, building: 85.6, fence: 77.7, pole: 58.2, 
      sign: 42.6, vehicle: 89.0, person: 50.0, cyclist: 36.3}
- latency_ms: 40.621
  latency_p95_ms: 41.667
  accuracy: 77.11
  settings: {image_ratio: 1.0, lidar_ratio: 0.2, num_knn: 6, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.8175, prepare: 0.0934, search: 0.0612, diffuse: 0.0084, label: 0.0195, surround: 0.0}
  class_accuracy: {road: 95.9, sidewalk: 83.4, terrain: 74.5, vegetation: 82.4, building: 86.8, fence: 79.9, pole: 61.6, 
      sign: 39.8, vehicle: 89.7, person: 47.1, cyclist: 50.8}
- latency_ms: 40.828
  latency_p95_ms: 41.611
  accuracy: 78.92
  settings: {image_ratio: 1.0, lidar_ratio: 0.2, num_knn: 8, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.8145, prepare: 0.0941, search: 0.063, diffuse: 0.0085, label: 0.0199, surround: 0.0}
  class_accuracy: {road: 96.3, sidewalk: 85.5, terrain: 76.5, vegetation: 84.2, building: 88.4, fence: 82.2, pole: 64.8, 
      sign: 41.7, vehicle: 90.8, person: 48.4, cyclist: 53.0}
- latency_ms: 41.268
  latency_p95_ms: 47.736
  accuracy: 80.68
  settings: {image_ratio: 1.0, lidar_ratio: 0.25, num_knn: 10, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.8054, prepare: 0.0923, search: 0.0689, diffuse: 0.0125, label: 0.0209, surround: 0.0}
  class_accuracy: {road: 96.9, sidewalk: 88.0, terrain: 79.6, vegetation: 86.1, building: 89.7, fence: 83.7, pole: 66.4, 
      sign: 43.8, vehicle: 91.9, person: 54.5, cyclist: 63.1}
- latency_ms: 41.893
  latency_p95_ms: 43.18
  accuracy: 82.35
  settings: {image_ratio: 1.0, lidar_ratio: 0.3, num_knn: 8, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.7933, prepare: 0.0914, search: 0.0789, diffuse: 0.0125, label: 0.0238, surround: 0.0}
  class_accuracy: {road: 97.1, sidewalk: 88.8, terrain: 81.8, vegetation: 87.4, building: 90.1, fence: 84.9, pole: 68.6, 
      sign: 49.8, vehicle: 92.7, person: 70.6, cyclist: 55.7}
- latency_ms: 42.581
  latency_p95_ms: 44.042
  accuracy: 83.62
  settings: {image_ratio: 1.0, lidar_ratio: 0.4, num_knn: 8, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.7771, prepare: 0.092, search: 0.0814, diffuse: 0.0267, label: 0.0228, surround: 0.0}
  class_accuracy: {road: 97.3, sidewalk: 89.7, terrain: 83.8, vegetation: 88.5, building: 91.6, fence: 86.5, pole: 71.7, 
      sign: 50.1, vehicle: 93.3, person: 58.5, cyclist: 67.9}
- latency_ms: 42.886
  latency_p95_ms: 55.369
  accuracy: 84.36
  settings: {image_ratio: 1.0, lidar_ratio: 0.45, num_knn: 8, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.7667, prepare: 0.0904, search: 0.0872, diffuse: 0.0324, label: 0.0232, surround: 0.0}
  class_accuracy: {road: 97.5, sidewalk: 90.3, terrain: 84.3, vegetation: 89.0, building: 92.0, fence: 86.8, pole: 73.2, 
      sign: 52.5, vehicle: 93.6, person: 73.7, cyclist: 79.7}
- latency_ms: 43.454
  latency_p95_ms: 46.458
  accuracy: 85.68
  settings: {image_ratio: 1.0, lidar_ratio: 0.45, num_knn: 10, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.7664, prepare: 0.0897, search: 0.0866, diffuse: 0.0352, label: 0.0222, surround: 0.0}
  class_accuracy: {road: 97.8, sidewalk: 91.3, terrain: 85.4, vegetation: 89.6, building: 92.7, fence: 88.5, pole: 74.3, 
      sign: 57.4, vehicle: 94.1, person: 65.9, cyclist: 76.5}
- latency_ms: 43.725
  latency_p95_ms: 49.077
  accuracy: 86.22
  settings: {image_ratio: 1.0, lidar_ratio: 0.45, num_knn: 10, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.7541, prepare: 0.0904, search: 0.0882, diffuse: 0.0449, label: 0.0224, surround: 0.0}
  class_accuracy: {road: 97.8, sidewalk: 91.3, terrain: 85.4, vegetation: 89.6, building: 93.0, fence: 88.8, pole: 75.8, 
      sign: 60.0, vehicle: 94.3, person: 69.0, cyclist: 75.5}
- latency_ms: 44.235
  latency_p95_ms: 51.917
  accuracy: 87.61
  settings: {image_ratio: 1.0, lidar_ratio: 0.5, num_knn: 12, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.7515, prepare: 0.0862, search: 0.0895, diffuse: 0.0524, label: 0.0204, surround: 0.0}
  class_accuracy: {road: 98.1, sidewalk: 92.1, terrain: 86.3, vegetation: 90.7, building: 93.8, fence: 89.9, pole: 77.7, 
      sign: 64.9, vehicle: 94.9, person: 75.8, cyclist: 80.4}
- latency_ms: 45.321
  latency_p95_ms: 54.669
  accuracy: 88.78
  settings: {image_ratio: 1.0, lidar_ratio: 0.55, num_knn: 16, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.7243, prepare: 0.0875, search: 0.102, diffuse: 0.0636, label: 0.0227, surround: 0.0}
  class_accuracy: {road: 98.3, sidewalk: 93.3, terrain: 87.7, vegetation: 91.6, building: 94.1, fence: 90.6, pole: 78.9, 
      sign: 69.3, vehicle: 95.1, person: 82.1, cyclist: 82.1}
- latency_ms: 45.594
  latency_p95_ms: 49.6
  accuracy: 89.73
  settings: {image_ratio: 1.0, lidar_ratio: 0.6, num_knn: 16, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.7289, prepare: 0.0844, search: 0.1011, diffuse: 0.0664, label: 0.0192, surround: 0.0}
  class_accuracy: {road: 98.4, sidewalk: 93.5, terrain: 88.7, vegetation: 92.4, building: 94.8, fence: 91.5, pole: 80.5, 
      sign: 71.9, vehicle: 95.8, person: 82.7, cyclist: 85.2}
- latency_ms: 46.855
  latency_p95_ms: 60.369
  accuracy: 90.75
  settings: {image_ratio: 1.0, lidar_ratio: 0.65, num_knn: 16, num_knn_post: 8, max_iterations: 45}
  stage_shares: {network: 0.7039, prepare: 0.0851, search: 0.1028, diffuse: 0.0886, label: 0.0197, surround: 0.0}
  class_accuracy: {road: 98.5, sidewalk: 93.9, terrain: 89.2, vegetation: 93.3, building: 95.5, fence: 92.7, pole: 82.1, 
      sign: 75.3, vehicle: 96.3, person: 78.0, cyclist: 88.4}
- latency_ms: 47.724
  latency_p95_ms: 55.971
  accuracy: 92.1
  settings: {image_ratio: 1.0, lidar_ratio: 0.85, num_knn: 16, num_knn_post: 8, max_iterations: 45}
  stage_shares: {network: 0.6889, prepare: 0.0806, search: 0.1077, diffuse: 0.1064, label: 0.0164, surround: 0.0}
  class_accuracy: {road: 98.7, sidewalk: 95.0, terrain: 91.6, vegetation: 94.2, building: 95.8, fence: 93.6, pole: 84.8, 
      sign: 78.9, vehicle: 96.4, person: 84.7, cyclist: 88.6}
- latency_ms: 48.799
  latency_p95_ms: 58.154
  accuracy: 93.06
  settings: {image_ratio: 1.0, lidar_ratio: 0.85, num_knn: 20, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.681, prepare: 0.0786, search: 0.1193, diffuse: 0.1018, label: 0.0193, surround: 0.0}
  class_accuracy: {road: 99.0, sidewalk: 96.0, terrain: 92.7, vegetation: 95.1, building: 96.6, fence: 94.8, pole: 87.3, 
      sign: 78.7, vehicle: 97.3, person: 86.6, cyclist: 90.8}
- latency_ms: 49.186
  latency_p95_ms: 51.802
  accuracy: 95.03
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.6742, prepare: 0.0791, search: 0.134, diffuse: 0.1037, label: 0.0089, surround: 0.0}
  class_accuracy: {road: 99.5, sidewalk: 98.1, terrain: 96.0, vegetation: 96.9, building: 97.7, fence: 97.2, pole: 91.5, 
      sign: 80.4, vehicle: 98.0, person: 92.4, cyclist: 94.6}
- latency_ms: 50.397
  latency_p95_ms: 57.433
  accuracy: 96.96
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.6559, prepare: 0.0764, search: 0.1265, diffuse: 0.1327, label: 0.0085, surround: 0.0}
  class_accuracy: {road: 99.7, sidewalk: 99.1, terrain: 97.8, vegetation: 98.2, building: 98.8, fence: 98.6, pole: 94.8, 
      sign: 86.8, vehicle: 98.8, person: 96.4, cyclist: 96.1}
- latency_ms: 51.89
  latency_p95_ms: 62.273
  accuracy: 98.46
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 45}
  stage_shares: {network: 0.6365, prepare: 0.0749, search: 0.1242, diffuse: 0.1555, label: 0.0089, surround: 0.0}
  class_accuracy: {road: 99.9, sidewalk: 99.6, terrain: 98.9, vegetation: 99.1, building: 99.4, fence: 99.3, pole: 96.9, 
      sign: 93.7, vehicle: 99.4, person: 97.8, cyclist: 98.4}
- latency_ms: 53.514
  latency_p95_ms: 70.572
  accuracy: 99.55
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 70}
  stage_shares: {network: 0.6167, prepare: 0.0741, search: 0.1259, diffuse: 0.1743, label: 0.009, surround: 0.0}
  class_accuracy: {road: 100.0, sidewalk: 99.9, terrain: 99.6, vegetation: 99.7, building: 99.8, fence: 99.7, pole: 99.2,
    sign: 98.2, vehicle: 99.8, person: 100.0, cyclist: 99.2}
- latency_ms: 54.005
  latency_p95_ms: 59.505
  accuracy: 100.0
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 100}
  stage_shares: {network: 0.6063, prepare: 0.0715, search: 0.123, diffuse: 0.1901, label: 0.009, surround: 0.0}
  class_accuracy: {road: 100.0, sidewalk: 100.0, terrain: 100.0, vegetation: 100.0, building: 100.0, fence: 100.0, pole: 
      100.0, sign: 100.0, vehicle: 100.0, person: 100.0, cyclist: 100.0}
class_points:
- latency_ms: 17.35
  latency_p95_ms: 17.919
  accuracy: 46.7
  settings: {image_ratio: 0.5, lidar_ratio: 0.2, num_knn: 6, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.5638, prepare: 0.2208, search: 0.146, diffuse: 0.0212, label: 0.0482, surround: 0.0}
  class_accuracy: {road: 90.0, sidewalk: 62.8, terrain: 55.9, vegetation: 53.0, building: 56.3, fence: 4.6, pole: 25.0, 
      sign: 2.5, vehicle: 70.2, person: 0.0, cyclist: 0.0}
- latency_ms: 37.089
  latency_p95_ms: 39.914
  accuracy: 65.84
  settings: {image_ratio: 0.85, lidar_ratio: 0.65, num_knn: 12, num_knn_post: 8, max_iterations: 45}
  stage_shares: {network: 0.6525, prepare: 0.1053, search: 0.1215, diffuse: 0.0934, label: 0.0272, surround: 0.0}
  class_accuracy: {road: 94.5, sidewalk: 77.4, terrain: 73.1, vegetation: 73.3, building: 76.1, fence: 48.0, pole: 41.3, 
      sign: 21.0, vehicle: 87.9, person: 40.0, cyclist: 11.0}
- latency_ms: 45.322
  latency_p95_ms: 48.245
  accuracy: 88.1
  settings: {image_ratio: 1.0, lidar_ratio: 0.65, num_knn: 12, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.7275, prepare: 0.0864, search: 0.1003, diffuse: 0.0657, label: 0.0201, surround: 0.0}
  class_accuracy: {road: 98.2, sidewalk: 92.7, terrain: 87.7, vegetation: 91.8, building: 94.2, fence: 90.7, pole: 78.7, 
      sign: 64.0, vehicle: 95.1, person: 79.6, cyclist: 83.6}
- latency_ms: 42.584
  latency_p95_ms: 45.269
  accuracy: 81.96
  settings: {image_ratio: 1.0, lidar_ratio: 0.35, num_knn: 6, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.7772, prepare: 0.0902, search: 0.0757, diffuse: 0.0335, label: 0.0233, surround: 0.0}
  class_accuracy: {road: 96.9, sidewalk: 88.0, terrain: 81.3, vegetation: 86.8, building: 90.5, fence: 84.6, pole: 67.2, 
      sign: 49.7, vehicle: 92.5, person: 75.7, cyclist: 61.1}
- latency_ms: 43.96
  latency_p95_ms: 59.081
  accuracy: 85.29
  settings: {image_ratio: 1.0, lidar_ratio: 0.55, num_knn: 8, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.7486, prepare: 0.0897, search: 0.0923, diffuse: 0.0468, label: 0.0226, surround: 0.0}
  class_accuracy: {road: 97.6, sidewalk: 90.5, terrain: 84.2, vegetation: 89.5, building: 92.5, fence: 87.7, pole: 74.1, 
      sign: 57.7, vehicle: 93.8, person: 79.3, cyclist: 82.9}
