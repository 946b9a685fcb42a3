"""`monitor`: whether any group has got worse since the release."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal, as_goal, require_no_review
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.options import check_option, with_flag
from worstgroup.core.types import ArrayLike, AttributesLike, FilePath, Frame, Value
from worstgroup.inputs.attributes import Bins
from worstgroup.inputs.periods import Every
from worstgroup.inputs.table import Source
from worstgroup.jobs.monitor.reading import read_log
from worstgroup.jobs.monitor.served import as_run, defaults_of
from worstgroup.jobs.monitor.watch import Watch
from worstgroup.models.scores import ScoreKind
from worstgroup.results.monitor import MonitorResult
from worstgroup.results.repair import RepairResult

_Tolerance = Annotated[float, Meta(ge=0, lt=1, description="a share below 1 (0.03 is 3 points)")]


def monitor(
    data: Source,
    labels: ArrayLike | None = None,
    *,
    period: ArrayLike,
    baseline: Any = None,
    every: Every | None = None,
    run: RepairResult | FilePath | None = None,
    scores: ArrayLike | None = None,
    predictions: ArrayLike | None = None,
    against: ArrayLike | None = None,
    against_threshold: float | None = None,
    attributes: AttributesLike | None = None,
    goal: Goal | str | None = None,
    tolerance: float = 0.03,
    drawn: ArrayLike | Frame | FilePath | None = None,
    ids: ArrayLike | None = None,
    ignore: Sequence[str] | None = None,
    grouping: GroupingKind | None = None,
    by_class: bool | None = None,
    bins: Bins | None = None,
    min_group_size: int = 1,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
    threshold: float | None = None,
    positive: Value | None = None,
    sample_weight: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
) -> MonitorResult:
    """Watch each group in a log of predictions, and raise an alarm if one has got worse.

    It keeps no state: to update it, call it again on the longer log, with any late outcomes filled
    in. While nothing changes, the probability that it ever raises an alarm is under 5%.

    Parameters
    ----------
    data : frame, path or stream
        The log. As in `audit`, the other arguments name its columns, or give their values.
    labels : str, optional
        The outcomes. A missing one is pending. With none, selection rates and inputs are watched.
    period : str
        Each row's period: a date, a number, or text such as '2026-03'.
    baseline : optional
        The last period of the baseline. Without it, the baseline is the test rows of `run`.
    every : {'day', 'week', 'month', 'quarter', 'year'}, optional
        How dates are grouped. By default, as `baseline` is written, or else by month.
    run : RepairResult or path, optional
        The repair that is served. It is run on the log, unless `predictions` has its decisions, and
        `scores` are then its base model's. Its goal and its groups are the default ones.
    scores, predictions : str, optional
        The model's output, as in `audit`.
    against, against_threshold : optional
        Another model's output on the same rows, which this one should still beat.
    attributes, goal, grouping, by_class, bins, min_group_size
        The groups and their figure, as in `audit`. Quantile bins come from the baseline.
    tolerance : float, default 0.03
        A smaller change raises no alarm, however many rows show it. For a share within 10 points
        of 0 or 1, the tolerance shrinks in proportion.
    drawn : str, frame or path, optional
        The rows that were drawn at random to be labelled first: the table of `rows_to_label`, or a
        column with the probability that each was drawn with, which is missing in the other rows.
    ids : str, optional
        A column that tells the rows apart, by which `rows_to_label` and `drawn` name them.
    ignore : list of str, optional
        Columns that are not to be checked for a changed unit, missing values or new categories.
    classes, score_kind, threshold, positive, sample_weight, subjects
        As in `audit`. A subject may recur in many periods.

    Returns
    -------
    MonitorResult
        The alarms, and each group's figure in each period.

    Examples
    --------
    >>> import numpy as np
    >>> month = np.repeat(np.arange(1, 9), 500)
    >>> y = np.random.default_rng(0).integers(2, size=4000)
    >>> is_wrong = np.arange(4000) % np.where(month > 6, 3, 10) == 0
    >>> log = {"month": month, "y": y, "said": np.where(is_wrong, 1 - y, y)}
    >>> watch = monitor(log, "y", predictions="said", period="month", baseline=3)
    >>> watch.alarms[0].period, str(watch.gate().outcome)
    (7, 'fail')
    """
    arguments = dict(locals())
    tolerance = check_option(with_flag("tolerance"), tolerance, _Tolerance)
    if baseline is None and run is None:
        raise InputError(
            "Say what to compare with: the last period of the baseline, with baseline= "
            "(--baseline), or the repair that is served, with run= (--run)."
        )
    repair = None if run is None else as_run(run, labels)
    defaults = {"grouping": "crossed", "by_class": True} | defaults_of(repair, arguments)
    arguments |= {name: value for name, value in defaults.items() if arguments[name] is None}
    aim = require_no_review(as_goal(arguments["goal"]), "A monitor")
    groups = Grouping(arguments["grouping"], arguments["by_class"], min_group_size)
    reading = read_log(arguments, repair, groups, aim)
    return Watch(reading, repair, tolerance).result()
