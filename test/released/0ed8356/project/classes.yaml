version: 1
classes:
- name: sidewalk
  colour: '#d2b48c'
  drivable: true
