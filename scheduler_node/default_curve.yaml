version: 2
surround: false
accuracy_measure: agreement
hardware: {processor: AMD EPYC, cores: 2, power_mode: unknown}
device: cpu (Numba; onnxruntime 1.32.0, int8, 2 threads)
model:
  name: starter
  fingerprint: cd1f3571b4efc07e
  calibration_fingerprint: 50a1110ce2d86411
  constants_fingerprint: 48716066a6dbfc5e
  classes: [road, sidewalk, terrain, vegetation, building, fence, pole, sign, vehicle, person, cyclist, sky, trail, 
      water, object]
sensors:
  frames: 20
  points: 115804
  points_in_view: 17625
  images:
  - [1242, 375]
stages: [network, prepare, search, diffuse, label, surround, terrain]
points:
- latency_ms: 19.604
  latency_p95_ms: 21.17
  accuracy: 27.78
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.0947, prepare: 0.1825, search: 0.1247, diffuse: 0.0141, label: 0.0425, surround: 0.0, 
      terrain: 0.5415}
  class_accuracy: {road: 72.1, sidewalk: 15.1, terrain: 6.5, vegetation: 27.0, building: 54.9, fence: 0.0, pole: 4.5, 
      sign: 0.5, vehicle: 42.1, person: 0.0}
- latency_ms: 20.047
  latency_p95_ms: 21.871
  accuracy: 35.48
  settings: {image_ratio: 0.15, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.1256, prepare: 0.1796, search: 0.1188, diffuse: 0.0133, label: 0.0418, surround: 0.0, 
      terrain: 0.5209}
  class_accuracy: {road: 83.1, sidewalk: 35.2, terrain: 18.6, vegetation: 33.0, building: 54.8, fence: 0.0, pole: 17.6, 
      sign: 0.0, vehicle: 41.4, person: 0.0}
- latency_ms: 21.355
  latency_p95_ms: 22.624
  accuracy: 41.43
  settings: {image_ratio: 0.25, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.1683, prepare: 0.1744, search: 0.1131, diffuse: 0.0117, label: 0.0384, surround: 0.0, 
      terrain: 0.4941}
  class_accuracy: {road: 86.8, sidewalk: 45.6, terrain: 28.2, vegetation: 40.9, building: 56.9, fence: 0.0, pole: 24.7, 
      sign: 1.1, vehicle: 48.4, person: 0.0}
- latency_ms: 23.208
  latency_p95_ms: 26.98
  accuracy: 46.33
  settings: {image_ratio: 0.33, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.2299, prepare: 0.1633, search: 0.1023, diffuse: 0.0104, label: 0.0356, surround: 0.0, 
      terrain: 0.4586}
  class_accuracy: {road: 87.8, sidewalk: 47.1, terrain: 38.2, vegetation: 47.2, building: 62.9, fence: 1.9, pole: 27.3, 
      sign: 4.6, vehicle: 58.1, person: 0.0}
- latency_ms: 23.413
  latency_p95_ms: 24.564
  accuracy: 47.57
  settings: {image_ratio: 0.33, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.2305, prepare: 0.1597, search: 0.1084, diffuse: 0.013, label: 0.0376, surround: 0.0, terrain: 
      0.4508}
  class_accuracy: {road: 87.8, sidewalk: 47.8, terrain: 40.1, vegetation: 49.1, building: 65.1, fence: 2.1, pole: 29.7, 
      sign: 4.6, vehicle: 59.0, person: 0.0}
- latency_ms: 25.369
  latency_p95_ms: 26.968
  accuracy: 49.24
  settings: {image_ratio: 0.4, lidar_ratio: 0.2, num_knn: 3, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.2937, prepare: 0.1483, search: 0.1006, diffuse: 0.0133, label: 0.0339, surround: 0.0, 
      terrain: 0.4103}
  class_accuracy: {road: 86.6, sidewalk: 47.3, terrain: 42.4, vegetation: 53.6, building: 67.2, fence: 2.3, pole: 36.5, 
      sign: 2.0, vehicle: 58.1, person: 0.0}
- latency_ms: 25.748
  latency_p95_ms: 30.775
  accuracy: 50.14
  settings: {image_ratio: 0.4, lidar_ratio: 0.2, num_knn: 8, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.2899, prepare: 0.1481, search: 0.1053, diffuse: 0.0152, label: 0.0353, surround: 0.0, 
      terrain: 0.4063}
  class_accuracy: {road: 86.5, sidewalk: 48.0, terrain: 42.1, vegetation: 54.7, building: 68.7, fence: 2.3, pole: 39.8, 
      sign: 1.5, vehicle: 59.0, person: 0.0}
