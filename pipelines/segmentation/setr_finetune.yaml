# Fine-tune DINOv2-small with a light SETR head on your own masks.
#   keras-transformers train segmentation/setr_finetune --data scenes/ --out runs/scenes
# For the other heads, add --set model.options.head=naive, or mla.
format_version: 1
task: segmentation
model:
  preset: setr_pup_light
  backbone: facebook/dinov2-small
data:
  # 20 patches of 14 pixels.
  image_size: [280, 280]
  augmentation:
    scales: [0.75, 1.5]
training:
  batch_size: 2
  epochs: 20
  min_steps: 3000
  validations: 2
optimizer:
  learning_rate: 1e-3
  weight_decay: 0.01
  clip_norm: 1.0
  groups:
    - {match: backbone/, rate_scale: 0.03}
schedule:
  decay: poly
  warmup_share: 0.05
