"""The stored model, its calibration, the unfamiliar flag and the predictor."""
