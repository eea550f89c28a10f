# ldlage submit calibrate model=s3://lab/stopped-run dataset=s3://lab/data out=s3://lab/rescued
command: calibrate
model:
dataset:
out:
