"""The stored data set, and synthetic walkers."""
