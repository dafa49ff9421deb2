# Fine-tune a pretrained translator on your own sentence pairs. --from names another.
#   keras-transformers train translation/transformer_finetune --data corpus/ --source en --target de
# docs/benchmarks.md gives its length and score.
format_version: 1
task: translation
model:
  checkpoint: google-t5/t5-small
data:
  label_smoothing: 0.1
training:
  batch_size: 1024
  epochs: 2
  min_steps: 100
  validations: 2
optimizer:
  learning_rate: 3e-4
  betas: [0.9, 0.98]
  clip_norm: 1.0
schedule:
  decay: linear
  warmup_share: 0.1
