version: 1
number: 1
created: '2027-01-08T14:15:27Z'
request:
  logs: [/srv/ugvseg/log]
  project: /srv/ugvseg/project
  discs: 1
  radius_m: 8.0
  shape: disc
  pool: max
  veto: ['200,0,5']
  maps: []
  model: /srv/ugvseg/model
  entropy: false
  passes: 10
  image_ratio: 1.0
  voxel_m: 4.0
  seed: 0
  gap_percent: 0.1
  time_limit_s: 50.0
model_fingerprint: 0ea2971b0276e97f+0fadf40cf357803d
value: 2.534041507508391
bound: 2.534041510042433
logs:
- id: 05cc0d9ecf97
  recording: c8401d5fa16f
  path: /srv/ugvseg/log
  options: {max_gap_ms: 100.0, deskew: true, surround: false}
  scans: 4
  map: log
  frame: map
vetoes:
- log: 05cc0d9ecf97
  centre: [200.0, 0.0]
  radius_m: 5.0
discs:
- name: r1d1
  shape: disc
  map: log
  centre: [-0.051244989836061794, -53.86012464642988, 1.6999999999999997]
  radius_m: 8.0
  log: 05cc0d9ecf97
  scan: 0
  frame: '000000'
  information: 2.534041507508391
  covers:
  - {log: 05cc0d9ecf97, start: 0, stop: 4}