- latency_ms: 27.936
  latency_p95_ms: 28.97
  accuracy: 56.47
  settings: {image_ratio: 0.5, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.355, prepare: 0.1378, search: 0.0884, diffuse: 0.0094, label: 0.0309, surround: 0.0, terrain: 
      0.3785}
  class_accuracy: {road: 90.3, sidewalk: 61.0, terrain: 48.5, vegetation: 61.5, building: 77.6, fence: 7.5, pole: 36.5, 
      sign: 2.8, vehicle: 68.9, person: 0.0}
- latency_ms: 28.061
  latency_p95_ms: 29.414
  accuracy: 57.48
  settings: {image_ratio: 0.5, lidar_ratio: 0.2, num_knn: 3, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.3531, prepare: 0.1377, search: 0.0892, diffuse: 0.0111, label: 0.0302, surround: 0.0, 
      terrain: 0.3788}
  class_accuracy: {road: 90.2, sidewalk: 60.8, terrain: 49.7, vegetation: 62.9, building: 79.2, fence: 7.5, pole: 39.6, 
      sign: 3.7, vehicle: 69.8, person: 0.0}
- latency_ms: 30.603
  latency_p95_ms: 31.843
  accuracy: 60.07
  settings: {image_ratio: 0.6, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.4165, prepare: 0.1233, search: 0.0796, diffuse: 0.0084, label: 0.0273, surround: 0.0, 
      terrain: 0.3449}
  class_accuracy: {road: 91.5, sidewalk: 65.8, terrain: 53.2, vegetation: 67.2, building: 81.5, fence: 8.0, pole: 40.4, 
      sign: 10.1, vehicle: 73.2, person: 0.8}
- latency_ms: 30.728
  latency_p95_ms: 31.837
  accuracy: 61.29
  settings: {image_ratio: 0.6, lidar_ratio: 0.2, num_knn: 3, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.4145, prepare: 0.1249, search: 0.0811, diffuse: 0.0094, label: 0.027, surround: 0.0, terrain: 
      0.3432}
  class_accuracy: {road: 91.5, sidewalk: 66.1, terrain: 54.8, vegetation: 68.8, building: 83.5, fence: 7.5, pole: 43.5, 
      sign: 10.0, vehicle: 74.6, person: 0.8}
- latency_ms: 31.046
  latency_p95_ms: 35.391
  accuracy: 62.38
  settings: {image_ratio: 0.6, lidar_ratio: 0.2, num_knn: 6, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.4086, prepare: 0.1224, search: 0.0853, diffuse: 0.0127, label: 0.0305, surround: 0.0, 
      terrain: 0.3406}
  class_accuracy: {road: 91.7, sidewalk: 67.9, terrain: 56.2, vegetation: 70.3, building: 85.1, fence: 5.9, pole: 46.0, 
      sign: 10.1, vehicle: 75.9, person: 0.9}
- latency_ms: 31.602
  latency_p95_ms: 32.926
  accuracy: 63.14
  settings: {image_ratio: 0.6, lidar_ratio: 0.25, num_knn: 12, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.4017, prepare: 0.1206, search: 0.0951, diffuse: 0.0178, label: 0.0289, surround: 0.0, 
      terrain: 0.3359}
  class_accuracy: {road: 91.8, sidewalk: 68.8, terrain: 56.0, vegetation: 71.8, building: 85.8, fence: 6.9, pole: 47.0, 
      sign: 9.7, vehicle: 77.0, person: 0.9}
- latency_ms: 35.05
  latency_p95_ms: 44.503
  accuracy: 65.08
  settings: {image_ratio: 0.7, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.4833, prepare: 0.1114, search: 0.0692, diffuse: 0.0072, label: 0.0243, surround: 0.0, 
      terrain: 0.3045}
  class_accuracy: {road: 92.6, sidewalk: 70.5, terrain: 55.5, vegetation: 71.2, building: 85.0, fence: 23.6, pole: 42.6, 
      sign: 17.9, vehicle: 79.7, person: 0.0}
- latency_ms: 35.157
  latency_p95_ms: 36.217
  accuracy: 65.95
  settings: {image_ratio: 0.7, lidar_ratio: 0.2, num_knn: 2, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.4837, prepare: 0.109, search: 0.0696, diffuse: 0.0078, label: 0.0243, surround: 0.0, terrain: 
      0.3056}
  class_accuracy: {road: 92.7, sidewalk: 70.6, terrain: 56.7, vegetation: 72.1, building: 86.0, fence: 24.6, pole: 44.3, 
      sign: 16.1, vehicle: 80.6, person: 0.0}
