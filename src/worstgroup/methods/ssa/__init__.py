"""SSA: spread a few attribute labels, then train for the worst group."""
