# Fine-tune a pretrained ViT-B/16 on your own classes.
#   keras-transformers train classification/vit_finetune --data photos/ --out runs/photos
# docs/benchmarks.md gives its length and score.
format_version: 1
task: classification
model:
  checkpoint: google/vit-base-patch16-224
data:
  augmentation:
    crop_area: [0.6, 1.0]
    flip: true
  label_smoothing: 0.1
training:
  batch_size: 16
  epochs: 5
  min_steps: 260
  validations: 3
optimizer:
  name: adamw
  learning_rate: 1e-4
  weight_decay: 0.05
  clip_norm: 1.0
  # Early blocks hold general features and need to move least; a new head needs to move most.
  layer_decay: 0.8
  groups:
    - {match: /head/, rate_scale: 10}
schedule:
  decay: cosine
  warmup_share: 0.1
  # A new head has most to learn, and its steps do without the blocks' backward pass.
  head_steps: 40
