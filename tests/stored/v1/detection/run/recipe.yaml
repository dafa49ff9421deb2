format_version: 1
task: detection
model:
  checkpoint: null
  preset: null
  backbone: null
  options: {}
data:
  short_side: 48
  long_side: 64
  augmentation:
    flip: true
    crop: 0.0
    scales: []
  loss:
    class_weight: null
    l1_weight: 5.0
    giou_weight: 2.0
    no_object_weight: 0.1
    auxiliary: true
training:
  batch_size: 4
  epochs: 10.0
  min_steps: 1
  steps: 2
  validations: 1
  validation_share: 0.1
  average_checkpoints: 1
  average_share: 0.1
  precision: float32
  xla: false
  seed: 0
optimizer:
  name: adamw
  learning_rate: 0.003
  betas:
  - 0.9
  - 0.999
  epsilon: 1.0e-08
  momentum: 0.9
  weight_decay: 0.0
  weight_decay_on: kernel$
  clip_norm: 0.1
  layer_decay: 1.0
  groups: []
schedule:
  decay: cosine
  step_share: 0.8
  warmup_share: 0.1
  warmup_steps: null
