# `--config best` for GEIs. It was chosen on synthetic walkers.
model:
  members: 4
loss:
  sigma: 3
  sigma_growth: 1
train:
  epochs: 25
