# ldlage submit train dataset=s3://lab/data run=s3://lab/run train.workers=2
command: train
dataset:
run:
