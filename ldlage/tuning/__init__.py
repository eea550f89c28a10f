"""Search spaces, the runs that a sweep or `reproduce` makes, and choosing a winner."""
