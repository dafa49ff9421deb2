# The paper's big Transformer on WMT14 English to French.
#   keras-transformers train translation/transformer_big_wmt14_en_fr --data wmt14/ --out runs/big
# wmt14/ holds train.en and train.fr, and newstest2013 as val.en and val.fr.
# Published: BLEU 41.8 on newstest2014, tokenised, and so not comparable with sacreBLEU.
# Not reproduced here: it needs accelerators. The paper has word pieces in place of BPE.
format_version: 1
task: translation
model:
  preset: transformer_big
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
  steps: 300000
  validations: 50
  # Ten minutes apart in the paper's 3.5 days.
  average_checkpoints: 20
  average_share: 0.038
optimizer:
  # The peak of the paper's schedule: 1 / sqrt(width * warmup_steps).
  learning_rate: 4.941e-4
  betas: [0.9, 0.98]
  epsilon: 1e-9
schedule:
  decay: inverse_sqrt
  warmup_steps: 4000
