# DETR-DC5 on COCO, as in the paper, which reports AP 43.3.
#   keras-transformers train detection/detr_r50_dc5_coco --data coco/ --out runs/detr_r50_dc5_coco
# This recipe has not been run to its end. The paper starts from torchvision's ResNet weights.
format_version: 1
task: detection
model:
  preset: detr_r50_dc5
  backbone: timm/resnet50.tv_in1k
data:
  short_side: 800
  long_side: 1333
  augmentation:
    crop: 0.5
    scales: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
training:
  batch_size: 64
  epochs: 500
  validations: 50
optimizer:
  learning_rate: 1e-4
  weight_decay: 1e-4
  weight_decay_on: ""
  clip_norm: 0.1
  groups:
    - {match: backbone/, rate_scale: 0.1}
schedule:
  decay: step
  step_share: 0.8
  warmup_share: 0
