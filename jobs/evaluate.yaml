# ldlage submit evaluate model=s3://lab/run dataset=s3://lab/other-data out=s3://lab/evaluation
command: evaluate
model:
dataset:
out:
