"""Many attempts on one screen, failures first."""

import heapq
import itertools
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from proveout._cli.show.page import Page
from proveout._feedback.cells import cells, clip_middle, table
from proveout._feedback.summary import summary_table
from proveout._feedback.wording import check_name
from proveout._json import VERDICT_NAMES, known
from proveout._text import counted, money, one_line, seconds
from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
    ExperimentSummary,
)

_MOST_ROWS = 25
_MOST_ROWS_AN_EVAL = 4
_MOST_ATTEMPTS = 40
_URGENCY = {VERDICT_ERRORED: 0, VERDICT_FAILED: 1, VERDICT_SKIPPED: 2, VERDICT_PASSED: 3}
_SHORTEST_ID = 20
_NUMBER = re.compile("[0-9]+")


@dataclass(slots=True)
class _Standing:
    """How one experiment did on one eval."""

    worst: Attempt
    passed: int = 0
    total: int = 0


def evals_page(
    page: Page,
    attempts: Iterable[Attempt],
    summaries: Sequence[ExperimentSummary],
    experiments: Sequence[str],
) -> None:
    """`summaries` is read only after `attempts` has been."""
    evals = _standings(attempts)
    page.add(*summary_table(summaries, page.width, page.style))
    shown = heapq.nsmallest(_MOST_ROWS, evals, key=lambda name: (_rank(evals[name].values()), _natural(name)))
    names = sorted({name for standings in evals.values() for name in standings})
    rows = [evals[name] for name in shown]
    page.gap()
    if len(names) > 1 and (grid := _side_by_side(page, rows, names)):
        page.add(*grid)
    else:
        lines_so_far = itertools.accumulate(min(len(row), _MOST_ROWS_AN_EVAL) for row in rows)
        shown = shown[: sum(lines <= _MOST_ROWS for lines in lines_so_far)]
        page.add(*_by_row(page, rows[: len(shown)], len(names) > 1))
    hidden = [evals[name] for name in evals.keys() - set(shown)]
    failing = sum(_rank(standings.values())[0] < 2 for standings in hidden)
    page.more(
        len(hidden), f"more, of which {failing:,} failed or errored" if failing else "more, with no failure"
    )

    worst = min((standing.worst for standing in rows[0].values()), key=_urgency)
    filters = [word for each in experiments for word in ("--exp", each)]
    steps = [
        _evidence_step(worst),
        (["show", worst.eval, *filters, "--history"], "see an eval's attempts so far"),
    ]
    if hidden:
        steps.append((["show", *filters, "--json"], "list every attempt"))
    page.next(steps)


def attempts_page(
    page: Page,
    attempts: Iterable[Attempt],
    summaries: Sequence[ExperimentSummary],
    filters: Sequence[str],
    *,
    history: bool,
) -> None:
    verdicts: Counter[int] = Counter()

    def tallied() -> Iterator[Attempt]:
        for attempt in attempts:
            verdicts[attempt.verdict] += 1
            yield attempt

    shown = heapq.nsmallest(_MOST_ATTEMPTS, tallied(), key=_age if history else _order)
    page.add(*summary_table(summaries, page.width, page.style))
    tally = ", ".join(
        f"{verdicts[verdict]:,} {name}" for verdict, name in VERDICT_NAMES.items() if verdicts[verdict]
    )
    page.heading(counted(verdicts.total(), "attempt"), tally + ("; newest first" if history else ""))
    page.add(*_attempt_rows(page, shown, history=history))
    page.more(verdicts.total() - len(shown), "older" if history else "more")

    steps = [_evidence_step(min(shown, key=_urgency))]
    if verdicts.total() > len(shown):
        steps.append(
            (["show", *filters, *(["--history"] if history else []), "--json"], "list every attempt")
        )
    elif not history:
        steps.append((["show", *filters, "--history"], "see earlier attempts too"))
    page.next(steps)


def _standings(attempts: Iterable[Attempt]) -> dict[str, dict[str, _Standing]]:
    evals: defaultdict[str, dict[str, _Standing]] = defaultdict(dict)
    for attempt in attempts:
        standing = evals[attempt.eval].setdefault(attempt.experiment, _Standing(attempt))
        standing.total += attempt.verdict != VERDICT_SKIPPED
        standing.passed += attempt.verdict == VERDICT_PASSED
        standing.worst = min(standing.worst, attempt, key=_urgency)
    return evals


def _urgency(attempt: Attempt) -> int:
    return _URGENCY.get(attempt.verdict, 0)


