"""A formula as one SQL expression, for SQLite, DuckDB and PostgreSQL.

A value that `predict` refuses becomes NULL, which propagates through the sum to the decision.
"""

import json
import math
import string
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from textwrap import dedent

from worstgroup.core.errors import InputError, listing, require_at_most
from worstgroup.core.types import Floats, Value
from worstgroup.export.formula import FLOOR, LARGEST, TINY, Category, Formula, Number, Score
from worstgroup.export.spellings import depends_on_the_database
from worstgroup.methods.fitting.risk import Risk
from worstgroup.models.scores import ROUNDING, TAIL_SLOPE

_MOST_CLASSES = 500  # SQLite's longest UNION
_LONGEST_SUM = 100  # each + is a level, and SQLite allows 1,000
_BOOLEANS = {True: "(1 = 1)", False: "(1 = 0)"}  # in SQLite, TRUE may name a column
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def expression(formula: Formula, header: Mapping[str, str]) -> str:
    """The class of a row of `t`, after comments that say how to use it.

    With a band or a risk, the formula gives `prediction`, and `needs_review` or `risk` beside it.
    """
    require_at_most(len(formula.classes), _MOST_CLASSES, "classes for SQL", "Export to onnx.")
    _require_distinct_names(formula)
    body = _of_two(formula) if len(formula.classes) == 2 else _of_many(formula)
    notes, more = formula.describe_score(), {}
    if formula.band is not None:
        more["needs_review"] = (
            f"({_top_margin(formula)} < (\n  {_sum(list(_parts(formula.band, 1)))}\n))"
        )
    if formula.risk is not None:
        more["risk"] = _risk(formula, *formula.risk)
    if more:
        notes.append(f"It gives these columns: prediction, {', '.join(more)}.")
        body = ",\n".join(
            f"{text} AS {name}" for name, text in {"prediction": body, **more}.items()
        )
    return _with_usage(body, notes, header)


def _risk(formula: Formula, risk: Risk, base: Formula) -> str:
    """The subquery gives each margin a name, since every piece of its line reads it."""
    pieces = [_number(risk.lowest)]
    for line, name in enumerate(("margins.base", "margins.repaired")):
        for start, end, slope in risk.segments(line):
            low, high = _number(start), _number(end)
            ends = f"WHEN {name} < {low} THEN {low} WHEN {name} > {high} THEN {high}"
            pieces.append(f"{_number(slope)} * (CASE {ends} ELSE {name} END - {low})")
    return (
        f"(SELECT 1 / (1 + EXP(-(\n  {_sum(pieces)}\n)))\n"
        f"FROM (SELECT\n  {_margin(base)} AS base,\n  {_margin(formula)} AS repaired) AS margins)"
    )


def label_columns(formulas: Mapping[str, Formula], header: Mapping[str, str]) -> str:
    """A column of 0 and 1 for each of several labels, under its name."""
    for formula in formulas.values():
        _require_distinct_names(formula)
    columns = (
        f"{_of_two(each)} AS {_column(label).removeprefix('t.')}"
        for label, each in formulas.items()
    )
    notes = [line for each in formulas.values() for line in each.describe_score()]
    return _with_usage(",\n".join(columns), notes, header)


def _with_usage(body: str, notes: Sequence[str], header: Mapping[str, str]) -> str:
    usage = "Exported by worstgroup.", "Use as: SELECT t.your_id, <this file> FROM your_table AS t"
    about = (f"{name}: {json.dumps(text)[1:-1]}" for name, text in header.items())  # one line each
    return "".join(f"-- {note}\n" for note in (*usage, *notes, *about)) + body + "\n"


def _of_two(formula: Formula) -> str:
    """By the second class's margin, which needs no subquery."""
    first, second = _labels(formula.classes)
    cases = f"WHEN {_BOOLEANS[True]} THEN {second} WHEN {_BOOLEANS[False]} THEN {first}"
    return f"CASE (\n  {_margin(formula)}\n) > 0 {cases} END"


def _of_many(formula: Formula) -> str:
    return f"(SELECT CASE WHEN logit IS NOT NULL THEN class END\n{_from_best(formula, 1)})"


