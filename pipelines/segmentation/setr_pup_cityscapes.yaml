# SETR-PUP on Cityscapes, as in the paper, whose code reports mIoU 79.34.
#   keras-transformers train segmentation/setr_pup_cityscapes --data cityscapes/ --out runs/setr_pup_cityscapes
# This recipe has not been run, and neither has its backbone.
format_version: 1
task: segmentation
model:
  preset: setr_pup_l16
  backbone: google/vit-large-patch16-384
data:
  image_size: [768, 768]
  stride: [512, 512]
  short_side: 1024
  long_side: 2048
  loss: {average_over: all}
training:
  batch_size: 8
  steps: 80000
  validations: 10
optimizer:
  name: sgd
  momentum: 0.9
  learning_rate: 0.01
  min_learning_rate: 1e-4
  groups:
    - {match: "/(auxiliary_)?head", rate_scale: 10}
schedule:
  decay: poly
  warmup_share: 0
