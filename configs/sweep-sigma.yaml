# Table 3 (left) of Sakata et al. For their network and optimiser too: --config paper --config sweep-sigma
tune:
  space:
    loss.sigma: [1, 2, 3, 5, 10]
