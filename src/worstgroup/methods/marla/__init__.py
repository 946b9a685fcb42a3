"""MARLA: a low-rank correction that needs no group labels."""
