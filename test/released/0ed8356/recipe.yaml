version: 1
name: quarry
provenance: Simulated data.
licence: Apache-2.0
classes:
- name: road
  colour: [128, 64, 128]
  drivable: true
  has_points: true
- name: mud
  colour: [110, 80, 40]
  drivable: false
  has_points: true
  ground: true
- name: sky
  colour: [70, 130, 180]
  drivable: false
  has_points: false
sources:
- images: [photos]
  masks: [annotations]
  logs: []
  simulated: 0
  ids:
    road: [1]
    mud: [3, 4]
    sky: [9]
  weight: 3.0
  scale: 0.5
- images: []
  masks: []
  logs: [log]
  simulated: 0
  weight: 1.0
  scale: 1.0
- images: []
  masks: []
  logs: []
  simulated: 2
  weight: 0.25
  scale: 1.0
