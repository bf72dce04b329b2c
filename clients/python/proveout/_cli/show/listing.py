"""The pages that list attempts: by eval, one by one, or under their runs."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from proveout._cli.output.cells import cells, flow, natural, table
from proveout._cli.output.summary import summary_table
from proveout._cli.output.wording import check_name
from proveout._cli.show.page import Page, Step, attempts_counted, moment, tally, verdict_of, word
from proveout._cli.show.request import Request
from proveout._cli.show.results import Results
from proveout._json.values import known
from proveout_common.text.display import money, one_line, seconds
from proveout_common.text.i18n import _, ngettext
from proveout_common.text.templates import translated_message
from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
)
from proveout_protos.runner_pb2 import RunRecord

_MOST_ROWS = 25
_MOST_ROWS_AN_EVAL = 4
_MOST_FLAKY = 200
_SHORTEST_ID = 20

MOST_ATTEMPTS = 40
_MOST_RUNS = 12
_MOST_IN_HISTORY = 36
_URGENCY = {VERDICT_ERRORED: 0, VERDICT_FAILED: 1, VERDICT_SKIPPED: 2, VERDICT_PASSED: 3}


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
    """The latest results of many evals: a row each, with experiments side by side where they fit."""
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
    """How far the experiments' pass rates on one eval lie apart."""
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
    """A table with a column for each experiment. Empty if they do not fit beside each other."""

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
    steps = [_evidence_step(worst), (["show", worst.locator, "--history"], _("see how that eval did before"))]
    if len(names) == 2 or request.is_side_by_side:
        steps.append((["compare", names[0], names[-1]], _("see whether the difference is more than chance")))
    if has_more:
        steps.append((["show", *request.scope_words(), "--json"], _("list every attempt")))
    return steps


def attempts_page(page: Page, attempts: Iterable[Attempt], request: Request, results: Results) -> None:
    """The latest attempts of one eval or of a few, failures first."""
    verdicts: Counter[str | None] = Counter()

    def tallied() -> Iterator[Attempt]:
        for attempt in attempts:
            verdicts[verdict_of(attempt)] += 1
            yield attempt

    shown = heapq.nsmallest(MOST_ATTEMPTS, tallied(), key=_failures_first)
    for summary in results.summaries:
        # For one eval, the rows say all that there is to say of its repeats.
        if summary.evals == 1:
            summary.ClearField("pass_at")
            summary.ClearField("pass_all")
    page.add(*summary_table(results.summaries, page.width, page.style))
    page.heading(attempts_counted(verdicts.total()), tally(verdicts))
    page.add(*_shared_names(page, shown), *_attempt_rows(page, shown))
    page.more(verdicts.total() - len(shown))

    scope = ["show", *request.scope_words()]
    steps = [_evidence_step(shown[0]), ([*scope, "--history"], _("see earlier attempts too"))]
    if verdicts.total() > len(shown):
        steps.append(([*scope, "--json"], _("list every attempt")))
    page.next(steps)


@dataclass
class _Made:
    """What one run added to the store."""

    started_at: float = float("inf")
    verdicts: Counter[str | None] = field(default_factory=Counter)
    attempts: list[Attempt] = field(default_factory=list)

    def add(self, attempt: Attempt) -> None:
        self.started_at = min(self.started_at, attempt.started_at)
        self.verdicts[verdict_of(attempt)] += 1
        self.attempts.append(attempt)
        if len(self.attempts) > 8 * _MOST_IN_HISTORY:
            self.keep(_MOST_IN_HISTORY)

    def keep(self, most: int) -> None:
        self.attempts = sorted(self.attempts, key=_failures_first)[:most]


