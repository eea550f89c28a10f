"""The training loop, its state, checkpoints, batches and the tuned step. Nothing here imports Ray."""
