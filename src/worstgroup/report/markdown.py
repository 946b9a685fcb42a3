"""A short summary in GitHub's Markdown, in which users' text is only ever text."""

import re
from collections.abc import Sequence

from worstgroup.evaluation.gate import Gate
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Table
from worstgroup.report.text import printable
from worstgroup.storage.files import signed

# GitHub finds mentions, references, commits, links, emoji and maths after it has removed any
# backslashes, so only a code span stops them.
_ACTIVE = re.compile(r"(?i)[@#$]|://|www\.|gh-\d|:[\w+-]+:|\b(?!\d+\b)[0-9a-f]{7,40}\b")
_MARKUP = re.compile(r"[\\`|*\[\]<>&~]|(?<![^\W_])_|_(?![^\W_])")
_WORD = re.compile(r"[^\s\\`|]+|\S")  # those three signs could end a code span or its cell


def escaped(text: object) -> str:
    """For the middle of a line: at its start, a digit or a dash could open a list."""

    def word(found: re.Match[str]) -> str:
        return f"`{found[0]}`" if _ACTIVE.search(found[0]) else _MARKUP.sub(r"\\\g<0>", found[0])

    return _WORD.sub(word, printable(text)).strip()


def markdown_table(headings: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)


def markdown_summary(summary: Summary, tables: Sequence[Table], gate: Gate | None = None) -> str:
    """Any gate, the verdict and the warnings come first. Only the main table is given."""
    blocks = [] if gate is None else [f"### Gate: {gate.outcome}", _item("Why", gate.reason)]
    said = [*(("Warning", each) for each in summary.warnings), *summary.answers.items()]
    blocks += [f"### {escaped(summary.headline)}", "\n".join(_item(*each) for each in said)]
    for table in tables[:1]:
        blocks.append(markdown_table(table.headings, table.rows[: table.printed]))
        if (more := len(table.rows) - table.printed) > 0:
            blocks.append(f"The report has {more:,} more of these lines.")
    blocks.append("\n".join(_item("Note", note) for note in summary.notes))
    return signed("".join(f"{block}\n\n" for block in blocks if block))


def _item(question: str, answer: str) -> str:
    return f"- **{escaped(f'{question}:')}** {escaped(answer)}"
