# What `ldlage tune` searches unless it is given a space.
tune:
  space:
    loss.sigma: {low: 0.5, high: 10, log: true}
    loss.kl_weight: {low: 0.1, high: 3, log: true}
    loss.mae_weight: {low: 0.02, high: 3, log: true}
    train.optimizer: [muon, adam]
    train.learning_rate: {low: 0.0003, high: 0.01, log: true}
    train.weight_decay: {low: 0.001, high: 0.3, log: true}
