# Deformable DETR with box refinement on COCO, as in the paper, which reports AP 46.2.
#   keras-transformers train detection/deformable_r50_refine_coco --data coco/ --out runs/deformable_r50_refine_coco
# This recipe has not been run to its end. The paper starts from torchvision's ResNet weights.
format_version: 1
task: detection
model:
  preset: deformable_r50_refine
  backbone: timm/resnet50.tv_in1k
data:
  short_side: 800
  long_side: 1333
  augmentation:
    crop: 0.5
    scales: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
training:
  batch_size: 32
  epochs: 50
  validations: 50
optimizer:
  learning_rate: 2e-4
  weight_decay: 1e-4
  weight_decay_on: ""
  clip_norm: 0.1
  groups:
    - {match: backbone/|offsets_|/references/, rate_scale: 0.1}
schedule:
  decay: step
  step_share: 0.8
  warmup_share: 0
