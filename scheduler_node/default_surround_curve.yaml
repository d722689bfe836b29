version: 2
surround: true
accuracy_measure: agreement
hardware: {processor: AMD EPYC, cores: 2, power_mode: unknown}
device: cpu (Numba; onnxruntime 1.32.0, int8, 2 threads)
model:
  name: starter
  fingerprint: cd1f3571b4efc07e
  lidar_fingerprint: 4b08547c65d7c0e4
  calibration_fingerprint: 50a1110ce2d86411
  constants_fingerprint: 48716066a6dbfc5e
  classes: [road, sidewalk, terrain, vegetation, building, fence, pole, sign, vehicle, person, cyclist, sky, trail, 
      water, object]
sensors:
  frames: 6
  points: 115358
  points_in_view: 115358
  images:
  - [1242, 375]
stages: [network, prepare, search, diffuse, label, surround, terrain]
points:
- latency_ms: 45.839
  latency_p95_ms: 50.352
  accuracy: 64.85
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.0383, prepare: 0.1006, search: 0.0797, diffuse: 0.0073, label: 0.027, surround: 0.6022, 
      terrain: 0.1449}
  class_accuracy: {road: 86.8, sidewalk: 63.7, terrain: 33.0, vegetation: 70.0, building: 92.0, fence: 55.3, pole: 52.5, 
      sign: 13.8, vehicle: 83.5, person: 23.5, object: 46.9}
- latency_ms: 45.913
  latency_p95_ms: 51.62
  accuracy: 66.34
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 2, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.0385, prepare: 0.1009, search: 0.0809, diffuse: 0.0083, label: 0.0271, surround: 0.5958, 
      terrain: 0.1484}
  class_accuracy: {road: 87.3, sidewalk: 64.3, terrain: 34.0, vegetation: 71.1, building: 92.5, fence: 60.4, pole: 53.1, 
      sign: 12.5, vehicle: 83.7, person: 38.2, object: 50.6}
- latency_ms: 46.111
  latency_p95_ms: 50.738
  accuracy: 68.21
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 3, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.0382, prepare: 0.102, search: 0.0839, diffuse: 0.0089, label: 0.0282, surround: 0.5915, 
      terrain: 0.1472}
  class_accuracy: {road: 88.0, sidewalk: 67.4, terrain: 38.3, vegetation: 73.1, building: 93.3, fence: 64.1, pole: 51.6, 
      sign: 11.5, vehicle: 84.8, person: 37.3, object: 53.2}
- latency_ms: 46.568
  latency_p95_ms: 49.556
  accuracy: 70.02
  settings: {image_ratio: 0.08, lidar_ratio: 0.25, num_knn: 6, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.038, prepare: 0.0997, search: 0.0882, diffuse: 0.0134, label: 0.0274, surround: 0.5864, 
      terrain: 0.147}
  class_accuracy: {road: 89.1, sidewalk: 69.9, terrain: 39.8, vegetation: 75.0, building: 94.1, fence: 67.9, pole: 50.7, 
      sign: 12.4, vehicle: 86.9, person: 33.8, object: 56.9}
- latency_ms: 46.935
  latency_p95_ms: 51.044
  accuracy: 70.92
  settings: {image_ratio: 0.08, lidar_ratio: 0.25, num_knn: 6, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.0385, prepare: 0.0994, search: 0.0917, diffuse: 0.0142, label: 0.0327, surround: 0.5794, 
      terrain: 0.144}
  class_accuracy: {road: 89.1, sidewalk: 70.7, terrain: 40.8, vegetation: 75.7, building: 94.2, fence: 69.2, pole: 50.9, 
      sign: 12.2, vehicle: 86.6, person: 41.7, object: 61.0}
- latency_ms: 47.455
  latency_p95_ms: 51.754
  accuracy: 72.3
  settings: {image_ratio: 0.15, lidar_ratio: 0.25, num_knn: 6, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.0535, prepare: 0.098, search: 0.0907, diffuse: 0.0135, label: 0.0287, surround: 0.5723, 
      terrain: 0.1433}
  class_accuracy: {road: 90.2, sidewalk: 73.2, terrain: 47.1, vegetation: 76.6, building: 93.2, fence: 70.2, pole: 56.0, 
      sign: 19.0, vehicle: 83.3, person: 43.7, object: 60.8}
