# ldlage submit compare dataset=s3://lab/data run=s3://lab/losses 'method=[ldl,corn]'
command: compare
dataset:
run:
method:
