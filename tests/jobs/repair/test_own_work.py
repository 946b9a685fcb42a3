"""No method marks its own work, and the advice weighs the cost."""

import numpy as np
import pandas as pd
import pytest
from synthetic import collapsed, spurious

import worstgroup as wg

BEST_POSSIBLE = [(2, 1.0), (2, 1.6), (3, 1.6), (5, 1.2)]


@pytest.mark.parametrize(("n_classes", "separation"), BEST_POSSIBLE)
def test_the_best_possible_model_is_left_alone(n_classes, separation):
    features, labels, logits = collapsed(n_classes=n_classes, separation=separation)
    result = wg.repair(features, labels, logits=logits)
    assert result.verdict != "improved" and not result.suspected
    assert result.after.accuracy > result.before.accuracy - 0.01


@pytest.mark.parametrize(("n_classes", "separation"), BEST_POSSIBLE)
def test_its_mistakes_are_no_slice(n_classes, separation):
    features, labels, logits = collapsed(n_classes=n_classes, separation=separation)
    assert not wg.discover(labels, logits, features=features).slices


def test_its_mistakes_are_no_slice_without_scores_either():
    features, labels, logits = collapsed()
    assert not wg.discover(labels, logits.argmax(axis=1), features=features).slices


def test_a_tilt_between_its_classes_is_still_mended():
    features, labels, logits = collapsed()
    result = wg.repair(features, labels, logits=logits + np.array([1.5, 0]))
    assert result.verdict == "improved" and result.after.accuracy > result.before.accuracy


def test_inferred_groups_are_suspected_and_the_verdict_covers_the_classes():
    problem = spurious(3600)
    result = problem.repair(method="auto", audit_attributes=None)
    test = problem.take(result.rows["audit"])
    is_right = result.predict(test.features) == test.labels
    recalls = [is_right[test.labels == label].mean() for label in (0, 1)]
    assert result.suspected
    assert [group.accuracy for group in result.after.groups] == pytest.approx(recalls)


@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d", "%m/%d/%y", "%d/%m/%Y"])
def test_discovery_searches_dates_and_passes_over_ids_and_the_models_output(spelling):
    rng, day = np.random.default_rng(0), np.arange(3000) // 10
    labels = rng.integers(2, size=3000)
    miss = rng.uniform(0, np.where(day > 240, 0.9, 0.53))
    dates, risk = pd.DatetimeIndex(np.datetime64("2024-01-01") + day), np.abs(labels - miss)
    table = pd.DataFrame({"day": dates.strftime(spelling) if spelling else dates})
    table = table.assign(row_id=np.arange(3000), s=risk, nll=-np.log(1 - miss), correct=miss < 0.5)
    slices = wg.discover(labels, risk, table=table).to_dict()["slices"]
    assert {rule["column"] for found in slices for rule in found["conditions"]} == {"day"}
