"""Where the modules that released pickles name have gone.

A pickle names each class by its module, so an export, a fitted estimator or a method that a user
pickled loads only while that module can still be imported. Add a line whenever one moves.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PUBLISHED = "afr cvar_dro dfr dpe ea eiil gic group_balanced group_dro gsr jtt lff xrm"
_MOVED = {
    **{f"methods.{name}": f"methods.published.{name}" for name in _PUBLISHED.split()},
    "core.prototypes": "core.correction",
    "methods.choice": "methods.selection.choice",
    "methods.inference": "methods.group_inference",
    "methods.inference.evidence": "methods.group_inference.shortcuts",
    "methods.threshold": "methods.selection.threshold",
    "workflow.base_model": "models.base",
    "workflow.result": "workflow.repair.result",
    "workflow.sklearn_model": "models.estimators",
}


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        is_moved = name.startswith("worstgroup.") and name.partition(".")[2] in _MOVED
        return ModuleSpec(name, self, is_package=True) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        new = import_module(f"worstgroup.{_MOVED[module.__name__.partition('.')[2]]}")
        vars(module).update({name: each for name, each in vars(new).items() if name[:2] != "__"})


def install() -> None:
    sys.meta_path.append(_Finder())
