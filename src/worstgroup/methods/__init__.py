"""The repair methods, the selection rules, and what a method of your own is made from."""

from worstgroup.core.correction import Correction
from worstgroup.core.rows import Rows
from worstgroup.methods import registry
from worstgroup.methods.auto.method import Auto
from worstgroup.methods.conformance import check_method
from worstgroup.methods.contract import Candidates, Job, Method, Search
from worstgroup.methods.from_weights import FromWeights
from worstgroup.methods.group_inference.shortcuts import WorstInferredGroup
from worstgroup.methods.marla.method import MARLA
from worstgroup.methods.published.afr import AFR
from worstgroup.methods.published.cvar_dro import CVaRDRO
from worstgroup.methods.published.dfr import DFR
from worstgroup.methods.published.dpe import DPE
from worstgroup.methods.published.ea import EA
from worstgroup.methods.published.eiil import EIIL
from worstgroup.methods.published.gic import GIC
from worstgroup.methods.published.group_balanced import GroupBalanced
from worstgroup.methods.published.group_dro import GroupDRO
from worstgroup.methods.published.gsr import GSR
from worstgroup.methods.published.jtt import JTT
from worstgroup.methods.published.lff import LfF
from worstgroup.methods.published.xrm import XRM
from worstgroup.methods.selection.rules import WorstClass, WorstGroup
from worstgroup.methods.selection.threshold import ThresholdShift
from worstgroup.methods.ssa.method import SSA

__all__ = [
    "AFR",
    "DFR",
    "DPE",
    "EA",
    "EIIL",
    "GIC",
    "GSR",
    "JTT",
    "MARLA",
    "SSA",
    "XRM",
    "Auto",
    "CVaRDRO",
    "Candidates",
    "Correction",
    "FromWeights",
    "GroupBalanced",
    "GroupDRO",
    "Job",
    "LfF",
    "Method",
    "Rows",
    "Search",
    "ThresholdShift",
    "WorstClass",
    "WorstGroup",
    "WorstInferredGroup",
    "check_method",
]

registry.METHODS |= {
    "auto": Auto,
    "marla": MARLA,
    "ssa": SSA,
    "group-dro": GroupDRO,
    "group-balanced": GroupBalanced,
    "dfr": DFR,
    "xrm": XRM,
    "jtt": JTT,
    "afr": AFR,
    "cvar-dro": CVaRDRO,
    "lff": LfF,
    "eiil": EIIL,
    "gsr": GSR,
    "dpe": DPE,
    "ea": EA,
    "gic": GIC,
    "threshold": ThresholdShift,
}
registry.RULES |= {
    "worst-class": WorstClass,
    "worst-group": WorstGroup,
    "worst-inferred-group": WorstInferredGroup,
}
