# Train ViT-S/16 on ImageNet from nothing, by big_vision's 90-epoch baseline.
#   keras-transformers train classification/vit_s16_imagenet --data imagenet/ --out runs/vit_s16
# Published: top-1 0.765. Not reproduced here: it needs accelerators.
# The sine positions and RandAugment are this library's forms, not big_vision's.
format_version: 1
task: classification
model:
  preset: vit_s16
  options:
    pooling: mean
    positions: sine_2d
    representation_dim: 384
data:
  image_size: [224, 224]
  resize_to: 256
  augmentation:
    crop_area: [0.05, 1.0]
    flip: true
    rand_augment_ops: 2
    rand_augment_magnitude: 10
    mixup: 0.2
training:
  batch_size: 1024
  epochs: 90
  validations: 45
  validation_share: 0.01
optimizer:
  name: adamw
  learning_rate: 1e-3
  # big_vision's 1e-4 is not multiplied by the learning rate, and AdamW's is.
  weight_decay: 0.1
  clip_norm: 1.0
schedule:
  decay: cosine
  warmup_steps: 10000
