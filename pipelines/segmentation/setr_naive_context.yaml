# SETR-Naive on Pascal Context, as in the paper, whose code reports mIoU 52.89.
#   keras-transformers train segmentation/setr_naive_context --data VOC2010/ --out runs/setr_naive_context
# This recipe has not been run, and neither has its backbone.
format_version: 1
task: segmentation
model:
  preset: setr_naive_l16
  backbone: google/vit-large-patch16-384
data:
  image_size: [480, 480]
  stride: [320, 320]
  short_side: 520
  long_side: 520
  loss: {average_over: all}
training:
  batch_size: 16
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
