# A row of the gait paper's Table 2: a DenseNet that regresses the age.
model:
  name: densenet
loss:
  name: regression
