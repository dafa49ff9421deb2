format_version: 1
task: translation
model:
  checkpoint: null
  preset: transformer_tiny
  options:
    depth: 1
    width: 16
    num_heads: 2
    hidden_dim: 16
    dropout: 0.0
    max_length: 24
data:
  source: en
  target: de
  vocabulary_size: 330
  vocabulary_kind: bpe
  vocabulary_sample: 200000
  label_smoothing: 0.1
  length_penalty: null
training:
  batch_size: 512
  epochs: 10.0
  min_steps: 1
  steps: 400
  validations: 1
  validation_share: 0.1
  average_checkpoints: 3
  average_share: 0.1
  precision: float32
  xla: false
  seed: 0
optimizer:
  name: adamw
  learning_rate: 0.01
  betas:
  - 0.9
  - 0.98
  epsilon: 1.0e-08
  momentum: 0.9
  weight_decay: 0.0
  weight_decay_on: kernel$
  clip_norm: null
  layer_decay: 1.0
  groups: []
schedule:
  decay: cosine
  warmup_share: 0.1
  warmup_steps: null
