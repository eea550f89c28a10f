# A row of the gait paper's Table 2: gender, then age group, then a regressor for each.
model:
  name: multi-stage
loss:
  name: regression