- latency_ms: 48.56
  latency_p95_ms: 54.327
  accuracy: 73.75
  settings: {image_ratio: 0.15, lidar_ratio: 0.4, num_knn: 8, num_knn_post: 4, max_iterations: 10}
  stage_shares: {network: 0.0511, prepare: 0.0981, search: 0.1058, diffuse: 0.0202, label: 0.0255, surround: 0.5597, 
      terrain: 0.1396}
  class_accuracy: {road: 91.1, sidewalk: 76.3, terrain: 50.1, vegetation: 78.4, building: 93.7, fence: 72.5, pole: 55.0, 
      sign: 21.2, vehicle: 84.3, person: 21.0, object: 62.5}
- latency_ms: 49.424
  latency_p95_ms: 54.407
  accuracy: 74.64
  settings: {image_ratio: 0.15, lidar_ratio: 0.55, num_knn: 10, num_knn_post: 4, max_iterations: 10}
  stage_shares: {network: 0.0498, prepare: 0.0959, search: 0.1158, diffuse: 0.0305, label: 0.0222, surround: 0.5479, 
      terrain: 0.1379}
  class_accuracy: {road: 91.7, sidewalk: 78.3, terrain: 51.2, vegetation: 79.6, building: 94.2, fence: 73.5, pole: 52.8, 
      sign: 21.8, vehicle: 85.5, person: 17.6, object: 65.1}
- latency_ms: 50.027
  latency_p95_ms: 54.796
  accuracy: 75.43
  settings: {image_ratio: 0.15, lidar_ratio: 0.6, num_knn: 10, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.0487, prepare: 0.0916, search: 0.1212, diffuse: 0.0346, label: 0.0241, surround: 0.5428, 
      terrain: 0.137}
  class_accuracy: {road: 91.9, sidewalk: 78.9, terrain: 51.0, vegetation: 80.1, building: 94.4, fence: 75.0, pole: 53.3, 
      sign: 23.1, vehicle: 86.0, person: 20.0, object: 68.4}
- latency_ms: 50.387
  latency_p95_ms: 55.877
  accuracy: 76.1
  settings: {image_ratio: 0.15, lidar_ratio: 0.6, num_knn: 12, num_knn_post: 4, max_iterations: 10}
  stage_shares: {network: 0.0478, prepare: 0.092, search: 0.1254, diffuse: 0.0336, label: 0.0227, surround: 0.5428, 
      terrain: 0.1358}
  class_accuracy: {road: 92.1, sidewalk: 79.2, terrain: 50.7, vegetation: 80.7, building: 94.5, fence: 75.3, pole: 55.2, 
      sign: 22.3, vehicle: 85.9, person: 25.4, object: 71.4}
- latency_ms: 50.443
  latency_p95_ms: 53.537
  accuracy: 76.81
  settings: {image_ratio: 0.15, lidar_ratio: 0.65, num_knn: 12, num_knn_post: 4, max_iterations: 10}
  stage_shares: {network: 0.0473, prepare: 0.0918, search: 0.1272, diffuse: 0.0366, label: 0.023, surround: 0.5407, 
      terrain: 0.1335}
  class_accuracy: {road: 92.2, sidewalk: 79.7, terrain: 52.7, vegetation: 81.3, building: 94.5, fence: 77.5, pole: 55.9, 
      sign: 22.1, vehicle: 85.7, person: 26.8, object: 71.8}
- latency_ms: 51.116
  latency_p95_ms: 55.368
  accuracy: 77.61
  settings: {image_ratio: 0.15, lidar_ratio: 0.7, num_knn: 12, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.0476, prepare: 0.0915, search: 0.1337, diffuse: 0.0403, label: 0.0246, surround: 0.5296, 
      terrain: 0.1327}
  class_accuracy: {road: 92.2, sidewalk: 80.0, terrain: 54.3, vegetation: 81.7, building: 94.7, fence: 78.1, pole: 55.8, 
      sign: 22.1, vehicle: 86.0, person: 24.2, object: 75.9}
