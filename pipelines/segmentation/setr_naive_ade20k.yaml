# SETR-Naive on ADE20K, as in the paper, whose code reports mIoU 48.06.
#   keras-transformers train segmentation/setr_naive_ade20k --data ade20k/ --out runs/setr_naive_ade20k
# This recipe has not been run, and neither has its backbone.
format_version: 1
task: segmentation
model:
  preset: setr_naive_l16
  backbone: google/vit-large-patch16-384
data:
  image_size: [512, 512]
  stride: [341, 341]
  short_side: 512
  long_side: 2048
  ignore: 0
  loss: {average_over: all}
training:
  batch_size: 16
  steps: 160000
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
