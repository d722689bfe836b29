version: 1
classes: [road, terrain, building, vegetation, sky, sidewalk]
dropout: 0.2
provenance: Fine-tuned on the labelled discs of its user's project. Trained on 4 scans of its user's logs, from the 
  model tiny. Random weights.
licence: Apache-2.0
