# Table 3 (right) of Sakata et al.: each term of Eq. 8 alone, and both. With neither there is no loss, and no trial.
tune:
  space:
    loss.kl_weight: [1, 0]
    loss.mae_weight: [1, 0]
