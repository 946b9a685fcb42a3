"""Methods and selection rules by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from worstgroup.core.errors import InputError, require_choice
from worstgroup.methods import (
    afr,
    auto,
    cvar_dro,
    dfr,
    dpe,
    ea,
    eiil,
    gic,
    group_balanced,
    group_dro,
    gsr,
    jtt,
    lff,
    marla,
    ssa,
    threshold,
    xrm,
)
from worstgroup.methods.base import Method
from worstgroup.methods.inference.evidence import WorstInferredGroup
from worstgroup.methods.selection import SelectionRule, WorstClass, WorstGroup

METHODS: dict[str, type[Method]] = {
    "auto": auto.Auto,
    "marla": marla.MARLA,
    "ssa": ssa.SSA,
    "group-dro": group_dro.GroupDRO,
    "group-balanced": group_balanced.GroupBalanced,
    "dfr": dfr.DFR,
    "xrm": xrm.XRM,
    "jtt": jtt.JTT,
    "afr": afr.AFR,
    "cvar-dro": cvar_dro.CVaRDRO,
    "lff": lff.LfF,
    "eiil": eiil.EIIL,
    "gsr": gsr.GSR,
    "dpe": dpe.DPE,
    "ea": ea.EA,
    "gic": gic.GIC,
    "threshold": threshold.ThresholdShift,
}

RULES: dict[str, type[SelectionRule]] = {
    "worst-class": WorstClass,
    "worst-group": WorstGroup,
    "worst-inferred-group": WorstInferredGroup,
}


def make_method(method: str | Method, options: Mapping[str, Any] | None = None) -> Method:
    """A method from its name and the command line's options; an object passes through."""
    if isinstance(method, Method):
        return method
    require_choice("method", method, METHODS)
    for option in options or {}:
        names = [field.name for field in dataclasses.fields(METHODS[method])]
        require_choice(f"option of {method} named", option, names)
    try:
        return msgspec.convert(options or {}, METHODS[method], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad option for {method}: {error}") from error


def name_of(method: Method) -> str:
    names = {kind: name for name, kind in METHODS.items()}
    return names.get(type(method), type(method).__name__)


def make_rule(rule: str | SelectionRule) -> SelectionRule:
    if isinstance(rule, SelectionRule):
        return rule
    require_choice("selection rule", rule, RULES)
    return RULES[rule]()
