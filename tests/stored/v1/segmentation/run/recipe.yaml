format_version: 1
task: segmentation
model:
  checkpoint: null
  preset: null
  backbone: null
  options: {}
data:
  image_size: null
  stride: null
  short_side: null
  long_side: null
  ignore: null
  augmentation:
    scales:
    - 0.8
    - 1.3
    largest_class: 0.75
    flip: true
    colour_jitter: false
  loss:
    average_over: labelled
    auxiliary_weight: 0.4
    dice_weight: 0.5
training:
  batch_size: 4
  epochs: 10.0
  min_steps: 1
  steps: 40
  validations: 1
  validation_share: 0.1
  average_checkpoints: 1
  average_share: 0.1
  precision: float32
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
  decay: poly
  step_share: 0.8
  warmup_share: 0.1
  warmup_steps: null
