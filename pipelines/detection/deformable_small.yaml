# Train a small Deformable DETR from an ImageNet backbone, on a CPU.
#   keras-transformers train detection/deformable_small --data boxes/ --out runs/boxes
format_version: 1
task: detection
model:
  preset: deformable_small
  backbone: timm/resnet18.a1_in1k
data:
  short_side: 384
  long_side: 640
  augmentation:
    crop: 0.5
    scales: [320, 352, 384, 416, 448]
training:
  batch_size: 2
  epochs: 50
  min_steps: 8000
  validations: 5
optimizer:
  learning_rate: 4e-4
  weight_decay: 1e-4
  clip_norm: 0.1
  groups:
    - {match: backbone/, rate_scale: 0.1}
    - {match: offsets_, rate_scale: 0.1}
schedule:
  decay: cosine
  warmup_share: 0.05
