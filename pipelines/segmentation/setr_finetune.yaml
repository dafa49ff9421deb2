# Fine-tune DINOv2-small with a light SETR head on your own masks.
#   keras-transformers train segmentation/setr_finetune --data scenes/ --out runs/scenes
# For the other heads, add --set model.options.head=naive, or mla.
format_version: 1
task: segmentation
model:
  preset: setr_pup_light
  backbone: facebook/dinov2-small
data:
  # A multiple of both usual patch sizes, 14 and 16.
  image_size: [224, 224]
  augmentation:
    scales: [0.75, 1.5]
  # Cross-entropy alone is slow to learn the small classes.
  loss: {dice_weight: 1.0}
training:
  batch_size: 4
  epochs: 30
  min_steps: 2500
  validations: 2
optimizer:
  learning_rate: 3e-3
  weight_decay: 0.01
  clip_norm: 1.0
  groups:
    # The early blocks' features serve as they are, and a step need not go back through them.
    - {match: "backbone/(stem|patches|positions|class_|encoder/block_[0-7]/)", rate_scale: 0}
    - {match: backbone/, rate_scale: 0.03}
schedule:
  decay: poly
  warmup_share: 0.05
