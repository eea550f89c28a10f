"""The classical methods that the gait paper compares itself with."""