def _order(attempt: Attempt) -> tuple[int, str]:
    return _urgency(attempt), _natural(attempt.eval)


def _natural(name: str) -> str:
    """Sorts case 2 before case 10."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), name)


def _age(attempt: Attempt) -> float:
    return -attempt.started_at


def _rank(standings: Iterable[_Standing]) -> tuple[int, float]:
    ranks = [(_urgency(each.worst), each.passed / (each.total or 1)) for each in standings]
    return min(urgency for urgency, _ in ranks), sum(rate for _, rate in ranks) / len(ranks)


def _cell(page: Page, standing: _Standing) -> str:
    verdict = VERDICT_NAMES.get(standing.worst.verdict)
    return f"{page.mark(verdict)} {f'{standing.passed}/{standing.total}' if standing.total else 'skip'}"


def _side_by_side(page: Page, rows: list[dict[str, _Standing]], names: list[str]) -> list[str]:
    """Nothing if the experiments do not fit beside each other."""
    columns = [[page.dim(clip_middle(one_line(name), 24, page.style.ellipsis)) for name in names]]
    columns += [
        [
            f"{_cell(page, row[name])} {page.dim(row[name].worst.locator)}" if name in row else ""
            for name in names
        ]
        for row in rows
    ]
    room = page.width - max(map(cells, table(columns))) - 2
    ids = [one_line(next(iter(row.values())).worst.eval) for row in rows]
    if room < min(_SHORTEST_ID, max(map(cells, ids))):
        return []
    firsts = [page.dim("eval"), *(clip_middle(each, room, page.style.ellipsis) for each in ids)]
    return table([[first, *rest] for first, rest in zip(firsts, columns, strict=True)])


def _by_row(page: Page, rows: list[dict[str, _Standing]], has_several: bool) -> list[str]:
    lines = [[page.dim(title) for title in ("passed", "locator", "experiment" * has_several, "eval", "")]]
    for row in rows:
        for standing in sorted(row.values(), key=lambda each: _urgency(each.worst))[:_MOST_ROWS_AN_EVAL]:
            worst = standing.worst
            experiment = _id(page, worst.experiment, 5) if has_several else ""
            lines.append(
                [
                    _cell(page, standing),
                    worst.locator,
                    experiment,
                    _id(page, worst.eval, 3),
                    _why(page, worst),
                ]
            )
    return table(lines)


def _attempt_rows(page: Page, attempts: list[Attempt], *, history: bool) -> list[str]:
    """A column that is the same throughout is said once, above."""
    evals, experiments = ({getattr(each, field) for each in attempts} for field in ("eval", "experiment"))
    shared = [
        f"{page.dim(label)} {one_line(min(values))}"
        for label, values in (("eval", evals), ("experiment", experiments))
        if len(values) == 1
    ]
    is_wide = page.width >= 100
    rows = [
        [
            f"{page.mark(VERDICT_NAMES.get(each.verdict))} {each.locator}",
            time.strftime("%Y-%m-%d %H:%M", time.localtime(each.started_at)) if history else "",
            _id(page, each.experiment, 5) if len(experiments) > 1 else "",
            _id(page, each.eval, 3) if len(evals) > 1 else "",
            page.dim(f"#{each.number}"),
            seconds(each.duration) if is_wide else "",
            money(known(each, "cost"), each.cost_is_partial) if is_wide and each.HasField("cost") else "",
            _why(page, each),
        ]
        for each in attempts
    ]
    return [*([page.style.separator.join(shared)] if shared else []), *table(rows, right=(5, 6), indent="  ")]


def _id(page: Page, name: str, share: int) -> str:
    return clip_middle(one_line(name), page.width // share, page.style.ellipsis)


def _why(page: Page, attempt: Attempt) -> str:
    if attempt.verdict == VERDICT_SKIPPED:
        return page.dim(page.short(attempt.skip_reason, page.width))
    if attempt.verdict == VERDICT_PASSED:
        return ""
    if attempt.HasField("error"):
        name, details = one_line(attempt.error.code), attempt.error.message
    else:
        name, details = check_name(attempt.failed_check), attempt.failed_check.seen
    return f"{name}  {page.dim(page.short(details, page.width))}"


def _evidence_step(attempt: Attempt) -> tuple[list[str], str]:
    what = "a failure" if _urgency(attempt) < 2 else "an attempt"
    return ["show", attempt.locator], f"see the evidence of {what}"
