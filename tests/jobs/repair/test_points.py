"""Taking another point of a repair's frontier."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from risk_scores import clinic
from scipy import sparse
from synthetic import spurious, worst_accuracy

import worstgroup as wg
from worstgroup.jobs.repair import sample
from worstgroup.methods.selection.frontier import Frontier

pytestmark = pytest.mark.filterwarnings("ignore::worstgroup.WorstGroupWarning")
ROWS = clinic()


def repair(features=ROWS.features, **options):
    given = {"logits": ROWS.risk, "attributes": ROWS.age, "split": ROWS.split, "threshold": 0.3}
    return wg.repair(features, ROWS.labels, **given | options)


@pytest.fixture(scope="module")
def result():
    return repair()


def figures(taken, rows):
    predicted, labels = taken.predict(ROWS.features, ROWS.risk)[rows], ROWS.labels[rows]
    return worst_accuracy(labels, predicted, ROWS.age[rows]), np.mean(predicted == labels)


@pytest.mark.parametrize("method", ["marla", "threshold", "dpe"])
def test_each_point_has_the_figures_that_the_chart_gives_it(method):
    first = repair(method=method)
    for number, point in enumerate(first.selection.frontier):
        taken = repair(method=first.point(number))
        assert taken.selection.chosen == point
        assert figures(taken, first.rows["selection"]) == pytest.approx(
            (point.worst_group_value, point.accuracy), abs=1e-3
        )
        assert figures(taken, first.rows["audit"]) == pytest.approx(
            (taken.after.worst_group_value, taken.after.accuracy)
        )
        assert taken.threshold_shift == first.threshold_shift
        if point.source == "threshold":
            np.testing.assert_array_equal(
                taken.predict(ROWS.features, ROWS.risk), ROWS.risk >= taken.after.rule.threshold
            )


def test_a_saved_runs_point_is_a_full_result_past_the_limit_on_cost(result, tmp_path, monkeypatch):
    result.save(tmp_path / "run")
    monkeypatch.setattr(wg.methods.Auto, "search", None)
    last = len(result.selection.frontier) - 1
    taken = repair(method=wg.load(tmp_path / "run").point(last))
    assert taken.after.accuracy < result.before.accuracy - 0.05 < result.after.accuracy + 0.02
    assert taken.after.worst_group_value > result.after.worst_group_value + 0.05
    assert (taken.method, taken.selection.taken, taken.verdict) == ("auto", last, "improved")
    assert np.abs(taken.predict_risk(ROWS.features, ROWS.risk) - ROWS.risk).mean() < 0.03
    taken.save(tmp_path / "other")
    for again in (wg.load(tmp_path / "other"), pickle.loads(pickle.dumps(taken))):
        assert again.to_dict() == taken.to_dict()
        assert repair(method=again.point(0)).to_dict() == repair(method=result.point(0)).to_dict()


def test_the_chosen_point_gives_the_same_model():
    first = repair(method="threshold")
    taken = repair(method=first.point(first.selection.frontier.index(first.selection.chosen)))
    assert (taken.after, taken.change, taken.risk) == (first.after, first.change, first.risk)


def test_under_a_limit_every_point_keeps_it():
    first = repair(goal=wg.Goal("sensitivity", max_alert_rate=0.25))
    assert len(first.selection.frontier) > 1
    for number in range(len(first.selection.frontier)):
        taken = repair(method=first.point(number))
        assert taken.after.goal == first.after.goal and taken.after.alert_rate < 0.27


@pytest.mark.parametrize(
    "options",
    [
        {"features": ROWS.features[::-1]},
        {"features": ROWS.features[:, :2]},
        {"logits": ROWS.risk**2},
        {"split": np.roll(ROWS.split, 1)},
        {"attributes": None},
        {"goal": "sensitivity"},
        {"max_accuracy_drop": 0.01},
    ],
    ids=["features", "width", "scores", "split", "groups", "goal", "cost"],
)
def test_other_data_or_another_goal_is_refused(result, options):
    with pytest.raises(wg.InputError):
        repair(method=result.point(1), **options)


@pytest.mark.parametrize("number", [-1, 12, 0.5])
def test_a_point_that_is_not_there_is_refused(result, number):
    with pytest.raises(wg.InputError, match="point"):
        result.point(number)


def test_many_classes_and_a_drawn_split():
    problem = spurious(1800, 3)
    given = {"head": problem.head, "attributes": problem.place}
    first = wg.repair(problem.features, problem.labels, **given)
    taken = wg.repair(problem.features, problem.labels, method=first.point(0), **given)
    test = first.rows["audit"]
    hits = taken.head(problem.features[test]).argmax(axis=1) == problem.labels[test]
    assert taken.after.accuracy == pytest.approx(hits.mean())
    with pytest.raises(wg.InputError, match="random_state"):
        wg.repair(problem.features, problem.labels, method=first.point(0), random_state=1, **given)


def test_wide_features_keep_fewer_points(monkeypatch):
    monkeypatch.setattr(sample, "_FRONTIER_NUMBERS", 3 * 2 * 50_001)
    wide = sparse.hstack([ROWS.features, sparse.csr_array((6000, 49_996))], format="csr")
    first = repair(wide)
    assert len(first.selection.frontier) == len(first.frontier_models) == 3
    assert repair(wide, method=first.point(2)).verdict == "improved"


def test_a_method_whose_candidates_are_refitted_fits_no_more_for_the_frontier(monkeypatch):
    built, build = [], wg.methods.DFR._build
    monkeypatch.setattr(wg.methods.DFR, "_build", lambda *given: built.append(1) or build(*given))
    assert repair(method="dfr").selection.frontier and len(built) <= 2


def test_no_candidate_beats_a_point_of_a_thinned_frontier():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, np.pi / 2, 3000)
    places = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.99, 1, (3000, 1))
    frontier = Frontier()
    for number, place in enumerate(places.tolist()):
        frontier.add(number, *place)
    best = int(places.sum(axis=1).argmax())
    points = frontier.points(12, best, tuple(places[best]))
    assert len(points) == 12 and best in points
    assert all((places >= places[number]).all(axis=1).sum() == 1 for number in points)
    assert all(0 < angles[b] - angles[a] < 0.35 for a, b in pairwise(points))
