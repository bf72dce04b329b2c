"""The latest results of many evals: a row for each, with experiments side by side where they fit."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from proveout._cli.output.cells import cells, natural, table
from proveout._cli.output.summary import summary_table
from proveout._cli.show.page import Page, Step
from proveout._cli.show.request import Request
from proveout._cli.show.results import Results
from proveout._cli.show.rows import cause, evidence_step, is_failure, urgency
from proveout._cli.show.words import verdict_of, word
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext
from proveout_protos.model_pb2 import VERDICT_FAILED, VERDICT_PASSED, VERDICT_SKIPPED, Attempt

_MOST_ROWS = 25
_MOST_ROWS_AN_EVAL = 4
_MOST_FLAKY = 200
_SHORTEST_ID = 20


@dataclass(slots=True)
class _Standing:
    """How one experiment did on one eval."""

    worst: Attempt
    passed: int = 0
    total: int = 0

    @property
    def rate(self) -> float:
        return self.passed / (self.total or 1)

    @property
    def is_flaky(self) -> bool:
        return 0 < self.passed < self.total


# By experiment.
_Row = dict[str, _Standing]


def evals_page(page: Page, attempts: Iterable[Attempt], request: Request, results: Results) -> None:
    evals = _standings(attempts)
    names = sorted({name for row in evals.values() for name in row}, key=request.place_of)
    summaries = sorted(results.summaries, key=lambda summary: request.place_of(summary.id))
    page.add(*summary_table(summaries, page.width, page.style))

    def rank(name: str) -> tuple[float, int, float, str]:
        row = evals[name].values()
        spread = _spread(evals[name]) if request.is_side_by_side else 0
        return (
            -spread,
            min(urgency(each.worst) for each in row),
            sum(e.rate for e in row) / len(row),
            natural(name),
        )

    shown = heapq.nsmallest(_MOST_ROWS, evals, key=rank)
    rows = [evals[name] for name in shown]
    page.gap()
    if request.is_side_by_side:
        differing = sum(_spread(row) > 0 for row in evals.values())
        text = ngettext(
            "The experiments differ on {count} of {total} eval.",
            "The experiments differ on {count} of {total} evals.",
            len(evals),
        )
        page.say(text.format(count=f"{differing:,}", total=f"{len(evals):,}"))
    if len(names) > 1 and (grid := _grid(page, rows, names, True) or _grid(page, rows, names, False)):
        page.add(*grid)
    else:
        lines_so_far = itertools.accumulate(min(len(row), _MOST_ROWS_AN_EVAL) for row in rows)
        shown = shown[: sum(lines <= _MOST_ROWS for lines in lines_so_far)]
        page.add(*_by_row(page, rows[: len(shown)], len(names) > 1))
    hidden = [evals[name] for name in evals.keys() - set(shown)]
    if failing := sum(any(is_failure(each.worst) for each in row.values()) for row in hidden):
        text = _("{count} more, of which {failing} failed or errored")
        page.left_out(text.format(count=f"{len(hidden):,}", failing=f"{failing:,}"))
    elif hidden:
        page.left_out(_("{count} more, with no failure").format(count=f"{len(hidden):,}"))
    _add_flaky(page, evals, shown)
    page.next(_steps(rows[0], names, request, has_more=bool(hidden)))


def _standings(attempts: Iterable[Attempt]) -> dict[str, _Row]:
    evals: defaultdict[str, _Row] = defaultdict(dict)
    for attempt in attempts:
        standing = evals[attempt.eval].setdefault(attempt.experiment, _Standing(attempt))
        standing.total += attempt.verdict != VERDICT_SKIPPED
        standing.passed += attempt.verdict == VERDICT_PASSED
        standing.worst = min(standing.worst, attempt, key=urgency)
    return evals


def _spread(row: _Row) -> float:
    rates = [standing.rate for standing in row.values() if standing.total]
    return max(rates, default=0) - min(rates, default=0)


def _cell(page: Page, standing: _Standing) -> str:
    mark = page.mark(verdict_of(standing.worst))
    if standing.is_flaky and standing.worst.verdict == VERDICT_FAILED:
        mark = _flaky_mark(page)
    return f"{mark} {f'{standing.passed}/{standing.total}' if standing.total else word('skipped')}"


def _flaky_mark(page: Page) -> str:
    return page.style.paint("warning", "~")


def _grid(page: Page, rows: Sequence[_Row], names: Sequence[str], has_locators: bool) -> list[str]:
    """Nothing if the experiments do not fit beside each other."""

    def cell(standing: _Standing) -> str:
        return _cell(page, standing) + (f" {page.dim(standing.worst.locator)}" if has_locators else "")

    columns = [[page.dim(page.name(name, 24 if has_locators else 12)) for name in names]]
    columns += [[cell(row[name]) if name in row else "" for name in names] for row in rows]
    room = page.width - max(map(cells, table(columns))) - 2
    ids = [one_line(next(iter(row.values())).worst.eval) for row in rows]
    if room < min(_SHORTEST_ID, max(map(cells, ids))):
        return []
    firsts = [page.dim(_("eval")), *(page.name(each, room) for each in ids)]
    lines = [[first, *rest] for first, rest in zip(firsts, columns, strict=True)]
    if room - max(map(cells, firsts)) < _SHORTEST_ID:
        return table(lines)
    causes = ["", *(cause(page, _worst(row)) for row in rows)]
    return table([[*line, why] for line, why in zip(lines, causes, strict=True)])


def _by_row(page: Page, rows: Sequence[_Row], has_several: bool) -> list[str]:
    titles = (_("passed"), _("locator"), _("experiment") * has_several, _("eval"), "")
    lines = [[page.dim(title) for title in titles]]
    for row in rows:
        for standing in sorted(row.values(), key=lambda each: urgency(each.worst))[:_MOST_ROWS_AN_EVAL]:
            worst = standing.worst
            experiment = page.name(worst.experiment, page.width // 5) if has_several else ""
            name = page.name(worst.eval, page.width // 3)
            lines.append([_cell(page, standing), worst.locator, experiment, name, cause(page, worst)])
    return table(lines)


def _add_flaky(page: Page, evals: dict[str, _Row], shown: Sequence[str]) -> None:
    """Explains the mark, and names the flaky evals that have no row."""
    if flaky := {name for name, row in evals.items() if any(each.is_flaky for each in row.values())}:
        page.gap()
        page.add(f"{_flaky_mark(page)} {page.dim(_('marks a flaky eval'))}")
        hidden = heapq.nsmallest(_MOST_FLAKY, flaky.difference(shown), key=natural)
        page.field(_("also"), ", ".join(hidden), indent=2, most=2)


def _worst(row: _Row) -> Attempt:
    return min(row.values(), key=lambda each: (urgency(each.worst), each.rate)).worst


def _steps(first: _Row, names: Sequence[str], request: Request, *, has_more: bool) -> list[Step]:
    worst = _worst(first)
    steps = [evidence_step(worst), (["show", worst.locator, "--history"], _("see how that eval did before"))]
    if len(names) == 2 or request.is_side_by_side:
        steps.append((["compare", names[0], names[-1]], _("see whether the difference is more than chance")))
    if has_more:
        steps.append((["show", *request.scope_words(), "--json"], _("list every attempt")))
    return steps
