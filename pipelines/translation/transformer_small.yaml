# Train a small Transformer from nothing on your own sentence pairs.
#   keras-transformers train translation/transformer_small --data corpus/ --source en --target de
# docs/benchmarks.md gives its length and score.
format_version: 1
task: translation
model:
  preset: transformer_small
data:
  label_smoothing: 0.1
training:
  batch_size: 1536
  epochs: 12
  min_steps: 1000
  validations: 2
  average_checkpoints: 5
  average_share: 0.1
optimizer:
  # It learns more than Adam from each step, which counts most in a short run.
  name: muon
  learning_rate: 2e-3
  weight_decay: 0.1
  betas: [0.9, 0.98]
  epsilon: 1e-9
  clip_norm: 1.0
  groups:
    - {match: 'block_\d+/|/embedding/', rate_scale: 4}
schedule:
  decay: linear
  warmup_share: 0.1
