version: 1
name: starter
classes:
- name: road
  colour: [128, 64, 128]
  drivable: true
  has_points: true
- name: sidewalk
  colour: [244, 35, 232]
  drivable: true
  has_points: true
- name: terrain
  colour: [152, 251, 152]
  drivable: true
  has_points: true
- name: vegetation
  colour: [107, 142, 35]
  drivable: false
  has_points: true
- name: building
  colour: [230, 170, 90]
  drivable: false
  has_points: true
- name: fence
  colour: [190, 153, 153]
  drivable: false
  has_points: true
- name: pole
  colour: [0, 220, 220]
  drivable: false
  has_points: true
- name: sign
  colour: [250, 240, 0]
  drivable: false
  has_points: true
- name: vehicle
  colour: [40, 80, 240]
  drivable: false
  has_points: true
- name: person
  colour: [220, 20, 60]
  drivable: false
  has_points: true
- name: cyclist
  colour: [255, 110, 0]
  drivable: false
  has_points: true
- name: sky
  colour: [70, 130, 180]
  drivable: false
  has_points: false
- name: trail
  colour: [150, 105, 60]
  drivable: true
  has_points: true
- name: water
  colour: [0, 160, 255]
  drivable: false
  has_points: true
  ground: true
- name: object
  colour: [235, 235, 235]
  drivable: false
  has_points: true
provenance: Trained on CamVid train and val (Brostow, Fauqueur, Cipolla; as prepared by Kendall et al.), KITTI semantics
  (Abu Alhaija et al.), 18 scans of SemanticKITTI 00-04 and 09 (Behley et al.), YCOR train (Maturana, Chou, Uenoyama, 
  Scherer), 68 images of COCO (Lin et al., and the photographers on Flickr) and the simulated drive. ICNet starts from 
  the ImageNet ResNet-18 timm/resnet18.a1_in1k (Wightman et al., Apache-2.0). It also learns from a teacher on 
  facebook/dinov2-small (Oquab et al., Apache-2.0), on the real images above and on model-labelled images of KITTI raw 
  drive 0009 and KITTI object below 000035 (KITTI by Geiger, Lenz, Stiller, Urtasun) and of nuScenes (Caesar et al., 
  Motional). SemanticKITTI 05 and 07, YCOR val, KITTI object from 000035 and RELLIS-3D were used for validation only. 
  Fine-tuned from starter. ICNet on the ImageNet ResNet-18 timm/resnet18.a1_in1k (Wightman et al., Apache-2.0). Trained 
  on CamVid train and val (Brostow, Fauqueur, Cipolla; as prepared by Kendall et al.), 48 images of KITTI semantics (Abu
  Alhaija et al.), 18 scans of SemanticKITTI 00-04 and 09 (Behley et al.; KITTI by Geiger, Lenz, Stiller, Urtasun) and 
  the simulated drive. SemanticKITTI 05 and 07 served for validation only.
licence: Non-commercial use only, share-alike (CC BY-NC-SA 4.0), because of its training data.
network: network.onnx
input: image
channel_order: rgb
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
size_multiple: 32
output: logits
output_kind: logits
dropout: {rate: 0.1, features: features, weight: classifier.weight, bias: classifier.bias}
focal_length_px: 720.0
