"""The other published methods, one a file."""
