"""The training loop, and its hand-over to Ray Train."""
