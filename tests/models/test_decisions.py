"""`before` is what the estimator predicts, and an attribute is no input unless asked for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.svm import SVC
from synthetic import spurious

import worstgroup as wg


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.05), 2),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.05, pos_label=0), 2),
        (TunedThresholdClassifierCV(LogisticRegression(), scoring="recall", cv=2), 2),
        (SVC(probability=True, class_weight={0: 20}, random_state=0), 2),
        (SVC(), 4),
        (BaggingClassifier(n_estimators=4, random_state=0), 3),
    ],
)
def test_before_is_what_the_estimator_predicts(model, n_classes, tmp_path):
    problem, seen = (spurious(900, n_classes, seed=seed) for seed in (0, 1))
    model.fit(seen.features + np.random.default_rng(0).normal(size=(900, 10)), seen.labels)
    result, test = problem.repair(model=model), problem.take(problem.rows("test"))
    own = wg.audit(test.labels, model.predict(test.features), {"place": test.place})
    assert [g.correct for g in result.before.groups] == [g.correct for g in own.groups]
    result.save(tmp_path / "run")
    served = wg.load(tmp_path / "run", model=model).predict(test.features)
    assert np.mean(served == test.labels) == pytest.approx(result.after.accuracy)


@pytest.mark.parametrize("name", ["place", "renamed"])
@pytest.mark.parametrize("is_asked_for", [False, True])
def test_an_attribute_is_read_only_if_asked_for(name, is_asked_for):
    problem = spurious()
    frame = pd.DataFrame({"a": problem.features[:, 0], name: 1 - problem.place})
    result = wg.repair(
        frame,
        problem.labels,
        logits=problem.logits,
        attributes={"place": problem.place},
        reads_attributes=is_asked_for,
    )
    first, second = (
        result.predict_proba(rows, logits=problem.logits)
        for rows in (frame, frame.assign(**{name: problem.place}))
    )
    assert np.array_equal(first, second) != is_asked_for
    assert any(note.startswith("The repair may use these columns: 'a'") for note in result.notes)


def test_an_audit_attribute_is_withheld_by_its_name():
    problem = spurious(600)
    frame = pd.DataFrame({"a": problem.features[:, 0], "place": problem.place})
    given = {"logits": problem.logits, "audit_attributes": frame[["place"]], "method": "marla"}
    assert wg.repair(frame, problem.labels, **given).correction.width == 1
