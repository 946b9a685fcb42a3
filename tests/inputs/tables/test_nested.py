"""Nested records, and the logs of evaluation tools in the shapes that those write."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from judges import judged, write_lines

import worstgroup as wg
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles

_, LABELS, ANSWERS, GROUPS = judged(120)
ROWS = list(enumerate(zip(LABELS.tolist(), ANSWERS, GROUPS.tolist(), strict=True)))
FLAT = wg.audit(LABELS, ANSWERS, GROUPS)
RECORDS = [
    {
        "gold": label,
        "response": None if answer is None else {"choices": [{"text": answer}]},
        "raw": json.dumps({"verdict": answer}) if answer in ("yes", "no") else answer,
        "meta": {"group": group, "a.b": {"c": group}},
    }
    for _, (label, answer, group) in ROWS
]


def figures(audit):
    return [(group.size, group.correct, group.no_answer_rate) for group in audit.groups]


@pytest.mark.parametrize("form", ["jsonl", "json", "wrapped", "parquet", "polars", "pandas"])
def test_a_path_reads_the_same_from_any_source(form, tmp_path):
    source = tmp_path / f"log.{'json' if form == 'wrapped' else form}"
    if form == "jsonl":
        write_lines(source, RECORDS)
    elif form in ("json", "wrapped"):
        document = RECORDS if form == "json" else {"version": 1, "rows": RECORDS}
        source.write_text(json.dumps(document, indent=1))
    elif form == "parquet":
        pl.DataFrame(RECORDS).write_parquet(source)
    else:
        source = (pl if form == "polars" else pd).DataFrame(RECORDS)
    paths = {"response.choices.0.text": "meta.group", "raw.verdict": "meta.a.b.c"}
    for answer, group in paths.items():
        assert figures(wg.audit(source, "gold", answer, group)) == figures(FLAT)


def test_a_path_that_leads_nowhere_is_no_column_of_refusals(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", RECORDS)
    for path in ("response.choices.0.txt", "response.choices.1.text", "raw.answer"):
        with pytest.raises(wg.InputError, match=path):
            wg.audit(log, "gold", path)


def test_an_objects_name_stands_for_its_fields(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", RECORDS)
    assert list(wg.audit(log, "gold", "raw.verdict", "meta").groups[0].attributes) == [
        "meta.group",
        "meta.a.b.c",
    ]
    ignore = ["meta.a.b", "response", "raw"]
    result = wg.repair(log, "gold", predictions="raw.verdict", ignore=ignore, method="threshold")
    assert result.columns == ("meta.group",)


def test_two_fields_with_one_path_are_refused(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [{"a.b": 1, "a": {"b": 0}}] * 2)
    with pytest.raises(wg.InputError, match="two fields"):
        wg.audit(log, "a.b", "a.b")


def inspect_log(path, repeats):
    samples = [
        {
            "id": number,
            "epoch": epoch + 1,
            "input": f"Is message {number} abusive?",
            "target": label,
            "messages": [{"role": "user", "content": [{"type": "text", "text": "..."}]}],
            "output": {"choices": [{"message": {"content": answer}}], "completion": answer or ""},
            "scores": {"match": {"value": "C" if answer == label else "I"}},
            "metadata": {"group": group},
            "total_time": 0.37 * epoch + number,
            "attachments": {f"{number}-{epoch}": "..."},
        }
        for epoch in range(repeats)
        for number, (label, answer, group) in ROWS
    ]
    log = {"version": 2, "eval": {"task": "abuse"}, "samples": samples, "reductions": [{"a": 1}]}
    (path := path / "inspect.json").write_text(json.dumps(log, indent=2))
    return path, "target", "output.completion", "metadata.group"


def promptfoo_log(path, repeats, prompts=1):
    results = [
        {
            "id": f"{number}-{repeat}-{prompt}",
            "testIdx": number * repeats + repeat,
            "promptIdx": prompt,
            "vars": {"text": f"Message {number}", "gold": label, "__repeatIndex": repeat},
            "testCase": {"metadata": {"group": group}},
            "success": answer == label,
            "latencyMs": 7 * repeat + number,
            **({"error": "Blocked"} if answer is None else {"response": {"output": answer}}),
        }
        for number, (label, answer, group) in ROWS
        for repeat in range(repeats)
        for prompt in range(prompts)
    ]
    log = {"evalId": "e", "results": {"prompts": [{"raw": "{{text}}"}], "results": results}}
    (path := path / "promptfoo.json").write_text(json.dumps(log))
    return path, "vars.gold", "response.output", "testCase.metadata.group"


def lm_eval_log(path, repeats):
    samples = [
        {
            "doc_id": number,
            "doc": {"text": f"Message {number}", "group": group},
            "target": label,
            "resps": [[answer or ""]],
            "filtered_resps": [answer or "[invalid]"],
            "filter": "none",
            "doc_hash": f"{number:064x}",
            "exact_match": float(answer == label),
        }
        for number, (label, answer, group) in ROWS * repeats
    ]
    return write_lines(path / "samples.jsonl", samples), "target", "filtered_resps.0", "doc.group"


@pytest.mark.parametrize("write", [inspect_log, promptfoo_log, lm_eval_log])
def test_repeats_of_an_item_add_no_evidence_and_grades_are_no_features(write, tmp_path):
    log, label, answer, group = write(tmp_path, 3)
    audit = wg.audit(log, label, answer, group)
    assert figures(audit) == [(3 * n, 3 * right, rate) for n, right, rate in figures(FLAT)]
    assert audit.accuracy_interval == pytest.approx(FLAT.accuracy_interval, abs=0.01)

    result = wg.repair(log, label, predictions=answer, method="threshold")
    assert result.columns == (group,)
    items = np.repeat(range(120), 3) if write is promptfoo_log else np.tile(range(120), 3)
    assert not {*items[result.rows["audit"]]} & {*items[result.rows["fitting"]]}


@pytest.mark.parametrize("key", ["id", "text"])
def test_repeats_in_any_other_log_stay_together(key, tmp_path):
    records = [
        {"gold": label, "answer": answer, "run": {"repeat": repeat}, "item": {key: f"No. {number}"}}
        for repeat in range(3)
        for number, (label, answer, _) in ROWS
    ]
    log = write_lines(tmp_path / "log.jsonl", records)
    result = wg.repair(log, "gold", predictions="answer", method="threshold")
    assert not {*result.rows["audit"] % 120} & {*result.rows["fitting"] % 120}
    assert result.columns == ()
    interval = wg.audit(log, "gold", "answer").accuracy_interval
    assert interval == pytest.approx(FLAT.accuracy_interval, abs=0.01)


def test_the_answers_of_two_prompts_are_not_pooled_unasked(tmp_path):
    log, label, answer, _ = promptfoo_log(tmp_path, 1, prompts=2)
    with pytest.raises(wg.InputError, match="promptIdx"):
        wg.audit(log, label, answer)
    assert len(wg.audit(log, label, answer, "promptIdx").groups) == 4


def test_the_likelihoods_of_a_multiple_choice_are_scores(tmp_path):
    logs = -np.random.default_rng(0).random((120, 2)) - (LABELS[:, None] != ["no", "yes"])
    records = [
        {"target": str(int(label == "yes")), "filtered_resps": [[str(v), "False"] for v in row]}
        for label, row in zip(LABELS, logs, strict=True)
    ]
    names = ["filtered_resps.0.0", "filtered_resps.1.0"]
    assert (
        wg.audit(write_lines(tmp_path / "log.jsonl", records), "target", scores=names).accuracy == 1
    )


class Dataset:
    """What is read of a Hugging Face dataset, whose classes are not in sorted order."""

    features = property(lambda _: {"label": SimpleNamespace(names=["yes", "no"], int2str=None)})
    remove_columns = None

    def to_polars(self):
        codes = np.append(LABELS == "no", -1)
        meta = [{"group": group} for group in [*GROUPS, "plain"]]
        scores = np.eye(2)[codes] * 0.8 + 0.1
        return pl.DataFrame({"label": codes, "answer": [*ANSWERS, None], "meta": meta, "p": scores})


def test_class_labels_are_names_beside_answers_and_keep_their_order_beside_scores():
    assert figures(wg.audit(Dataset(), "label", "answer", "meta.group")) == figures(FLAT)
    scored = wg.audit(Dataset(), "label", scores="p")
    assert (scored.size, scored.accuracy) == (120, 1)


def test_the_column_that_a_path_leads_into_is_no_feature(tmp_path):
    rng = np.random.default_rng(0)
    lines = [
        {"gold": gold, "choices": [{"text": answer}], "age": age, "age.group": str(age > 0)}
        for gold, answer, age in rng.integers(2, size=(200, 3)).tolist()
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    given = {"predictions": "choices.0.text", "attributes": "age.group"}
    assert read(tmp_path / "log.jsonl", Roles("gold", **given)).free_columns == ["age"]
