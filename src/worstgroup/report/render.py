"""From a template and its data to a page, in which users' text is only ever text."""

import html
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from worstgroup.report import summary, tables

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(template: str, **data: object) -> str:
    """Fill in a template that extends `base.html`, which needs `summary` among the data."""
    return _environment().get_template(template).render(data)


def framed(page: str) -> str:
    """The page for a notebook: in a frame, so that neither one's styles reach the other."""
    return (
        f'<iframe title="worstgroup report" sandbox srcdoc="{html.escape(page)}" '
        'style="width: 100%; height: 680px; border: 1px solid #d5dae1; resize: vertical">'
        "</iframe>"
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("worstgroup.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_spelled_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": summary.percent,
        "span": summary.span,
        "thousands": "{:,}".format,
        "signed": lambda share: f"{100 * share:+.1f}",
        "score_cells": tables.score_cells,
        "threshold_cells": tables.threshold_cells,
        "worst_first": tables.worst_first,
    }
    environment.globals |= {
        "SCORE_HEADINGS": tables.SCORE_HEADINGS,
        "THRESHOLD_HEADINGS": tables.THRESHOLD_HEADINGS,
    }
    return environment


def _spelled_out(value: object) -> object:
    """A name must not hide characters, nor reverse the figures that follow it."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], value)
