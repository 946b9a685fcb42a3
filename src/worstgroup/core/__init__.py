"""The base layer: rows, groups, splits, goals, the linear correction, the solver and errors."""
