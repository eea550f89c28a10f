# ldlage submit train-8-gpus dataset=s3://lab/data run=s3://lab/run
command: train
dataset:
run:
config: large-batch
settings:
  train.device: gpu
  train.workers: 8
