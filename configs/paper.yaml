# Sakata et al., section 5.2. It trains on every training subject and keeps the last epoch,
# so its model is uncalibrated. For intervals, add: holdout.validation=null holdout.calibration=null
model:
  name: geinet
  bins: 101
  mirror: false
loss:
  sigma: 1.0
  kl_weight: 1.0
  mae_weight: 1.0
train:
  epochs: 100
  batch_size: 128
  optimizer: adam
  learning_rate: 0.001
  weight_decay: 0.0
  schedule: constant
  augment: false
holdout:
  validation: 0
  calibration: 0
# Kempfert et al., section 3.2: the seed search alone.
split:
  refine: false