def history_page(page: Page, attempts: Iterable[Attempt], request: Request, results: Results) -> None:
    """`show --history`: attempts under the runs that made them, newest first."""
    runs: defaultdict[str, _Made] = defaultdict(_Made)
    for attempt in attempts:
        runs[attempt.run].add(attempt)
    verdicts = sum((made.verdicts for made in runs.values()), Counter[str | None]())
    newest = sorted(runs, key=lambda run: -runs[run].started_at)[:_MOST_RUNS]
    for run in newest:
        runs[run].keep(_MOST_IN_HISTORY // len(newest))
    shown = [attempt for run in newest for attempt in runs[run].attempts]
    rows, records = iter(_attempt_rows(page, shown)), results.runs()

    page.heading(attempts_counted(verdicts.total()), tally(verdicts))
    page.add(*_shared_names(page, shown))
    for run in newest:
        made = runs[run]
        _add_run(page, run, made, records.get(run, RunRecord()))
        page.add(*(next(rows) for _attempt in made.attempts))
        page.more(made.verdicts.total() - len(made.attempts))
    if older := len(runs) - len(newest):
        page.gap()
        page.left_out(
            ngettext("{count} older run", "{count} older runs", older).format(count=f"{older:,}"), (), 0
        )

    steps = [_evidence_step(min(shown, key=lambda attempt: _failures_first(attempt)[0]))]
    if verdicts.total() > len(shown):
        steps.append((["show", *request.scope_words(), "--json"], _("list every attempt")))
    page.next(steps)


def _add_run(page: Page, run: str, made: _Made, record: RunRecord) -> None:
    commit = _("commit {commit}, with changes") if record.dirty else _("commit {commit}")
    facts = [
        page.style.paint("bold", moment(record.started_at or made.started_at)),
        tally(made.verdicts),
        page.dim(_("run {run}").format(run=one_line(run))),
        page.dim(commit.format(commit=one_line(record.commit[:7]))) if record.commit else "",
    ]
    page.gap()
    page.add(*flow(facts, page.width, page.style.separator, "  "))


def urgency(attempt: Attempt) -> int:
    """Orders attempts: errored, failed, skipped, passed."""
    return _URGENCY.get(attempt.verdict, 0)


def is_failure(attempt: Attempt) -> bool:
    return attempt.verdict not in (VERDICT_PASSED, VERDICT_SKIPPED)


def _failures_first(attempt: Attempt) -> tuple[int, str]:
    return urgency(attempt), natural(attempt.eval)


def _shared_names(page: Page, attempts: Sequence[Attempt]) -> list[str]:
    """A line for the eval and the experiment, where all have the same. Their rows leave those out."""
    names = {
        _("eval"): {each.eval for each in attempts},
        _("experiment"): {each.experiment for each in attempts},
    }
    shared = [
        f"{page.dim(label)} {one_line(min(values))}" for label, values in names.items() if len(values) == 1
    ]
    return [page.style.separator.join(shared)] if shared else []


def _attempt_rows(page: Page, attempts: Sequence[Attempt]) -> list[str]:
    evals, experiments = ({getattr(each, field) for each in attempts} for field in ("eval", "experiment"))
    is_wide = page.width >= 100
    rows = [
        [
            f"{page.mark(verdict_of(each))} {each.locator}",
            page.name(each.experiment, page.width // 5) if len(experiments) > 1 else "",
            page.name(each.eval, page.width // 3) if len(evals) > 1 else "",
            page.dim(f"#{each.number} {_('regraded')}" if each.regraded_from else f"#{each.number}"),
            seconds(each.duration) if is_wide else "",
            money(known(each, "cost"), each.cost_is_partial) if is_wide and each.HasField("cost") else "",
            cause(page, each),
        ]
        for each in attempts
    ]
    return table(rows, right=(4, 5), indent="  ")


def cause(page: Page, attempt: Attempt) -> str:
    """Why an attempt did not pass, on one line."""
    if attempt.verdict == VERDICT_SKIPPED:
        return page.dim(page.short(attempt.skip_reason, page.width))
    if attempt.verdict == VERDICT_PASSED:
        return ""
    if attempt.HasField("error"):
        name, details = one_line(attempt.error.code), translated_message(attempt.error)
    else:
        name, details = check_name(attempt.failed_check), attempt.failed_check.seen
    return f"{name}  {page.dim(page.short(details, page.width))}"


def _evidence_step(attempt: Attempt) -> Step:
    why = _("see the evidence of a failure") if is_failure(attempt) else _("see the evidence of an attempt")
    return ["show", attempt.locator], why
