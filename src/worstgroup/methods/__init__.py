"""The repair methods and the selection rules. A method's fields are its options."""

from worstgroup.methods.auto import Auto
from worstgroup.methods.marla import MARLA
from worstgroup.methods.selection import WorstClass, WorstGroup
from worstgroup.methods.threshold import ThresholdShift

__all__ = ["MARLA", "Auto", "ThresholdShift", "WorstClass", "WorstGroup"]
