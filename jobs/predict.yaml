# ldlage submit predict model=s3://lab/run inputs=s3://lab/images out=s3://lab/ages.parquet
command: predict
model:
inputs:
out:
