"""Networks, losses and kernels."""
