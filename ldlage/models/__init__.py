"""Networks, the loss, calibration, and the model that holds them together."""
