"""A comparison as lines for a terminal or a log."""

from collections.abc import Iterator, Mapping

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
    """Where a row for each side does not fit, each side gets a column, and then the differences go."""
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
    """To fit, ids lose their middle, and then the locators go, A's first."""
    for kept in ((1, 2, 3, 4), (1, 2, 4), (1, 2)):
        room = width - 2 - max(map(cells, table([[row[at] for at in kept] for row in rows], indent="  ")))
        if room >= min(_SHORTEST_ID, max(cells(row[0]) for row in rows)):
            break
    rows = [[row[at] for at in (0, *kept)] for row in rows]
    clipped = [[clip_middle(name, max(room, _SHORTEST_ID), style.ellipsis), *rest] for name, *rest in rows]
    return [f"  {line}" for line in titled_table(clipped, style, right=range(1, 3))]
