# `--config best` for photos. It needs the `pretrained` extra, and in practice a GPU.
model:
  name: timm/convnext_tiny.fb_in22k_ft_in1k
  members: 3
  mirror: true
train:
  epochs: 10