def _top_margin(formula: Formula) -> str:
    """The largest logit minus the second largest."""
    if len(formula.classes) == 2:
        return f"ABS(\n  {_margin(formula)}\n)"
    top_margin = "CASE WHEN COUNT(logit) = 2 THEN MAX(logit) - MIN(logit) END"
    return f"(SELECT {top_margin} FROM (SELECT logit\n{_from_best(formula, 2)}) AS best)"


def _margin(formula: Formula) -> str:
    parts, score = list(_parts(formula, 1)), formula.score
    if score is not None:
        margin = " - ".join(_logit(score, name) for name in reversed(score.names))
        if not score.is_probability:
            margin = _unmasked(score, margin)
        elif len(score.names) == 1:
            margin += f" - {_logit(score, score.names[0], of_rest=True)}"
        parts.append(f"{_number(score.scale)} * ({margin})")
    return _sum(parts)


def _from_best(formula: Formula, count: int) -> str:
    """One row per class, and the best `count` of them. A NULL in any comes first."""
    score, rows = formula.score, []
    for k, label in enumerate(_labels(formula.classes)):
        base = "0" if score is None else _logit(score, score.names[k])
        rest = _sum(list(_parts(formula, k)))
        rows.append(f"SELECT {k} AS place, {label} AS class, {base} AS base,\n  {rest} AS rest")
    logit = "rest"
    if score is not None:
        base = "base" if score.is_probability else _unmasked(score, "base - MAX(base) OVER ()")
        logit += f" + {_number(score.scale)} * {base}"
    return dedent("""\
        FROM (SELECT place, class, {logit} AS logit FROM (
        {rows}
        ) AS parts) AS logits
        ORDER BY logit IS NULL DESC, logit DESC, place LIMIT {count}""").format(
        logit=logit, rows="\nUNION ALL\n".join(rows), count=count
    )


def _parts(formula: Formula, k: int) -> Iterator[str]:
    """What class `k` gains on the first class, apart from the score."""
    yield _number(_gain(formula.bias, k))
    for term in formula.terms:
        if isinstance(term, Category):
            yield from _category(term, k)
        else:
            yield from _numeric(term, k)


def _gain(by_class: Floats, k: int) -> float:
    return float(by_class[k] - by_class[0])


def _numeric(term: Number, k: int) -> Iterator[str]:
    weight, missing = (
        _gain(term.weight, k),
        None if term.missing is None else _gain(term.missing, k),
    )
    if not weight and not missing:
        return
    column = _as_number(_column(term.name)) if term.is_boolean else _column(term.name)
    value = _double(column)
    standard = f"({value} - {_number(term.mean)}) / {_number(term.deviation)}"
    if term.limit is not None:
        low, high = _number(-term.limit), _number(term.limit)
        standard = (
            f"CASE WHEN {value} < {_number(term.mean - term.limit * term.deviation)} THEN {low}"
            f" WHEN {value} > {_number(term.mean + term.limit * term.deviation)} THEN {high}"
            f"\n      ELSE {standard} END"
        )
    yield (
        f"CASE WHEN {_within(column, -LARGEST, LARGEST)}"
        f"\n    THEN {_number(weight)} * {standard}"
        f"\n    ELSE {'NULL' if missing is None else _number(missing)} END"
    )


def _category(term: Category, k: int) -> Iterator[str]:
    """Engines agree on LOWER for ASCII alone, so other spellings are first matched as they are."""
    weights = [_gain(row, k) for row in term.weights]
    missing = None if term.missing is None else _gain(term.missing, k)
    if not any(weights) and missing == 0:
        return
    if unsure := list(filter(depends_on_the_database, term.places)):
        raise InputError(
            f"The column {term.name!r} holds times such as {unsure[0]!r}, which each database "
            "prints in its own way. Make it numbers or times with no zone, and repair again, or "
            "export to onnx."
        )
    # Joined to nothing, the text loses any collation that ignores case.
    value, result = f"(CAST({_column(term.name)} AS TEXT) || '')", _other(missing)
    stages = {value: term.places}
    if not term.is_exact:
        places = {text.strip(" "): place for text, place in term.places.items()}
        lower = f"LOWER(REPLACE(TRIM({value}), 'I', 'i'))"  # a Turkish collation's is not i
        stages = {
            lower: {text.translate(_ASCII_LOWER): j for text, j in places.items()},
            f"TRIM({value})": {text: j for text, j in places.items() if not text.isascii()},
        }
    for subject, texts in stages.items():
        cases = [f"WHEN {_text(text)} THEN {_number(weights[j])}" for text, j in texts.items()]
        if cases:
            result = "\n    ".join([f"CASE {subject}", *cases, f"ELSE {result} END"])
    yield result


