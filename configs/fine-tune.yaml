# What `train --from MODEL` starts from, before any other recipe. A timm network has its own defaults instead.
train:
  learning_rate: 0.001
  weight_decay: 0.05
