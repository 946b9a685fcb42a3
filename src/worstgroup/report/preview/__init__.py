"""Show a slice or suspected group by its own rows, and find words for it."""
