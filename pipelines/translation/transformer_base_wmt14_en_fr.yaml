# The paper's base Transformer on WMT14 English to French.
#   keras-transformers train translation/transformer_base_wmt14_en_fr --data wmt14/ --out runs/base
# wmt14/ holds train.en and train.fr, and newstest2013 as val.en and val.fr.
# Published: BLEU 38.1 on newstest2014, tokenised, and so not comparable with sacreBLEU.
# Not reproduced here: it needs accelerators. The paper has word pieces in place of BPE.
format_version: 1
task: translation
model:
  preset: transformer_base
  options:
    dropout: 0.1
data:
  source: en
  target: fr
  vocabulary_size: 32000
  vocabulary_sample: 4000000
  label_smoothing: 0.1
training:
  batch_size: 25000
  steps: 100000
  validations: 50
  # Ten minutes apart in the paper's 12 hours.
  average_checkpoints: 5
  average_share: 0.056
optimizer:
  # The peak of the paper's schedule: 1 / sqrt(width * warmup_steps).
  learning_rate: 6.988e-4
  betas: [0.9, 0.98]
  epsilon: 1e-9
schedule:
  decay: inverse_sqrt
  warmup_steps: 4000
