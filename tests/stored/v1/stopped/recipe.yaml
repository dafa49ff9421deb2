format_version: 1
task: classification
model:
  checkpoint: null
  preset: vit_micro4
  backbone: null
  options:
    depth: 1
    width: 16
    num_heads: 2
    hidden_dim: 32
data:
  image_size:
  - 16
  - 16
  resize_to: null
  augmentation:
    crop_area:
    - 0.6
    - 1.0
    flip: true
    rand_augment_ops: 0
    rand_augment_magnitude: 10.0
    mixup: 0.0
  label_smoothing: 0.0
training:
  batch_size: 6
  epochs: 10.0
  min_steps: 1
  steps: 30
  validations: 1
  validation_share: 0.1
  average_checkpoints: 2
  average_share: 0.1
  precision: float32
  accumulation: 1
  recompute: false
  checkpoint_minutes: null
  xla: false
  seed: 0
optimizer:
  name: adamw
  learning_rate: 0.01
  min_learning_rate: 0.0
  betas:
  - 0.9
  - 0.999
  epsilon: 1.0e-08
  momentum: 0.9
  weight_decay: 0.0
  weight_decay_on: kernel$
  clip_norm: null
  layer_decay: 1.0
  groups: []
schedule:
  decay: cosine
  step_share: 0.8
  warmup_share: 0.1
  warmup_steps: null
