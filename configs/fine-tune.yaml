# What `train --from MODEL` starts from, before any other recipe.
train:
  learning_rate: 0.001
