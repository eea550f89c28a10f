"""Starting or joining Ray, asking it for resources, and the hand-over to Data, Train, Tune, Serve and Jobs."""
