"""Which rows are worth a label: for a repair to learn from, and for an audit to estimate from."""
