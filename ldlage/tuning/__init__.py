"""Sweeps and the gait paper's experiments, as trials on Ray Tune."""
