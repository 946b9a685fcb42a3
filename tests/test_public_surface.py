"""Every public callable is documented and typed, and type checkers see it."""

import inspect
import re

import pytest

import worstgroup as wg
from worstgroup.results.compare import CompareResult
from worstgroup.results.train import TrainResult

PUBLIC = [
    *(getattr(wg, name) for name in wg.__all__ if name != "methods"),
    *(getattr(wg.methods, name) for name in wg.methods.__all__),
]
RESULTS = [wg.AuditResult, wg.RepairResult, wg.DiscoveryResult, CompareResult, TrainResult]
ESTIMATORS = [wg.WorstGroupClassifier, wg.SemiSupervisedClassifier]
BOUND = [
    method
    for owner in RESULTS + ESTIMATORS
    for name, method in inspect.getmembers(owner, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("worstgroup")
]


def parameters(each):
    is_made_by_users = inspect.isfunction(each) or "\nAttributes\n" not in inspect.getdoc(each)
    if each in ESTIMATORS or (is_made_by_users and not issubclass(_kind(each), Exception)):
        return [p for p in inspect.signature(each).parameters.values() if p.name != "self"]
    return []


def _kind(each):
    return each if inspect.isclass(each) else object


@pytest.mark.parametrize("each", PUBLIC + BOUND, ids=lambda each: each.__qualname__)
def test_it_has_an_example_and_describes_what_goes_in_and_out(each):
    text = inspect.getdoc(each)
    assert "Examples\n--------\n>>> " in text
    section = re.search(r"Parameters\n-+\n(.*?)\n\n", text, re.DOTALL)
    heads = re.findall(r"^(\w[\w, ]*)", section[1] if section else "", re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(heads))) == {p.name for p in parameters(each)}
    assert [p.name for p in parameters(each) if "Any" in str(p.annotation).split(".")[-1:]] == []
    if inspect.isfunction(each) and inspect.signature(each).return_annotation is not None:
        assert "Returns\n-------" in text


@pytest.mark.parametrize("result", RESULTS, ids=lambda result: result.__name__)
def test_every_result_is_a_frame_and_a_chart(result):
    assert {"to_frame", "plot"} <= set(dir(result))