- latency_ms: 35.255
  latency_p95_ms: 36.52
  accuracy: 67.29
  settings: {image_ratio: 0.7, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.4805, prepare: 0.1101, search: 0.0724, diffuse: 0.0085, label: 0.0253, surround: 0.0, 
      terrain: 0.3032}
  class_accuracy: {road: 93.0, sidewalk: 72.0, terrain: 58.9, vegetation: 73.5, building: 87.7, fence: 23.4, pole: 48.0, 
      sign: 16.6, vehicle: 81.7, person: 0.0}
- latency_ms: 36.049
  latency_p95_ms: 37.02
  accuracy: 68.47
  settings: {image_ratio: 0.7, lidar_ratio: 0.25, num_knn: 12, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.4756, prepare: 0.1053, search: 0.0836, diffuse: 0.0156, label: 0.0253, surround: 0.0, 
      terrain: 0.2946}
  class_accuracy: {road: 93.2, sidewalk: 73.2, terrain: 60.8, vegetation: 76.3, building: 88.9, fence: 21.7, pole: 50.0, 
      sign: 13.9, vehicle: 83.6, person: 0.0}
- latency_ms: 37.59
  latency_p95_ms: 40.211
  accuracy: 69.75
  settings: {image_ratio: 0.7, lidar_ratio: 0.5, num_knn: 12, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.455, prepare: 0.1016, search: 0.1053, diffuse: 0.0303, label: 0.0269, surround: 0.0, terrain: 
      0.2809}
  class_accuracy: {road: 93.7, sidewalk: 74.6, terrain: 63.5, vegetation: 78.2, building: 89.7, fence: 23.2, pole: 50.2, 
      sign: 18.0, vehicle: 84.9, person: 0.0}
- latency_ms: 42.709
  latency_p95_ms: 44.485
  accuracy: 72.15
  settings: {image_ratio: 0.85, lidar_ratio: 0.2, num_knn: 1, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.581, prepare: 0.0891, search: 0.0568, diffuse: 0.0056, label: 0.0196, surround: 0.0, terrain: 
      0.2479}
  class_accuracy: {road: 94.0, sidewalk: 75.4, terrain: 62.9, vegetation: 76.4, building: 86.9, fence: 46.2, pole: 52.8, 
      sign: 19.1, vehicle: 82.6, person: 2.5}
- latency_ms: 42.872
  latency_p95_ms: 44.707
  accuracy: 74.07
  settings: {image_ratio: 0.85, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.5767, prepare: 0.0905, search: 0.0579, diffuse: 0.0072, label: 0.0196, surround: 0.0, 
      terrain: 0.2482}
  class_accuracy: {road: 94.1, sidewalk: 75.7, terrain: 65.3, vegetation: 78.3, building: 89.0, fence: 47.0, pole: 59.1, 
      sign: 19.3, vehicle: 84.1, person: 3.2}
- latency_ms: 42.914
  latency_p95_ms: 44.417
  accuracy: 74.77
  settings: {image_ratio: 0.85, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 2, max_iterations: 10}
  stage_shares: {network: 0.5756, prepare: 0.0919, search: 0.0585, diffuse: 0.007, label: 0.0203, surround: 0.0, terrain: 
      0.2467}
  class_accuracy: {road: 94.3, sidewalk: 76.7, terrain: 66.4, vegetation: 79.1, building: 89.5, fence: 48.1, pole: 59.6, 
      sign: 19.7, vehicle: 84.5, person: 3.1}
- latency_ms: 43.986
  latency_p95_ms: 45.54
  accuracy: 76.79
  settings: {image_ratio: 0.85, lidar_ratio: 0.35, num_knn: 8, num_knn_post: 4, max_iterations: 10}
  stage_shares: {network: 0.5642, prepare: 0.0859, search: 0.0729, diffuse: 0.0135, label: 0.022, surround: 0.0, terrain: 
      0.2416}
  class_accuracy: {road: 94.8, sidewalk: 79.3, terrain: 70.2, vegetation: 82.0, building: 90.8, fence: 48.3, pole: 62.6, 
      sign: 20.5, vehicle: 86.4, person: 3.0}
