"""From a template and its data to a page, in which users' text is only ever text."""

import html
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from worstgroup.report import summary, tables
from worstgroup.report.text import printable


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
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text else value
