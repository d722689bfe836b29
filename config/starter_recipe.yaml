# The recipe of the starter's camera network and of the teacher's head. UGVSEG_DATA is the directory of the data sets.
#   ugvseg model train-teacher config/starter_recipe.yaml --out head.safetensors
# The shipped ICNet continues from the 12-class starter of commit 0ed8356:
#   mkdir previous && git archive 0ed8356:ugvseg/starter | tar -x -C previous
#   ugvseg model train config/starter_recipe.yaml --model previous --out DIR
# Without --model, training starts from `backbone`, and needs more --steps.
version: 2
name: starter
licence: Non-commercial use only, share-alike (CC BY-NC-SA 4.0), because of its training data.
provenance: >-
  Trained on CamVid train and val (Brostow, Fauqueur, Cipolla; as prepared by Kendall et al.), KITTI semantics
  (Abu Alhaija et al.), 18 scans of SemanticKITTI 00-04 and 09 (Behley et al.), YCOR train (Maturana, Chou, Uenoyama,
  Scherer), 68 images of COCO (Lin et al., and the photographers on Flickr) and the simulated drive. ICNet starts from
  the ImageNet ResNet-18 timm/resnet18.a1_in1k (Wightman et al., Apache-2.0). It also learns from a teacher on
  facebook/dinov2-small (Oquab et al., Apache-2.0), on the real images above and on model-labelled images of KITTI raw
  drive 0009 and KITTI object below 000035 (KITTI by Geiger, Lenz, Stiller, Urtasun) and of nuScenes (Caesar et al.,
  Motional). SemanticKITTI 05 and 07, YCOR val, KITTI object from 000035 and RELLIS-3D were used for validation only.
focal_length_px: 720
training:
  backbone: timm/resnet18.a1_in1k
  steps: 2400
  batch_size: 8
  learning_rate: 0.0015
  backbone_gain: 2
  plateau_fraction: 0.5
  averaging_fraction: 0.2
  paste: {person: 0.25, cyclist: 0.1, water: 0.06}
  synthetic_puddles: 0.12
  logit_gain: 1.35
classes:
  - {name: road, colour: [128, 64, 128], drivable: true}
  - {name: sidewalk, colour: [244, 35, 232], drivable: true}
  - {name: terrain, colour: [152, 251, 152], drivable: true}
  - {name: vegetation, colour: [107, 142, 35]}
  - {name: building, colour: [230, 170, 90]}
  - {name: fence, colour: [190, 153, 153]}
  - {name: pole, colour: [0, 220, 220]}
  - {name: sign, colour: [250, 240, 0]}
  - {name: vehicle, colour: [40, 80, 240]}
  - {name: person, colour: [220, 20, 60]}
  - {name: cyclist, colour: [255, 110, 0]}
  - {name: sky, colour: [70, 130, 180], has_points: false}
  - {name: trail, colour: [150, 105, 60], drivable: true}
  - {name: water, colour: [0, 160, 255], ground: true}
  - {name: object, colour: [235, 235, 235]}
sources:
  # An id listed under several classes is ambiguous, and an unlisted id is unlabelled. The teacher resolves both.
  - images: [$UGVSEG_DATA/kitti_semantics/image_2]
    masks: [$UGVSEG_DATA/kitti_semantics/semantic]
    weight: 0.32
    focal_length_px: 720
    teacher: {weight: 0.15}
    ids: {road: [7, 9], sidewalk: [8], building: [11, 12, 15, 16], fence: [12, 13, 14], pole: [17, 18], sign: [19, 20],
          vegetation: [21], terrain: [22], sky: [23], person: [24], cyclist: [25, 32, 33],
          vehicle: [26, 27, 28, 29, 30, 31], object: [4, 5]}
  - logs: # 05 and 07 are for validation.
      - $UGVSEG_DATA/semantickitti/sequences/00
      - $UGVSEG_DATA/semantickitti/sequences/01
      - $UGVSEG_DATA/semantickitti/sequences/02
      - $UGVSEG_DATA/semantickitti/sequences/03
      - $UGVSEG_DATA/semantickitti/sequences/04
      - $UGVSEG_DATA/semantickitti/sequences/09
    weight: 0.11
    teacher: {weight: 0.25}
  - images: &camvid_images [$UGVSEG_DATA/camvid/train, $UGVSEG_DATA/camvid/val]
    masks: &camvid_masks [$UGVSEG_DATA/camvid/trainannot, $UGVSEG_DATA/camvid/valannot]
    include: ["*[0-2]?"] # Consecutive video frames are similar, so the teacher runs on 30% of them.
    weight: 0.06
    focal_length_px: 530
    teacher: {weight: 0.15, image_ratio: 0.8}
    ids: &camvid_ids {sky: [0], building: [1], pole: [2], road: [3], sidewalk: [4], vegetation: [5], terrain: [5],
          sign: [6], fence: [7], vehicle: [8], person: [9], cyclist: [10]}
  - images: *camvid_images
    masks: *camvid_masks
    exclude: ["*[0-2]?"]
    weight: 0.09
    focal_length_px: 530
    ids: *camvid_ids
  - images: [$UGVSEG_DATA/ycor/train/images]
    masks: [$UGVSEG_DATA/ycor/train/masks]
    # These masks have the puddle id on ground that appears dry.
    exclude: ["0007", "030[5-9]", "031[01]", "0372", "0376", "050[01]", "0564"]
    weight: 0.23
    focal_length_px: 380
    teacher: {weight: 0.4, image_ratio: 0.7} # The outlines are coarse.
    # Id 5 is any obstacle, including people, vehicles and some bushes.
    ids: {trail: [1, 3], terrain: [2], water: [4], vegetation: [5, 6, 7], sky: [8], building: [5], fence: [5],
          pole: [5], sign: [5], vehicle: [5], person: [5], object: [5]}
  - images: [$UGVSEG_DATA/coco_outdoor/images]
    masks: [$UGVSEG_DATA/coco_outdoor/masks]
    weight: 0.06
    focal_length_px: 900 # Nominal: the subjects are close.
    teacher: {weight: 0.1}
    ids: {person: [1, 27, 31, 32], cyclist: [2, 4], vehicle: [3, 5, 6, 7, 8, 9], sign: [10, 13], road: [149, 191],
          sidewalk: [144, 191], terrain: [145, 154, 193, 194], trail: [125, 154, 194], water: [148, 155, 178],
          vegetation: [64, 119, 184], fence: [138, 171, 175, 177, 185, 199], sky: [187],
          building: [95, 112, 128, 151, 171, 175, 176, 177, 181, 197, 199],
          object: [11, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 28, 33, 62, 67, 166, 189, 198]}
  - images: [$UGVSEG_DATA/kitti_object/image_2]
    include: ["0000[0-2]?", "00003[0-4]"] # The others are for validation.
    unlabelled: true
    weight: 0.04
    focal_length_px: 720
    teacher: {}
  - logs: [$UGVSEG_DATA/kitti_raw/2011_09_26/2011_09_26_drive_0009_sync]
    unlabelled: true
    weight: 0.015
    teacher: {}
  - images: [$UGVSEG_DATA/nuscenes]
    unlabelled: true
    weight: 0.025
    focal_length_px: 1260
    teacher: {}
  - simulated: 200
    weight: 0.04
  - simulated: 16 # Few, because these also train the teacher's head.
    weight: 0.01
    teacher: {weight: 0}