- latency_ms: 45.249
  latency_p95_ms: 52.464
  accuracy: 78.01
  settings: {image_ratio: 0.85, lidar_ratio: 0.5, num_knn: 12, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.5386, prepare: 0.0888, search: 0.0906, diffuse: 0.0241, label: 0.0222, surround: 0.0, 
      terrain: 0.2357}
  class_accuracy: {road: 95.0, sidewalk: 80.2, terrain: 71.6, vegetation: 83.6, building: 91.8, fence: 50.3, pole: 63.9, 
      sign: 20.5, vehicle: 87.7, person: 3.0}
- latency_ms: 47.306
  latency_p95_ms: 49.389
  accuracy: 78.88
  settings: {image_ratio: 0.85, lidar_ratio: 0.75, num_knn: 20, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.5213, prepare: 0.0824, search: 0.1134, diffuse: 0.0414, label: 0.0152, surround: 0.0, 
      terrain: 0.2263}
  class_accuracy: {road: 95.2, sidewalk: 80.6, terrain: 73.6, vegetation: 84.1, building: 92.1, fence: 52.5, pole: 64.6, 
      sign: 21.1, vehicle: 88.3, person: 3.0}
- latency_ms: 51.423
  latency_p95_ms: 52.534
  accuracy: 81.2
  settings: {image_ratio: 1.0, lidar_ratio: 0.2, num_knn: 3, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.6505, prepare: 0.0741, search: 0.0476, diffuse: 0.0056, label: 0.0163, surround: 0.0, 
      terrain: 0.2059}
  class_accuracy: {road: 96.1, sidewalk: 84.4, terrain: 71.1, vegetation: 83.8, building: 92.0, fence: 61.9, pole: 71.7, 
      sign: 53.8, vehicle: 88.6, person: 43.6}
- latency_ms: 51.461
  latency_p95_ms: 52.632
  accuracy: 82.45
  settings: {image_ratio: 1.0, lidar_ratio: 0.2, num_knn: 4, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.6455, prepare: 0.0758, search: 0.0491, diffuse: 0.0062, label: 0.0169, surround: 0.0, 
      terrain: 0.2065}
  class_accuracy: {road: 96.3, sidewalk: 85.1, terrain: 71.8, vegetation: 84.6, building: 92.7, fence: 64.4, pole: 75.5, 
      sign: 55.5, vehicle: 89.3, person: 48.3}
- latency_ms: 51.535
  latency_p95_ms: 54.779
  accuracy: 84.35
  settings: {image_ratio: 1.0, lidar_ratio: 0.2, num_knn: 8, num_knn_post: 1, max_iterations: 10}
  stage_shares: {network: 0.6455, prepare: 0.0752, search: 0.0495, diffuse: 0.0072, label: 0.0162, surround: 0.0, 
      terrain: 0.2063}
  class_accuracy: {road: 96.7, sidewalk: 86.5, terrain: 73.2, vegetation: 85.5, building: 93.5, fence: 68.2, pole: 81.0, 
      sign: 53.8, vehicle: 90.4, person: 61.2}
- latency_ms: 51.802
  latency_p95_ms: 53.157
  accuracy: 85.75
  settings: {image_ratio: 1.0, lidar_ratio: 0.2, num_knn: 8, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.6438, prepare: 0.0732, search: 0.0529, diffuse: 0.0069, label: 0.0178, surround: 0.0, 
      terrain: 0.2054}
  class_accuracy: {road: 97.0, sidewalk: 88.5, terrain: 75.2, vegetation: 87.3, building: 94.2, fence: 70.3, pole: 82.4, 
      sign: 53.5, vehicle: 91.0, person: 57.4}
- latency_ms: 51.934
  latency_p95_ms: 58.287
  accuracy: 86.49
  settings: {image_ratio: 1.0, lidar_ratio: 0.25, num_knn: 8, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.6467, prepare: 0.0738, search: 0.0546, diffuse: 0.0083, label: 0.0173, surround: 0.0, 
      terrain: 0.1993}
  class_accuracy: {road: 97.2, sidewalk: 89.6, terrain: 77.0, vegetation: 88.5, building: 94.8, fence: 70.4, pole: 82.6, 
      sign: 54.5, vehicle: 91.8, person: 58.7}
- latency_ms: 52.509
  latency_p95_ms: 54.041
  accuracy: 88.17
  settings: {image_ratio: 1.0, lidar_ratio: 0.3, num_knn: 10, num_knn_post: 4, max_iterations: 10}
  stage_shares: {network: 0.6352, prepare: 0.073, search: 0.0601, diffuse: 0.0122, label: 0.0175, surround: 0.0, terrain: 
      0.202}
  class_accuracy: {road: 97.6, sidewalk: 90.9, terrain: 79.8, vegetation: 89.8, building: 95.3, fence: 75.0, pole: 84.4, 
      sign: 57.4, vehicle: 92.6, person: 62.7}
