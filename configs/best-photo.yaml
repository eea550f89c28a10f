# `--config best` for photos. It needs the `pretrained` extra, and in practice a GPU.
model:
  name: timm/resnet18.a1_in1k
  members: 5
  mirror: true
train:
  epochs: 30
  optimizer: adam
