# Fine-tune a DETR that was trained on COCO on your own boxes.
#   keras-transformers train detection/detr_finetune --data boxes/ --out runs/boxes
format_version: 1
task: detection
model:
  checkpoint: facebook/detr-resnet-50
  options: {dropout: 0.0}
data:
  short_side: 480
  long_side: 800
training:
  batch_size: 2
  epochs: 15
  min_steps: 1500
  validations: 2
optimizer:
  learning_rate: 1e-4
  weight_decay: 1e-4
  clip_norm: 0.1
  groups:
    - {match: backbone/, rate_scale: 0.1}
    - {match: /classes/, rate_scale: 10}
schedule:
  decay: linear
  warmup_share: 0.05