- latency_ms: 53.254
  latency_p95_ms: 57.628
  accuracy: 89.27
  settings: {image_ratio: 1.0, lidar_ratio: 0.4, num_knn: 12, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.6243, prepare: 0.074, search: 0.0678, diffuse: 0.0162, label: 0.0188, surround: 0.0, terrain: 
      0.1989}
  class_accuracy: {road: 97.9, sidewalk: 92.2, terrain: 83.0, vegetation: 90.8, building: 95.8, fence: 76.5, pole: 84.4, 
      sign: 62.7, vehicle: 93.4, person: 71.5}
- latency_ms: 54.311
  latency_p95_ms: 55.26
  accuracy: 91.02
  settings: {image_ratio: 1.0, lidar_ratio: 0.55, num_knn: 16, num_knn_post: 6, max_iterations: 10}
  stage_shares: {network: 0.6147, prepare: 0.07, search: 0.0798, diffuse: 0.0243, label: 0.0168, surround: 0.0, terrain: 
      0.1945}
  class_accuracy: {road: 98.3, sidewalk: 93.8, terrain: 85.2, vegetation: 91.9, building: 96.5, fence: 80.8, pole: 87.2, 
      sign: 64.6, vehicle: 94.4, person: 82.7}
- latency_ms: 55.608
  latency_p95_ms: 62.078
  accuracy: 92.76
  settings: {image_ratio: 1.0, lidar_ratio: 0.65, num_knn: 16, num_knn_post: 8, max_iterations: 15}
  stage_shares: {network: 0.5971, prepare: 0.0691, search: 0.0857, diffuse: 0.042, label: 0.016, surround: 0.0, terrain: 
      0.1902}
  class_accuracy: {road: 98.6, sidewalk: 94.7, terrain: 88.2, vegetation: 93.6, building: 97.2, fence: 84.6, pole: 89.8, 
      sign: 69.7, vehicle: 95.4, person: 80.1}
- latency_ms: 57.489
  latency_p95_ms: 61.305
  accuracy: 93.29
  settings: {image_ratio: 1.0, lidar_ratio: 0.9, num_knn: 24, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.5769, prepare: 0.0679, search: 0.1127, diffuse: 0.0452, label: 0.0118, surround: 0.0, 
      terrain: 0.1855}
  class_accuracy: {road: 98.8, sidewalk: 95.7, terrain: 89.4, vegetation: 94.2, building: 97.4, fence: 85.0, pole: 90.0, 
      sign: 74.7, vehicle: 95.8, person: 78.7}
- latency_ms: 58.676
  latency_p95_ms: 61.116
  accuracy: 94.81
  settings: {image_ratio: 1.0, lidar_ratio: 0.9, num_knn: 24, num_knn_post: 8, max_iterations: 15}
  stage_shares: {network: 0.5671, prepare: 0.0663, search: 0.1092, diffuse: 0.0632, label: 0.013, surround: 0.0, terrain: 
      0.1812}
  class_accuracy: {road: 99.1, sidewalk: 96.8, terrain: 92.2, vegetation: 95.3, building: 98.1, fence: 88.2, pole: 92.1, 
      sign: 78.1, vehicle: 96.7, person: 81.1}
- latency_ms: 58.753
  latency_p95_ms: 62.36
  accuracy: 96.14
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 15}
  stage_shares: {network: 0.5624, prepare: 0.0687, search: 0.1109, diffuse: 0.0678, label: 0.0086, surround: 0.0, 
      terrain: 0.1816}
  class_accuracy: {road: 99.4, sidewalk: 97.8, terrain: 94.2, vegetation: 96.4, building: 98.5, fence: 91.0, pole: 94.4, 
      sign: 81.7, vehicle: 97.5, person: 91.0}
- latency_ms: 59.88
  latency_p95_ms: 61.371
  accuracy: 97.27
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 20}
  stage_shares: {network: 0.5551, prepare: 0.0656, search: 0.1064, diffuse: 0.087, label: 0.0086, surround: 0.0, terrain: 
      0.1773}
  class_accuracy: {road: 99.6, sidewalk: 98.5, terrain: 96.2, vegetation: 97.3, building: 98.9, fence: 93.4, pole: 96.1, 
      sign: 84.6, vehicle: 98.1, person: 96.5}
