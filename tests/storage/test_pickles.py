"""A pickle names nothing of this package but `worstgroup.unpickle`."""

import io
import pickle
import warnings
from dataclasses import dataclass

import joblib
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from synthetic import spurious

import worstgroup as wg

PROBLEM = spurious(300)
X, Y, PLACE = PROBLEM.features, PROBLEM.labels, PROBLEM.place
MODEL = GaussianNB().fit(X, Y)


class _NoInternals(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("worstgroup") or (module, name) == ("worstgroup", "unpickle")
        return super().find_class(module, name)


@dataclass(repr=False, eq=False)
class Subclass(wg.MARLAClassifier):
    own: int = 0


def result():
    return wg.repair(X, Y, model=MODEL, attributes=PLACE, threshold=0.3, method="group-balanced")


def wrapper():
    with warnings.catch_warnings(action="ignore"):
        return result().merge_into(MODEL, allow_worse=True)


def estimator():
    method = wg.methods.SSA(then=wg.methods.GroupDRO(penalty=0.01, adjustment=0.0))
    options = {"method": method, "goal": wg.Goal("accuracy"), "selection": wg.methods.WorstGroup()}
    return wg.WorstGroupClassifier(GaussianNB(), **options).fit(X, Y, attributes=PLACE)


def search():
    scorer = wg.worst_group_scorer(classes_only=True)
    model = wg.WorstGroupClassifier(method="threshold")
    return GridSearchCV(model, {"held_out_size": [0.5]}, scoring=scorer, cv=2).fit(X, Y)


def subclass():
    return Subclass(gamma=2.0, own=3).fit(X, Y)


@pytest.mark.parametrize("make", [result, wrapper, estimator, search, subclass])
def test_it_comes_back_whole_by_public_names_and_opens_as_a_run(make, tmp_path):
    original = make()
    copy = _NoInternals(io.BytesIO(pickle.dumps(original))).load()
    assert (type(copy), repr(copy)) == (type(original), repr(original))
    assert_array_equal(copy.predict_proba(X), original.predict_proba(X))
    joblib.dump(original, tmp_path / "model.joblib", compress=3)
    run = wg.load(tmp_path / "model.joblib", allow_pickle=True)
    assert_array_equal(run.predict(X), original.predict(X))


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", pickle.dumps(MODEL)], ids=len)
def test_a_file_that_holds_no_repair_is_refused(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(wg.InputError, match=r"Cannot unpickle|holds no repair"):
        wg.load(tmp_path / "file", allow_pickle=True)
