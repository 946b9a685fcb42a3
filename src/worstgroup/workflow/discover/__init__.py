"""`discover`: failing slices that nobody has named."""
