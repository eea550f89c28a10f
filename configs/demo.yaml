# The default recipe, cut to about a minute on two cores. With so few subjects, a larger share calibrates.
train:
  epochs: 20
  batch_size: 32
holdout:
  calibration: 0.33
