version: 1
classes: [road, terrain, building, vegetation, sky]
dropout: 0.2
provenance: Trained on 4 scans of its user's logs, from the model tiny. Random weights.
licence: Apache-2.0
