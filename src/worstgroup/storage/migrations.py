"""Upgrades of the JSON that earlier releases wrote, so that live records need no old names.

To change a stored record, raise its artifact's version and add a step to `_STEPS`. A step changes
plain data in place. It imports no record, since records go on changing after it is written.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Document: TypeAlias = dict[str, Any]

_AUDITS = ("before", "after", "threshold_shift")
_NO_KNOWN_GROUP = "No judged row has a known group, so the groups are the classes."
_CIRCULAR_VERDICT = (
    "This run was judged on groups that its own method inferred, so its verdict is withdrawn. "
    "Audit it on groups that you name."
)
_LIMIT = re.compile(r"(alert rate|overall figure|\w+) at (?:most|least) (\S+)%")
_THRESHOLD_NOTE = re.compile(
    r"Scores were read as (?P<kind>[a-z ]+), .*; (?P<unit>a probability of )?(?P<value>\S+) or "
    r"more is (?P<positive>.*)\."
)


def upgrade(name: str, document: Document, version: int) -> None:
    """Brings the contents of the file `name` from `version` up to date."""
    for step in _STEPS.get(name, ())[version - 1 :]:
        step(document)


def _run_from_1(run: Document) -> None:
    for audit in _audits(run):
        audit["has_known_groups"] = _NO_KNOWN_GROUP not in audit["notes"]
    if (result := run["result"])["judged_on"] == "inferred groups":
        # The method made the groups that it was judged on, so the verdict showed nothing.
        result |= {"judged_on": "groups", "verdict": "not assessed", "change": None}
        result["warnings"].append(_CIRCULAR_VERDICT)
        run["note_kinds"] = {_CIRCULAR_VERDICT: "circular-verdict"}
        for audit in _audits(run):
            audit["has_known_groups"] = False


def _run_from_2(run: Document) -> None:
    base, result = run["base"], run["result"]
    # The user's threshold stood in a note alone.
    for found in filter(None, map(_THRESHOLD_NOTE.fullmatch, result["notes"])):
        base["threshold"] = {
            "value": float(found["value"]),
            "positive": int(found["positive"] != repr(base["classes"][0])),
            "is_probability": bool(found["unit"]) or found["kind"] == "probabilities",
        }
    # Whether votes overruled the scores was not kept, and with more than two classes they can.
    if (rule := base.get("own_rule")) and rule["source"] == "decision_function":
        rule["is_overruled"] = len(base["classes"]) > 2
    for name in ("heaviest_rows", "suspected", "risk_metrics", "columns"):
        result.setdefault(name, [])
    for name in ("risk", "same_alerts", "without_limit", "attribute_share"):
        result.setdefault(name, None)
    result.setdefault("assumes_unseen_rows", False)
    result["heaviest_rows"] = [{"row": None} | each for each in result["heaviest_rows"]]
    result["suspected"] = [{"rows": None} | each for each in result["suspected"]]
    for audit in _audits(run):
        _audit_from_2(audit)
        if audit.get("gaps") and "rule" not in audit:
            classes, positive = base["classes"], (result["risk"] or {}).get("positive", 1)
            audit["rule"] = {"positive": classes[positive], "negative": classes[1 - positive]}
    if result["change"]:
        _change_from_2(result["change"], _highest_cost(result["after"]))
    _selection_from_2(result["selection"])


def _selection_from_2(selection: Document) -> None:
    goal = selection.setdefault("goal", {})
    if (drop := selection.pop("max_accuracy_drop", None)) is not None:
        goal["max_accuracy_drop"] = drop
    # The limits stood in a sentence: the unmet one, those that were kept, and the nearest.
    if found := _LIMIT.findall(selection.get("unmet") or ""):
        limit, *kept, nearest = ([rate, float(bound) / 100] for rate, bound in found)
        selection["unmet"] = {"limit": limit, "kept": kept, "nearest": nearest}
    scale = _highest_cost(selection)
    marked = map(selection.get, ("chosen", "original", "threshold", "without_limit"))
    for point in filter(None, [*marked, *selection["frontier"], *selection.get("shifted", ())]):
        score = point.pop("worst_group_accuracy")
        point["worst_group_value"] = scale * (1 - score) if scale else score
    if selection.get("shifted"):  # under a limit, the frontier was one model at other thresholds
        selection |= {"curve": selection["frontier"], "frontier": []}


def _highest_cost(audit: Document) -> float | None:
    """Under the goal 'cost', version 2 stored 1 less the mean cost over this as an accuracy."""
    goal = audit["goal"]
    costs = (goal.get(name) or 1.0 for name in ("miss_cost", "false_alarm_cost"))
    return max(costs) if goal.get("metric") == "cost" else None


def _audit_from_2(audit: Document) -> None:
    audit.setdefault("goal", {})
    scale = _highest_cost(audit)

    def add_value(record: Document, prefix: str) -> None:
        value = record[f"{prefix}value"] = record[f"{prefix}accuracy"]
        if scale and value is not None:
            record |= {f"{prefix}value": scale * (1 - value), f"{prefix}accuracy": None}
        if scale and (ends := record.get(f"{prefix}interval")):
            record[f"{prefix}interval"] = [scale * (1 - end) for end in ends[::-1]]

    for prefix in ("worst_group_", "group_balanced_", "train_weighted_"):
        add_value(audit, prefix)
    for group in (*audit["groups"], *audit.get("other_rows", ())):
        group |= {"unseen": False, "set_aside": False, "cost": None} | group
        add_value(group, "")
    for metrics in audit["score_metrics"]:
        metrics |= {"undefined": None, "calibration": []} | metrics
    for gap in audit.get("gaps", ()):
        gap.setdefault("effective_size", gap["size"] or None)


def _change_from_2(change: Document, scale: float | None) -> None:
    of_goal = [change["worst_group"], *change["groups"], *change.get("others", ())]
    recalls = [*change.get("other_classes", ()), *change.get("other_class_groups", ())]
    for each in (change["accuracy"], *of_goal, *recalls):
        each |= {"joint_interval": None, "size": None, "higher_is_better": True} | each
    if scale:
        for each in of_goal:
            each |= {"difference": 0.0 - scale * each["difference"], "higher_is_better": False}
            for name in filter(each.get, ("interval", "joint_interval")):
                each[name] = [-scale * end for end in each[name][::-1]]


def _training_from_1(record: Document) -> None:
    names = ("data", "test_data", "architecture", "layers", "samples", "starting_weights")
    record["digests"] = {name: record.pop(name) for name in names if name in record}
    for epoch in (each for stage in record["stages"].values() for each in stage["epochs"]):
        if "merit" in epoch:
            epoch["val_worst_group_accuracy"] = epoch.pop("merit")
            epoch["val_accuracy"] = epoch.pop("accuracy")
    if record["test"]:
        _audit_from_2(record["test"])


def _labels_from_1(record: Document) -> None:
    own = (each for each in record["answers"] if each["is_given"] and each["by"] is None)
    record["responses"] = [{"row": each["row"], "value": each["value"]} for each in own]
    record |= {"postponed": 0, "key": "", "display": {}, "ids": {}}


def _audits(run: Document) -> Iterator[Document]:
    return filter(None, map(run["result"].get, _AUDITS))


# For each file, the steps from version 1, from version 2, and so on.
_STEPS: dict[str, tuple[Callable[[Document], None], ...]] = {
    "run.json": (_run_from_1, _run_from_2),
    "training.json": (_training_from_1,),
    "labels.json": (_labels_from_1,),
}