def _other(missing: float | None) -> str:
    return "NULL" if missing is None else _number(missing) if missing else "0"


def _logit(score: Score, name: str, *, of_rest: bool = False) -> str:
    """`of_rest` takes the probability of the other class. LN never meets 0 or NULL."""
    value = _double(_column(name))
    if not score.is_probability:
        return f"CASE WHEN {_column(name)} <= {_double(_number(LARGEST))} THEN {value} END"
    value, floor = f"1 - {value}" if of_rest else value, _number(FLOOR)
    return (
        f"CASE WHEN {_within(_column(name), -ROUNDING, 1 + ROUNDING)} THEN CASE"
        f"\n    WHEN {value} >= {_number(math.exp(FLOOR))} THEN LN({value})"
        f"\n    WHEN {value} > 0 THEN {floor} + {_number(TAIL_SLOPE)} * (LN({value}) - {floor})"
        f"\n    ELSE {_number(FLOOR + TAIL_SLOPE * (math.log(TINY) - FLOOR))} END END"
    )


def _unmasked(score: Score, margin: str) -> str:
    """NaN passes none of these tests, though PostgreSQL and DuckDB hold it above any number."""
    return (
        f"CASE WHEN ABS({margin}) < {_number(score.reach)} THEN {margin}"
        f"\n    WHEN {margin} < 0 THEN {_number(-score.far)}"
        f"\n    WHEN -({margin}) < 0 THEN {_number(score.far)} END"
    )


def _within(value: str, low: float, high: float) -> str:
    """Casting the bounds, not the column, keeps SQLite from reading '' or a word as 0."""
    return f"{value} BETWEEN {_double(_number(low))} AND {_double(_number(high))}"


def _as_number(boolean: str) -> str:
    """Text is all that every engine can cast both a boolean and a number to."""
    cases = (f"WHEN '{t}' THEN {k}" for k in (0, 1) for t in (str(bool(k)).lower(), k, f"{k}.0"))
    return f"(CASE LOWER(CAST({boolean} AS TEXT)) {' '.join(cases)} END)"


def _sum(parts: Sequence[str]) -> str:
    if len(parts) <= _LONGEST_SUM:
        return "\n  + ".join(parts)
    starts = range(0, len(parts), _LONGEST_SUM)
    return _sum([f"({_sum(parts[start : start + _LONGEST_SUM])})" for start in starts])


def _labels(classes: Sequence[Value]) -> list[str]:
    if any(isinstance(value, str) for value in classes):
        return [_text(str(value)) for value in classes]
    if all(isinstance(value, bool) for value in classes):
        return [_BOOLEANS[bool(value)] for value in classes]
    return [_number(value) if isinstance(value, float) else str(int(value)) for value in classes]


def _column(name: str) -> str:
    """Without its table, SQLite would take the name of a missing column for a string."""
    if not name or "\0" in name:
        raise InputError(f"SQL cannot name the column {name!r}. Rename it, and repair again.")
    return 't."' + name.replace('"', '""') + '"'


def _text(text: str) -> str:
    """A NUL would end the statement. The way around that is SQLite's; others refuse it.

    No backslash stands before a quote, so the text ends in the same place where it is an escape.
    """
    quoted = text.replace("'", "''").replace("\\", "' || SUBSTR('\\ ', 1, 1) || '")
    return "'" + quoted.replace("\0", "' || char(0) || '") + "'"


def _number(value: float) -> str:
    """Without an exponent, DuckDB would read a decimal of fixed width."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def _double(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def _require_distinct_names(formula: Formula) -> None:
    names = formula.columns
    counts = Counter(name.translate(_ASCII_LOWER) for name in names)
    if alike := [name for name in names if counts[name.translate(_ASCII_LOWER)] > 1]:
        raise InputError(
            f"The columns {listing(alike)} differ only in case, which SQLite and DuckDB ignore. "
            "Rename them and repair again, or export to onnx."
        )
