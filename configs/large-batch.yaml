# For up to 16 workers and tens of thousands of images. The rate grows with the square root of the batch.
train:
  batch_size: 512
  learning_rate: 0.008
