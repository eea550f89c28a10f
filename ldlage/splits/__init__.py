"""Which subjects go to which side."""
