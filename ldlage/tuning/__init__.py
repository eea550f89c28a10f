"""Search spaces, the runs that a sweep or a comparison makes, and choosing a winner."""
