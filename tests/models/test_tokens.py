"""Top tokens with their log-probabilities, in the forms that APIs give."""

import json
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from judges import write_lines

import worstgroup as wg
from worstgroup.models.scores import unanswered
from worstgroup.models.tokens import token_scores

TOPS = [
    {" Yes": 0.5, "yes": 0.2, "No": 0.25},
    {"▁no": 0.9, "Maybe": 0.02},
    {"I": 0.6, "Yes": 0.3},
    None,
    {"Yes": 0.7},
]
LOGS = [top and {token: float(np.log(p)) for token, p in top.items()} for top in TOPS]


def records(top):
    return [{"token": token, "logprob": logprob} for token, logprob in top.items()]


def positions(top):
    later = {"token": "no", "logprob": 0.0, "top_logprobs": []}
    return [{**records(top)[0], "top_logprobs": records(top)}, later]


def models(top):
    return [SimpleNamespace(model_dump=each.copy) for each in records(top)]


@pytest.mark.parametrize("form", [dict, records, positions, models, json.dumps, lambda top: [top]])
def test_spellings_add_up_and_an_unlisted_class_is_below_what_it_could_be(form):
    scores = token_scores([top and form(top) for top in LOGS], ("no", "yes"))
    assert unanswered(scores).tolist() == [False, False, True, True, False]
    np.testing.assert_allclose(np.exp(scores[[0, 1, 4]]), [[0.25, 0.7], [0.9, 0.01], [0.15, 0.7]])


@pytest.mark.parametrize("form", [dict, records])
def test_an_audit_reads_them_from_a_list_a_frame_or_a_file(form, tmp_path):
    labels, cells = ["yes", "no", "yes", "no", "no"], [top and form(top) for top in LOGS]
    rows = [{"y": y, "out": {"top": cell}} for y, cell in zip(labels, cells, strict=True)]
    texts = pl.DataFrame({"y": labels, "top": [cell and json.dumps(cell) for cell in cells]})
    texts.write_csv(tmp_path / "log.csv")
    for audit in (
        wg.audit(labels, scores=cells),
        wg.audit(labels, labels, against=cells).against,
        wg.audit(write_lines(tmp_path / "log.jsonl", rows), "y", scores="out.top"),
        wg.audit(pl.DataFrame(rows, infer_schema_length=None), "y", scores="out.top"),
        wg.audit(tmp_path / "log.csv", "y", scores="top"),
    ):
        assert (audit.accuracy, audit.invalid_answers) == (0.4, 2)


def test_a_class_that_no_token_spells_is_refused():
    with pytest.raises(wg.InputError, match="'yesterday'"):
        wg.audit(["no", "yesterday"] * 2, scores=LOGS[:4])
