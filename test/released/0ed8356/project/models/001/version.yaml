version: 1
number: 1
created: '2027-01-08T14:15:34Z'
parent: 0
retraining:
  discs: [r1d1]
  new_classes: [sidewalk]
  camera:
    before: {}
    after: {}
    untrained: only an ICNet from `ugvseg model train` can be fine-tuned
  lidar:
    before: {road: 94.66019417475728, terrain: 75.0, vegetation: 100.0, sidewalk: 0.0}
    after: {road: 93.36734693877551, terrain: 77.77777777777777, vegetation: 100.0, sidewalk: 40.0}
  taught_by_camera: false
