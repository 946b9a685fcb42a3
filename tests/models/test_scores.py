import numpy as np
import pandas as pd
import pytest
from scipy import special
from synthetic import spurious

import worstgroup as wg

pytestmark = pytest.mark.filterwarnings("error::worstgroup.WorstGroupWarning")

PROBLEM = spurious(600)
LOGITS = PROBLEM.logits
PROBABILITIES = special.softmax(LOGITS, axis=1)
PETS = np.array(["cat", "dog"])[PROBLEM.labels]
ACCURACY = np.mean(LOGITS.argmax(axis=1) == PROBLEM.labels)
FORMS = {
    "probabilities": PROBABILITIES,
    "log probabilities": np.log(PROBABILITIES),
    "one probability": PROBABILITIES[:, 1],
    "one logit": LOGITS[:, 1] - LOGITS[:, 0],
    "one column": PROBABILITIES[:, 1:],
}


@pytest.mark.parametrize("scores", FORMS.values(), ids=FORMS)
def test_every_form_of_score_gives_the_same_result(scores):
    assert wg.audit(PETS, scores).accuracy == ACCURACY
    np.testing.assert_allclose(
        PROBLEM.repair(logits=scores).predict_proba(PROBLEM.features, logits=scores),
        PROBLEM.repair(logits=LOGITS).predict_proba(PROBLEM.features, logits=LOGITS),
        atol=2e-3,
    )


@pytest.mark.parametrize("as_log", [False, True])
def test_a_probability_of_zero_stays_finite(as_log):
    scores = PROBABILITIES.copy()
    scores[:9] = np.eye(2)[1 - PROBLEM.labels[:9]]
    with np.errstate(divide="ignore"):
        scores = np.log(scores) if as_log else scores
    found = PROBLEM.repair(logits=scores)
    assert np.isfinite(found.predict_proba(PROBLEM.features, logits=scores)).all()


@pytest.mark.parametrize(
    ("scores", "message"), [(100 * PROBABILITIES, "percentages"), (PROBABILITIES / 2, "score_kind")]
)
def test_unclear_scores_say_what_to_do(scores, message):
    with pytest.raises(wg.InputError, match=message):
        wg.audit(PETS, scores)


def test_swapped_columns_are_refused_until_their_order_is_stated_or_named():
    swapped = LOGITS[:, ::-1]
    with pytest.raises(wg.InputError, match="swapped"):
        wg.audit(PETS, swapped)
    with pytest.raises(wg.InputError, match="swapped"):
        PROBLEM.repair(logits=swapped)
    assert wg.audit(PETS, swapped, classes=["dog", "cat"]).accuracy == ACCURACY
    assert wg.audit(PETS, pd.DataFrame(swapped, columns=["p_dog", "p_cat"])).accuracy == ACCURACY
    assert wg.audit(PETS, pd.DataFrame({"p_cat": PROBABILITIES[:, 0]})).accuracy == ACCURACY


def test_a_class_that_the_rows_lack_is_reported():
    scores = np.column_stack([LOGITS, np.full(600, -9.0)])
    found = wg.audit(PETS, scores, classes=["cat", "dog", "eel"])
    assert found.accuracy == ACCURACY
    assert "'eel'" in found.notes[0]
    assert PROBLEM.repair(logits=scores).classes == (0, 1, 2)


@pytest.mark.parametrize("classes", [None, ["cat", "dog"]])
def test_a_label_that_the_model_lacks_is_named(classes):
    with pytest.raises(wg.InputError, match="'eel'"):
        wg.audit(["eel", *PETS[1:]], LOGITS, classes=classes)