- latency_ms: 52.578
  latency_p95_ms: 56.576
  accuracy: 78.93
  settings: {image_ratio: 0.15, lidar_ratio: 0.75, num_knn: 16, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.0469, prepare: 0.0886, search: 0.1466, diffuse: 0.0471, label: 0.023, surround: 0.5178, 
      terrain: 0.13}
  class_accuracy: {road: 92.9, sidewalk: 82.1, terrain: 55.2, vegetation: 82.7, building: 95.1, fence: 83.4, pole: 58.4, 
      sign: 21.3, vehicle: 86.0, person: 36.3, object: 74.5}
- latency_ms: 53.102
  latency_p95_ms: 57.793
  accuracy: 79.8
  settings: {image_ratio: 0.33, lidar_ratio: 0.6, num_knn: 12, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.1002, prepare: 0.0907, search: 0.1192, diffuse: 0.0319, label: 0.0232, surround: 0.507, 
      terrain: 0.1278}
  class_accuracy: {road: 94.3, sidewalk: 82.6, terrain: 55.5, vegetation: 84.9, building: 95.6, fence: 77.2, pole: 65.9, 
      sign: 42.7, vehicle: 91.6, person: 23.3, object: 70.5}
- latency_ms: 53.311
  latency_p95_ms: 58.084
  accuracy: 80.48
  settings: {image_ratio: 0.33, lidar_ratio: 0.65, num_knn: 12, num_knn_post: 4, max_iterations: 10}
  stage_shares: {network: 0.0986, prepare: 0.0878, search: 0.1191, diffuse: 0.0357, label: 0.0215, surround: 0.5109, 
      terrain: 0.1264}
  class_accuracy: {road: 94.3, sidewalk: 82.9, terrain: 56.9, vegetation: 85.2, building: 95.7, fence: 79.4, pole: 66.1, 
      sign: 40.6, vehicle: 91.5, person: 24.9, object: 72.2}
- latency_ms: 53.984
  latency_p95_ms: 58.311
  accuracy: 81.04
  settings: {image_ratio: 0.33, lidar_ratio: 0.7, num_knn: 12, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.0985, prepare: 0.09, search: 0.1273, diffuse: 0.0367, label: 0.0219, surround: 0.4987, 
      terrain: 0.127}
  class_accuracy: {road: 94.3, sidewalk: 83.1, terrain: 58.2, vegetation: 85.7, building: 95.7, fence: 79.1, pole: 66.0, 
      sign: 41.6, vehicle: 91.8, person: 24.0, object: 75.5}
- latency_ms: 54.787
  latency_p95_ms: 58.212
  accuracy: 81.92
  settings: {image_ratio: 0.33, lidar_ratio: 0.65, num_knn: 16, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.0948, prepare: 0.087, search: 0.1339, diffuse: 0.0399, label: 0.0234, surround: 0.497, 
      terrain: 0.124}
  class_accuracy: {road: 94.9, sidewalk: 84.7, terrain: 57.5, vegetation: 86.7, building: 96.0, fence: 82.7, pole: 66.8, 
      sign: 44.0, vehicle: 91.7, person: 25.6, object: 76.3}
- latency_ms: 54.834
  latency_p95_ms: 59.416
  accuracy: 82.64
  settings: {image_ratio: 0.33, lidar_ratio: 0.7, num_knn: 16, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.0959, prepare: 0.0874, search: 0.1346, diffuse: 0.0422, label: 0.0225, surround: 0.4943, 
      terrain: 0.123}
  class_accuracy: {road: 94.9, sidewalk: 85.0, terrain: 58.9, vegetation: 87.0, building: 96.0, fence: 82.6, pole: 66.8, 
      sign: 42.6, vehicle: 91.8, person: 27.1, object: 80.7}
