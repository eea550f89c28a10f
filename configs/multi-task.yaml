# A row of the gait paper's Table 2: a residual network that also learns gender.
model:
  name: multi-task
loss:
  name: regression