- latency_ms: 61.443
  latency_p95_ms: 63.881
  accuracy: 98.5
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 30}
  stage_shares: {network: 0.5434, prepare: 0.0627, search: 0.1043, diffuse: 0.1101, label: 0.0077, surround: 0.0, 
      terrain: 0.1718}
  class_accuracy: {road: 99.8, sidewalk: 99.2, terrain: 97.9, vegetation: 98.3, building: 99.4, fence: 96.5, pole: 98.0, 
      sign: 89.8, vehicle: 98.9, person: 98.8}
- latency_ms: 63.178
  latency_p95_ms: 71.465
  accuracy: 99.2
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 45}
  stage_shares: {network: 0.5253, prepare: 0.0633, search: 0.1032, diffuse: 0.1286, label: 0.0095, surround: 0.0, 
      terrain: 0.1701}
  class_accuracy: {road: 99.9, sidewalk: 99.6, terrain: 98.8, vegetation: 99.0, building: 99.7, fence: 98.2, pole: 99.0, 
      sign: 94.4, vehicle: 99.5, person: 100.0}
- latency_ms: 64.887
  latency_p95_ms: 69.372
  accuracy: 100.0
  settings: {image_ratio: 1.0, lidar_ratio: 1.0, num_knn: 24, num_knn_post: 8, max_iterations: 100}
  stage_shares: {network: 0.5154, prepare: 0.0586, search: 0.0987, diffuse: 0.1566, label: 0.008, surround: 0.0, terrain: 
      0.1627}
  class_accuracy: {road: 100.0, sidewalk: 100.0, terrain: 100.0, vegetation: 100.0, building: 100.0, fence: 100.0, pole: 
      100.0, sign: 100.0, vehicle: 100.0, person: 100.0}
class_points:
- latency_ms: 54.46
  latency_p95_ms: 65.608
  accuracy: 90.76
  settings: {image_ratio: 1.0, lidar_ratio: 0.5, num_knn: 16, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.6136, prepare: 0.0713, search: 0.0809, diffuse: 0.0228, label: 0.0188, surround: 0.0, 
      terrain: 0.1925}
  class_accuracy: {road: 98.2, sidewalk: 93.6, terrain: 85.1, vegetation: 91.8, building: 96.4, fence: 79.5, pole: 87.0, 
      sign: 66.1, vehicle: 94.3, person: 74.7}
- latency_ms: 48.599
  latency_p95_ms: 54.539
  accuracy: 77.47
  settings: {image_ratio: 0.85, lidar_ratio: 0.5, num_knn: 24, num_knn_post: 1, max_iterations: 30}
  stage_shares: {network: 0.5094, prepare: 0.0799, search: 0.0966, diffuse: 0.0799, label: 0.0182, surround: 0.0, 
      terrain: 0.2161}
  class_accuracy: {road: 94.6, sidewalk: 78.5, terrain: 70.4, vegetation: 82.5, building: 92.1, fence: 47.0, pole: 66.7, 
      sign: 19.1, vehicle: 87.9, person: 3.0}
- latency_ms: 21.115
  latency_p95_ms: 22.331
  accuracy: 28.01
  settings: {image_ratio: 0.08, lidar_ratio: 0.2, num_knn: 24, num_knn_post: 3, max_iterations: 10}
  stage_shares: {network: 0.0882, prepare: 0.1701, search: 0.1572, diffuse: 0.0405, label: 0.046, surround: 0.0, terrain: 
      0.4981}
  class_accuracy: {road: 71.8, sidewalk: 15.0, terrain: 3.3, vegetation: 27.5, building: 57.9, fence: 0.0, pole: 4.3, 
      sign: 0.5, vehicle: 44.3, person: 0.0}
- latency_ms: 53.045
  latency_p95_ms: 54.687
  accuracy: 86.69
  settings: {image_ratio: 1.0, lidar_ratio: 0.5, num_knn: 6, num_knn_post: 8, max_iterations: 10}
  stage_shares: {network: 0.6285, prepare: 0.0726, search: 0.0657, diffuse: 0.0155, label: 0.0184, surround: 0.0, 
      terrain: 0.1992}
  class_accuracy: {road: 97.5, sidewalk: 90.0, terrain: 78.6, vegetation: 89.3, building: 94.8, fence: 69.8, pole: 81.5, 
      sign: 64.7, vehicle: 91.9, person: 57.8}
