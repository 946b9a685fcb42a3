"""MARLA: a low-rank correction that needs no group labels."""

from worstgroup.methods.marla.method import MARLA as MARLA
