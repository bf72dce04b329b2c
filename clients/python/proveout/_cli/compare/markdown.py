"""A comparison as GitHub's Markdown, for a pull request.

A user's text goes only in code spans: there it is no link, image, HTML, mention or emoji.
"""

import re
from collections.abc import Container, Iterator

from proveout._cli.compare.report import Report
from proveout_common.text.display import one_line

# With the limit on rows, this keeps a report well under the 65,536 characters that a comment may have.
_LONGEST_ID = 200


def markdown_lines(report: Report) -> Iterator[str]:
    yield from (f"### {report.headline(_code)}", "", report.estimate())
    if sampling := report.sampling():
        yield from ("", *sampling)
    if gate := report.gate():
        yield from ("", f"**{gate}**")
    if sides := report.sides(_code_in_cell):
        yield from ("", *_table(sides, right=range(2, len(sides[0]))))
    for section in report.sections(_code_in_cell):
        yield from ("", f"#### {section.title}", "", *_table(section.rows, right=(1, 2)))
        if section.rest:
            yield from ("", section.rest)
    if notes := list(report.notes(_code)):
        yield from ("", *(f"- {note}" for note in notes))


def _table(rows: list[list[str]], right: Container[int]) -> Iterator[str]:
    rule = ["--:" if index in right else "---" for index in range(len(rows[0]))]
    return (f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))


def _code(text: str) -> str:
    text = one_line(text, _LONGEST_ID)
    if "`" not in text:
        return f"`{text or ' '}`"
    fence = "`" * (max(map(len, re.findall("`+", text))) + 1)
    return f"{fence} {text} {fence}"


def _code_in_cell(text: str) -> str:
    """A bar ends a cell even in code. Renderers disagree on one that follows a backslash, so none does."""
    return _code(text.replace("\\|", "\\x5c|")).replace("|", "\\|")
