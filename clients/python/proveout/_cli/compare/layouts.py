"""Lays a comparison's report out for a terminal or a log, or as GitHub's Markdown for a pull request."""

import re
from collections.abc import Container, Iterator, Mapping

from proveout._cli.compare.report import Report
from proveout._cli.output.cells import cells, clip_middle, next_steps, table, titled_table, wrapped
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import Style
from proveout._cli.output.wording import defused
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _
from proveout_protos.runner_pb2 import FINDING_BETTER, FINDING_WORSE

_ROLES: Mapping[int, str] = {FINDING_BETTER: "passed", FINDING_WORSE: "failed"}
_SHORTEST_ID = 16


# With the limit on rows, this keeps a report well under the 65,536 characters that a comment may have.
_LONGEST_ID = 200


def terminal_lines(report: Report, invocation: Invocation, style: Style, width: int) -> Iterator[str]:
    role = _ROLES.get(report.comparison.finding, "bold")
    yield from (style.paint(role, line) for line in wrapped(report.headline(_quote), width))
    yield from (line for text in (report.estimate(), *report.sampling()) for line in wrapped(text, width))
    if sides := report.sides(_quote):
        yield ""
        yield from _sides(sides, style, width)
    for section in report.sections(_quote):
        yield from ("", style.paint("bold", section.title))
        yield from _evals(section.rows, style, width)
        if section.rest:
            yield style.paint("dim", f"  {section.rest}")
    if notes := list(report.notes(_quote)):
        yield ""
        yield from (line for note in notes for line in wrapped(note, width, "  "))
    if gate := report.gate():
        yield ""
        yield from (
            style.paint("passed" if report.regressed is False else "failed", one)
            for one in wrapped(gate, width)
        )
    if worst := report.worst():
        both = worst.a.locator, worst.b.locator
        steps = [
            (invocation.command("show", worst.b.locator), _("see the evidence of a failure")),
            (invocation.command("show", *both, "--execution"), _("read both sides of that eval")),
        ]
        yield from ("", *next_steps(steps, style, width))


def _quote(text: str) -> str:
    return defused(one_line(text))


def _sides(rows: list[list[str]], style: Style, width: int) -> list[str]:
    """The table of both sides. Where rows do not fit, each side gets a column, and then B-A goes."""
    lines = titled_table(rows, style, right=range(2, len(rows[0])))
    if max(map(cells, lines)) <= width:
        return lines
    legend = [f"{label}: {name}" for label, name, *_figures in rows[1:] if name]
    turned = [list(column) for index, column in enumerate(zip(*rows, strict=True)) if index != 1]
    lines = titled_table(turned, style, right=range(1, len(rows)))
    if max(map(cells, lines)) > width:
        lines = titled_table([row[:-1] for row in turned], style, right=range(1, len(rows) - 1))
    return [*legend, *lines]


def _evals(rows: list[list[str]], style: Style, width: int) -> list[str]:
    """A table of evals. To fit, ids lose their middle, and then the locators go, A's first."""
    for kept in ((1, 2, 3, 4), (1, 2, 4), (1, 2)):
        room = width - 2 - max(map(cells, table([[row[at] for at in kept] for row in rows], indent="  ")))
        if room >= min(_SHORTEST_ID, max(cells(row[0]) for row in rows)):
            break
    rows = [[row[at] for at in (0, *kept)] for row in rows]
    clipped = [[clip_middle(name, max(room, _SHORTEST_ID), style.ellipsis), *rest] for name, *rest in rows]
    return [f"  {line}" for line in titled_table(clipped, style, right=range(1, 3))]


def markdown_lines(report: Report) -> Iterator[str]:
    """The report as Markdown. A user's text goes only in code spans, where it cannot be a link or HTML."""
    yield from (f"### {report.headline(_code)}", "", report.estimate())
    if sampling := list(report.sampling()):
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
    """A code span for a cell, which a bar would end. Renderers disagree on one after a backslash."""
    return _code(text.replace("\\|", "\\x5c|")).replace("|", "\\|")
