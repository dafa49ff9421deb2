# The ViT paper's transfer to ImageNet: ViT-B/16 from ImageNet-21k, at 384 pixels.
#   keras-transformers train classification/vit_paper_finetune --data imagenet/ --out runs/vit384
# Published: top-1 0.845. Not reproduced here: it needs accelerators.
# For CIFAR, the paper's code trains for 10,000 steps.
format_version: 1
task: classification
model:
  checkpoint: google/vit-base-patch16-224-in21k
  options:
    resize_method: bilinear_aligned
data:
  image_size: [384, 384]
  augmentation:
    crop_area: [0.05, 1.0]
    flip: true
training:
  batch_size: 512
  steps: 20000
  validations: 20
optimizer:
  name: sgd
  learning_rate: 0.03
  momentum: 0.9
  clip_norm: 1.0
schedule:
  decay: cosine
  warmup_steps: 500
