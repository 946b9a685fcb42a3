"""The self-contained pages, in which users' text is only ever text."""

import html
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from worstgroup.evaluation.formatting import percent, span
from worstgroup.report import figures, tables
from worstgroup.report.glossary import terms_in
from worstgroup.report.text import printable

_TERMS = "<!-- terms -->"


def render(template: str, **data: object) -> str:
    """Fill in a template. One that extends `base.html` needs `summary` among the data."""
    page, is_report, end = _environment().get_template(template).render(data).partition(_TERMS)
    terms = terms_in(page) if is_report else []
    return page + _environment().get_template("terms.html").render(terms=terms) * bool(terms) + end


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
    environment.filters |= {"percent": percent, "span": span, "thousands": "{:,}".format}
    environment.filters["with_code"] = _with_code
    environment.globals |= {"tables": tables, "figures": figures}
    return environment


def _spelled_out(value: object) -> object:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text else value


def _with_code(text: str) -> Markup:
    """Backticks mark the names of commands and arguments."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(printable(text))))
