"""SSA: spread a few attribute labels, then train for the worst group."""

from worstgroup.methods.ssa.method import SSA as SSA
