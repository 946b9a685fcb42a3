"""Choosing among candidates: the rules, the threshold shift and the contest."""

from worstgroup.methods.selection.rules import WorstClass as WorstClass
from worstgroup.methods.selection.rules import WorstGroup as WorstGroup