- latency_ms: 55.446
  latency_p95_ms: 61.801
  accuracy: 83.48
  settings: {image_ratio: 0.33, lidar_ratio: 0.75, num_knn: 16, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.0949, prepare: 0.0853, search: 0.1409, diffuse: 0.0481, label: 0.022, surround: 0.4868, 
      terrain: 0.122}
  class_accuracy: {road: 94.8, sidewalk: 84.9, terrain: 59.1, vegetation: 87.4, building: 96.1, fence: 83.4, pole: 71.9, 
      sign: 41.0, vehicle: 91.8, person: 58.8, object: 82.0}
- latency_ms: 57.854
  latency_p95_ms: 62.883
  accuracy: 83.99
  settings: {image_ratio: 0.25, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.0604, prepare: 0.0837, search: 0.1814, diffuse: 0.0742, label: 0.0114, surround: 0.4709, 
      terrain: 0.1179}
  class_accuracy: {road: 96.0, sidewalk: 88.5, terrain: 55.7, vegetation: 88.5, building: 96.6, fence: 89.8, pole: 67.3, 
      sign: 56.5, vehicle: 90.6, person: 88.2, object: 82.9}
- latency_ms: 60.06
  latency_p95_ms: 63.916
  accuracy: 84.63
  settings: {image_ratio: 0.4, lidar_ratio: 0.95, num_knn: 20, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.1193, prepare: 0.0816, search: 0.1549, diffuse: 0.0623, label: 0.0142, surround: 0.4536, 
      terrain: 0.1142}
  class_accuracy: {road: 95.6, sidewalk: 87.1, terrain: 60.3, vegetation: 89.0, building: 96.3, fence: 85.5, pole: 73.7, 
      sign: 41.2, vehicle: 91.6, person: 71.0, object: 82.7}
- latency_ms: 61.339
  latency_p95_ms: 70.824
  accuracy: 85.24
  settings: {image_ratio: 0.4, lidar_ratio: 0.9, num_knn: 24, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.1169, prepare: 0.0785, search: 0.1661, diffuse: 0.0642, label: 0.0201, surround: 0.4446, 
      terrain: 0.1096}
  class_accuracy: {road: 96.0, sidewalk: 88.1, terrain: 61.2, vegetation: 89.3, building: 96.5, fence: 86.5, pole: 74.4, 
      sign: 50.1, vehicle: 92.3, person: 82.8, object: 83.0}
- latency_ms: 61.68
  latency_p95_ms: 67.155
  accuracy: 86.34
  settings: {image_ratio: 0.4, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.1161, prepare: 0.079, search: 0.1686, diffuse: 0.0709, label: 0.0106, surround: 0.4438, 
      terrain: 0.1111}
  class_accuracy: {road: 96.1, sidewalk: 89.2, terrain: 61.3, vegetation: 90.7, building: 97.0, fence: 90.6, pole: 74.4, 
      sign: 49.7, vehicle: 92.3, person: 85.7, object: 85.4}
- latency_ms: 63.282
  latency_p95_ms: 67.418
  accuracy: 87.25
  settings: {image_ratio: 0.5, lidar_ratio: 0.95, num_knn: 20, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.1529, prepare: 0.0794, search: 0.1548, diffuse: 0.0593, label: 0.0151, surround: 0.4323, 
      terrain: 0.1063}
  class_accuracy: {road: 96.4, sidewalk: 89.2, terrain: 69.1, vegetation: 90.7, building: 97.2, fence: 85.6, pole: 78.1, 
      sign: 44.6, vehicle: 94.6, person: 69.0, object: 84.4}
- latency_ms: 64.245
  latency_p95_ms: 72.15
  accuracy: 88.76
  settings: {image_ratio: 0.5, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.1489, prepare: 0.0767, search: 0.1686, diffuse: 0.0704, label: 0.0115, surround: 0.4202, 
      terrain: 0.1037}
  class_accuracy: {road: 97.0, sidewalk: 91.4, terrain: 69.6, vegetation: 92.0, building: 98.0, fence: 90.7, pole: 78.4, 
      sign: 48.7, vehicle: 95.5, person: 77.9, object: 86.3}
