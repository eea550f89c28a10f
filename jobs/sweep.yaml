# ldlage submit sweep dataset=s3://lab/data run=s3://lab/sweep tune.trials=64
command: tune
dataset:
run:
