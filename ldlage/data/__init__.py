"""From files as users keep them to data sets of decoded pixels."""