- latency_ms: 66.081
  latency_p95_ms: 70.649
  accuracy: 89.81
  settings: {image_ratio: 0.5, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 15}
  stage_shares: {network: 0.1468, prepare: 0.0741, search: 0.1559, diffuse: 0.0939, label: 0.0105, surround: 0.4166, 
      terrain: 0.1023}
  class_accuracy: {road: 97.5, sidewalk: 92.8, terrain: 70.0, vegetation: 93.2, building: 98.3, fence: 93.4, pole: 78.6, 
      sign: 51.0, vehicle: 96.0, person: 90.9, object: 88.5}
- latency_ms: 68.669
  latency_p95_ms: 74.41
  accuracy: 91.38
  settings: {image_ratio: 0.6, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 15}
  stage_shares: {network: 0.1817, prepare: 0.0718, search: 0.1505, diffuse: 0.0902, label: 0.01, surround: 0.3968, 
      terrain: 0.099}
  class_accuracy: {road: 97.7, sidewalk: 93.5, terrain: 75.1, vegetation: 94.8, building: 98.5, fence: 94.2, pole: 81.2, 
      sign: 51.7, vehicle: 96.8, person: 83.3, object: 90.5}
- latency_ms: 73.456
  latency_p95_ms: 77.223
  accuracy: 92.37
  settings: {image_ratio: 0.7, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 15}
  stage_shares: {network: 0.2306, prepare: 0.0683, search: 0.1428, diffuse: 0.0854, label: 0.0094, surround: 0.3703, 
      terrain: 0.0931}
  class_accuracy: {road: 98.3, sidewalk: 94.9, terrain: 77.3, vegetation: 95.4, building: 99.0, fence: 94.5, pole: 82.9, 
      sign: 70.3, vehicle: 98.3, person: 87.6, object: 90.7}
- latency_ms: 75.614
  latency_p95_ms: 85.888
  accuracy: 93.16
  settings: {image_ratio: 0.7, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.224, prepare: 0.0647, search: 0.1433, diffuse: 0.1096, label: 0.0099, surround: 0.3599, 
      terrain: 0.0887}
  class_accuracy: {road: 98.5, sidewalk: 95.2, terrain: 76.5, vegetation: 96.1, building: 99.1, fence: 95.6, pole: 83.2, 
      sign: 70.7, vehicle: 98.4, person: 93.0, object: 95.7}
- latency_ms: 83.715
  latency_p95_ms: 92.574
  accuracy: 94.83
  settings: {image_ratio: 0.85, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.2946, prepare: 0.0599, search: 0.1251, diffuse: 0.0972, label: 0.0088, surround: 0.3323, 
      terrain: 0.0821}
  class_accuracy: {road: 98.8, sidewalk: 96.3, terrain: 85.8, vegetation: 97.0, building: 99.2, fence: 96.9, pole: 86.0, 
      sign: 61.4, vehicle: 98.6, person: 80.9, object: 95.0}
- latency_ms: 89.722
  latency_p95_ms: 96.327
  accuracy: 97.4
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 15}
  stage_shares: {network: 0.3709, prepare: 0.0557, search: 0.1155, diffuse: 0.0689, label: 0.0079, surround: 0.3047, 
      terrain: 0.0763}
  class_accuracy: {road: 99.6, sidewalk: 98.5, terrain: 95.9, vegetation: 98.0, building: 99.5, fence: 96.5, pole: 97.5, 
      sign: 95.1, vehicle: 99.3, person: 84.7, object: 91.7}
- latency_ms: 91.881
  latency_p95_ms: 95.4
  accuracy: 98.72
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.3635, prepare: 0.0543, search: 0.1122, diffuse: 0.0889, label: 0.0077, surround: 0.2989, 
      terrain: 0.0745}
  class_accuracy: {road: 99.8, sidewalk: 99.4, terrain: 97.8, vegetation: 99.0, building: 99.7, fence: 97.6, pole: 98.2, 
      sign: 97.4, vehicle: 99.7, person: 94.1, object: 97.3}
