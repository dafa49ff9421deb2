# Train a very small ViT from nothing on tiny images; `make demo` runs it.
#   keras-transformers train classification/vit_digits --data digits/ --out runs/digits
# docs/benchmarks.md gives its run time and score.
format_version: 1
task: classification
model:
  preset: vit_micro4
  options:
    pooling: mean
data:
  image_size: [16, 16]
  augmentation:
    crop_area: null
    # A mirrored digit is no longer that digit.
    flip: false
    mixup: 0.2
  label_smoothing: 0.1
training:
  batch_size: 64
  epochs: 40
  validations: 4
  precision: float32
optimizer:
  learning_rate: 2e-3
  weight_decay: 0.05
  clip_norm: 1.0
