import json
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from synthetic import assert_same_model, spurious

import worstgroup as wg
from worstgroup.inputs.arrays import as_column

LABELS, PREDICTED = [0, 0, 1, 1, 1, 0], [0, 0, 1, 0, 0, 1]
SITE = ["a", "b", "a", "b", None, None]
BLANKS = {
    "None": SITE,
    "NaN in a list": [*SITE[:4], np.nan, np.nan],
    "empty text": np.array([*SITE[:4], "", " "]),
    "pandas NA in a list": [*SITE[:4], pd.NA, pd.NaT],
    "pandas object": pd.Series(SITE, dtype=object),
    "pandas string": pd.Series(SITE, dtype="string"),
    "pandas category": pd.Series(SITE, dtype="category"),
    "polars": pl.Series(SITE),
    "polars categorical": pl.Series(SITE, dtype=pl.Categorical),
}


@pytest.mark.parametrize("site", BLANKS.values(), ids=BLANKS)
def test_a_blank_is_unknown_in_every_container(site):
    found = wg.audit(LABELS, PREDICTED, {"site": site})
    assert found.to_dict() == wg.audit(LABELS, PREDICTED, {"site": SITE}).to_dict()
    assert sum(group.size for group in found.groups) == 6
    assert sum(group.size for group in found.groups if group.attributes["site"] is None) == 2
    assert found.worst_group == "class 1, site = b"
    assert "missing in 2 rows" in found.notes[0]


@pytest.mark.parametrize(
    "make",
    [pd.Series, pl.Series, lambda v: pd.Series(v, dtype="Int64"), lambda v: np.array(v, "f")],
)
def test_a_blank_does_not_rename_whole_numbers(make):
    values = [1, 2, 1, 2, None, None]
    found = wg.audit(LABELS, PREDICTED, {"site": make(values)})
    assert found.worst_group == "class 1, site = 2"


@pytest.mark.parametrize("make", [pd.Series, np.array])
def test_dates_are_shown_as_dates(make):
    days = np.array(["2024-01-01", "2024-01-02"] * 2 + ["NaT"] * 2, dtype="datetime64[ns]")
    found = wg.audit(LABELS, PREDICTED, {"day": make(days)})
    assert found.worst_group == "class 1, day = 2024-01-02"
    assert "missing in 2 rows" in found.notes[0]


def test_pandas_objects_in_another_order_are_refused():
    labels, predicted, site = pd.Series(LABELS), pd.Series(PREDICTED), pd.DataFrame({"s": SITE})
    with pytest.raises(wg.InputError, match=r"labels and predictions.*index"):
        wg.audit(labels, predicted[::-1])
    with pytest.raises(wg.InputError, match="index"):
        wg.audit(labels, predicted, site[::-1])
    with pytest.raises(wg.InputError, match=r"features and labels.*index"):
        wg.repair(site, labels[::-1])
    assert wg.audit(labels[::-1], predicted[::-1], site[::-1]).accuracy == 0.5


@pytest.mark.parametrize("name", ["logits", "attributes", "audit_attributes", "split"])
def test_a_length_mismatch_names_both_inputs_and_both_lengths(name):
    role = name.replace("logits", "scores")
    with pytest.raises(wg.InputError, match=rf"features has 6 rows but {role}.* has 5"):
        wg.repair(np.ones((6, 2)), LABELS, **{name: np.ones(5)})


@cache
def plain_repair(n_classes):
    """On arrays and class numbers: what every other form of the same input must give."""
    return spurious(600, n_classes).repair()


@pytest.mark.parametrize(
    "names", [(0, 2), ("cat", "dog"), (False, True), (-1.0, 1.0), ("007", "7"), ("NA", "b", "c")]
)
def test_the_same_labels_come_back_also_after_saving(names, tmp_path):
    problem = spurious(600, len(names))
    expected = [names[code] for code in plain_repair(len(names)).predict(problem.features)]
    labels = [names[code] for code in problem.labels]
    found = wg.repair(
        problem.features, labels, head=problem.head, split=problem.split, method="marla"
    )
    found.save(tmp_path / "run")
    for model in (found, wg.load(tmp_path / "run")):
        assert json.dumps(model.predict(problem.features).tolist()) == json.dumps(expected)


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, sparse.csr_array, sparse.coo_matrix, np.ndarray.tolist]
)
def test_features_may_come_in_any_container(make):
    problem = spurious(600)
    options = {"head": problem.head, "split": problem.split, "method": "marla"}
    assert_same_model(plain_repair(2), wg.repair(make(problem.features), problem.labels, **options))


@pytest.mark.parametrize(
    ("labels", "predictions", "message"),
    [
        ([1, None, 1], [0, 1, 1], "missing or -100 in 1 of 3 rows, first in row 1"),
        ([], [], "no rows"),
        ("label", [0, 1], "not the name 'label'"),
        (3, 3, "one entry per row"),
        (np.eye(2), [0, 1], "1 outputs for 2 labels"),
        ([[0], [0, 1]], [0, 1], "single values"),
        ({"y": [0, 1]}, [0, 1], "not a dict"),
        (["cat", "dog"], [0, 1], "Spell the classes"),
        ([0, 1], [[0.1, 0.9], [0.3]], "differ in length"),
        ([0, 1], [0.3, np.nan], "row 1"),
    ],
)
def test_bad_input_names_its_cause(labels, predictions, message):
    with pytest.raises(ValueError, match=message) as caught:
        wg.audit(labels, predictions)
    assert isinstance(caught.value, wg.WorstGroupError)


def test_features_that_are_not_finite_are_refused():
    problem = spurious(60)
    problem.features[0, 3] = np.nan
    with pytest.raises(wg.InputError, match="NaN or infinity, first in column 3"):
        problem.repair()


def test_a_dict_of_columns_is_a_table():
    columns = {"x": np.arange(300) % 7 / 3, "y": np.arange(300) % 5 > 2}
    assert wg.repair(columns, "y").to_dict() == wg.repair(pl.DataFrame(columns), "y").to_dict()


@pytest.mark.parametrize(
    "container",
    [
        pl.Series,
        lambda v: pl.Series(v, dtype=pl.Categorical),
        pd.Series,
        lambda v: pd.Series(v, dtype="category"),
    ],
)
def test_long_text_columns_are_coded_like_short_ones(container):
    values = ["west", None, "east", " ", "NA"] * 3000
    assert (
        as_column(container(values), "region").to_list()
        == ["west", None, "east", None, "NA"] * 3000
    )


@pytest.mark.parametrize(
    "values",
    [[2.5, np.nan, -1.0, 2.5], [np.inf, 1.0, np.nan, -np.inf], [np.nan], [-3, 10**6], [4, 0]],
)
def test_numbers_in_an_array_are_coded_as_in_a_list(values):
    ours, expected = as_column(np.array(values), "x"), as_column(values, "x")
    assert repr(ours) == repr(expected)
