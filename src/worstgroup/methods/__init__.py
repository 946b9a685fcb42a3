"""The repair methods and the selection rules. A method's fields are its options."""

from worstgroup.methods.auto import Auto
from worstgroup.methods.dfr import DFR
from worstgroup.methods.group_balanced import GroupBalanced
from worstgroup.methods.group_dro import GroupDRO
from worstgroup.methods.inference.evidence import WorstInferredGroup
from worstgroup.methods.marla import MARLA
from worstgroup.methods.selection import WorstClass, WorstGroup
from worstgroup.methods.ssa import SSA
from worstgroup.methods.threshold import ThresholdShift
from worstgroup.methods.xrm import XRM

__all__ = [
    "DFR",
    "MARLA",
    "SSA",
    "XRM",
    "Auto",
    "GroupBalanced",
    "GroupDRO",
    "ThresholdShift",
    "WorstClass",
    "WorstGroup",
    "WorstInferredGroup",
]