- latency_ms: 94.329
  latency_p95_ms: 102.194
  accuracy: 99.55
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.356, prepare: 0.0527, search: 0.1106, diffuse: 0.1142, label: 0.0077, surround: 0.287, 
      terrain: 0.0717}
  class_accuracy: {road: 100.0, sidewalk: 99.9, terrain: 99.5, vegetation: 99.5, building: 100.0, fence: 99.5, pole: 
      99.4, sign: 97.9, vehicle: 99.9, person: 100.0, object: 98.3}
- latency_ms: 99.619
  latency_p95_ms: 111.717
  accuracy: 100.0
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 100}
  stage_shares: {network: 0.3337, prepare: 0.0502, search: 0.1035, diffuse: 0.1639, label: 0.0076, surround: 0.2736, 
      terrain: 0.0675}
  class_accuracy: {road: 100.0, sidewalk: 100.0, terrain: 100.0, vegetation: 100.0, building: 100.0, fence: 100.0, pole: 
      100.0, sign: 100.0, vehicle: 100.0, person: 100.0, object: 100.0}
class_points:
- latency_ms: 46.159
  latency_p95_ms: 50.158
  accuracy: 67.25
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 3, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.0386, prepare: 0.1012, search: 0.0826, diffuse: 0.0094, label: 0.0277, surround: 0.5913, 
      terrain: 0.1492}
  class_accuracy: {road: 87.4, sidewalk: 65.0, terrain: 36.1, vegetation: 71.6, building: 92.8, fence: 63.3, pole: 53.6, 
      sign: 10.3, vehicle: 84.1, person: 34.6, object: 51.3}
- latency_ms: 47.272
  latency_p95_ms: 49.86
  accuracy: 68.12
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 6, num_knn_post: 3, max_iterations: 30}
  stage_shares: {network: 0.0375, prepare: 0.0993, search: 0.0854, diffuse: 0.027, label: 0.0294, surround: 0.5782, 
      terrain: 0.1431}
  class_accuracy: {road: 88.2, sidewalk: 68.6, terrain: 38.0, vegetation: 73.0, building: 93.5, fence: 65.3, pole: 50.5, 
      sign: 11.2, vehicle: 85.1, person: 75.9, object: 50.9}
- latency_ms: 64.039
  latency_p95_ms: 66.823
  accuracy: 79.99
  settings: {image_ratio: 0.7, lidar_ratio: 0.5, num_knn: 6, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.2638, prepare: 0.0769, search: 0.0851, diffuse: 0.0184, label: 0.0196, surround: 0.4289, 
      terrain: 0.1074}
  class_accuracy: {road: 94.9, sidewalk: 84.1, terrain: 65.4, vegetation: 86.3, building: 96.0, fence: 70.9, pole: 67.7, 
      sign: 59.2, vehicle: 93.4, person: 10.9, object: 61.2}
- latency_ms: 47.939
  latency_p95_ms: 51.694
  accuracy: 68.52
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 6, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.0376, prepare: 0.0968, search: 0.0942, diffuse: 0.0259, label: 0.0341, surround: 0.5691, 
      terrain: 0.1424}
  class_accuracy: {road: 88.4, sidewalk: 70.0, terrain: 40.9, vegetation: 73.8, building: 93.8, fence: 65.3, pole: 49.7, 
      sign: 10.9, vehicle: 85.3, person: 79.1, object: 49.5}
- latency_ms: 54.496
  latency_p95_ms: 58.86
  accuracy: 74.13
  settings: {image_ratio: 0.5, lidar_ratio: 0.2, num_knn: 6, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.1796, prepare: 0.089, search: 0.072, diffuse: 0.0094, label: 0.0227, surround: 0.5033, 
      terrain: 0.1241}
  class_accuracy: {road: 91.5, sidewalk: 72.9, terrain: 52.3, vegetation: 78.0, building: 94.0, fence: 64.4, pole: 74.6, 
      sign: 35.4, vehicle: 89.1, person: 34.8, object: 50.2}
