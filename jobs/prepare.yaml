# ldlage submit prepare source=s3://lab/OULP-Age.zip dataset=s3://lab/data
command: prepare
source:
dataset:
