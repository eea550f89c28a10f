# ldlage submit split source=s3://lab/data out=s3://lab/split
command: split
source:
out:
settings:
  split.seeds: 100000
