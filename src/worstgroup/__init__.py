"""Find the groups a classifier fails on, repair it in seconds, and learn whether that helped."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from worstgroup.core.errors import InputError as InputError
from worstgroup.core.errors import WorstGroupError as WorstGroupError
from worstgroup.core.errors import WorstGroupWarning as WorstGroupWarning

if TYPE_CHECKING:
    from worstgroup import methods as methods
    from worstgroup.data.store import open_store as open_store
    from worstgroup.estimators.classifiers import GroupDROClassifier as GroupDROClassifier
    from worstgroup.estimators.classifiers import MARLAClassifier as MARLAClassifier
    from worstgroup.estimators.classifiers import SSAClassifier as SSAClassifier
    from worstgroup.estimators.classifiers import WorstGroupClassifier as WorstGroupClassifier
    from worstgroup.estimators.scorer import worst_group_scorer as worst_group_scorer
    from worstgroup.estimators.semi_supervised import (
        SemiSupervisedClassifier as SemiSupervisedClassifier,
    )
    from worstgroup.evaluation.comparison import Verdict as Verdict
    from worstgroup.workflow.audit import AuditResult as AuditResult
    from worstgroup.workflow.audit import audit as audit
    from worstgroup.workflow.compare import compare as compare
    from worstgroup.workflow.discover import discover as discover
    from worstgroup.workflow.discovery_result import DiscoveryResult as DiscoveryResult
    from worstgroup.workflow.embed import embed as embed
    from worstgroup.workflow.repair import repair as repair
    from worstgroup.workflow.result import RepairResult as RepairResult
    from worstgroup.workflow.result import load as load
    from worstgroup.workflow.train import load_mlp as load_mlp
    from worstgroup.workflow.train import train as train

__version__ = "0.1.0"

# Imported on first use, so that the command line's help does not wait for NumPy.
_HOMES = {
    "AuditResult": "workflow.audit",
    "DiscoveryResult": "workflow.discovery_result",
    "RepairResult": "workflow.result",
    "SemiSupervisedClassifier": "estimators.semi_supervised",
    "Verdict": "evaluation.comparison",
    "audit": "workflow.audit",
    "compare": "workflow.compare",
    "discover": "workflow.discover",
    "embed": "workflow.embed",
    "train": "workflow.train",
    "MARLAClassifier": "estimators.classifiers",
    "SSAClassifier": "estimators.classifiers",
    "GroupDROClassifier": "estimators.classifiers",
    "WorstGroupClassifier": "estimators.classifiers",
    "worst_group_scorer": "estimators.scorer",
    "load_mlp": "workflow.train",
    "load": "workflow.result",
    "open_store": "data.store",
    "repair": "workflow.repair",
}


def __getattr__(name: str) -> Any:
    if name == "methods":
        return import_module(f"{__name__}.methods")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, "InputError", "WorstGroupError", "WorstGroupWarning", "methods"]
