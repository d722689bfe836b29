version: 1
classes: [road, sidewalk, terrain, vegetation, building, fence, pole, sign, vehicle, person, cyclist, sky, trail, water, 
    object]
dropout: 0.2
provenance: Trained on 18 scans of SemanticKITTI 00-04 and 09 (Behley et al.), 11 sweeps of nuScenes-lidarseg (Caesar, 
  Fong et al., Motional; converted by Beemelmanns), KITTI object below 000035 and KITTI raw drive 0009 (KITTI by Geiger,
  Lenz, Stiller, Urtasun), with simulated objects inserted, and on the simulated drive. Apart from KITTI object's boxes,
  the scans of KITTI object and KITTI raw are model-labelled, by a teacher on facebook/dinov2-small (Oquab et al., 
  Apache-2.0) whose training data card.yaml credits. SemanticKITTI 05 and 07 chose the settings. They, PandaSet and 
  RELLIS-3D were not trained on.
licence: Non-commercial use only, share-alike (CC BY-NC-SA 4.0), because of its training data.
