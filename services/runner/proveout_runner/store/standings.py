"""Keeps the latest results summed up, so that reading them costs the same however many there are.

A cell sums the latest attempts of one experiment on one eval: those of the last run that made or reused
any. A standing counts the cells of one experiment and run that have the same verdicts. Both change in
the transaction that adds or deletes attempts.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proveout_common.results.owners import is_unknown
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED, Attempt
from proveout_runner.model.regrading import lost_its_verdict
from proveout_runner.stats.summary import may_have_spent
from proveout_runner.store.database import Database, Row, chunks, execute_in, insert

# The bits of `pricing`: some attempt had a cost, spent an unknown sum, lost its verdict in a regrade,
# or errored in a way that says nothing of the agent.
PRICED, UNPRICED, REFUSED, UNKNOWN = 1, 2, 4, 8

_NUMBER = re.compile(r"[0-9]{1,99}")


class Cell(NamedTuple):
    """The sum of one experiment's latest attempts on one eval."""

    run: int
    passed: int = 0
    failed: int = 0
    errored: int = 0
    skipped: int = 0
    pricing: int = 0
    cost: float = 0.0
    # Of the attempts that were not skipped.
    duration: float = 0.0
    # The attempt to look at first: one that failed, else one that errored, else one that passed.
    locator: str = ""


CELL_COLUMNS = ", ".join(Cell._fields)

# Cells with the same leading fields share a standing.
_SHARED = Cell._fields.index("cost")
_STANDING_KEY = ", ".join(("experiment", *Cell._fields[:_SHARED]))
_REPLACE = "ON CONFLICT (place, experiment) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in Cell._fields
)
_ADD = f"ON CONFLICT ({_STANDING_KEY}) DO UPDATE SET " + ", ".join(
    f"{name} = standings.{name} + excluded.{name}" for name in ("evals", "cost", "duration")
)


def place_of(eval_id: str) -> str:
    """A key that no other id has, and that puts task/2 before task/10: each number follows its length."""
    return _NUMBER.sub(lambda number: f"{len(number[0]):02}{number[0]}", eval_id)


def count_attempts(database: Database, run: int, attempts: Iterable[Attempt]) -> None:
    """Counts attempts that now belong to the run. Each must be counted once."""
    by_experiment = defaultdict(list)
    for attempt in attempts:
        by_experiment[attempt.experiment].append(attempt)
    # Runs change each other's standings. In one order, here and in _move, they cannot deadlock.
    for experiment, group in sorted(by_experiment.items()):
        _count(database, run, experiment, group)


def count_reuses(database: Database, run: int, attempts: Sequence[int]) -> None:
    """Counts attempts that the run reuses. Call it before inserting them, so that repeats can be told."""
    query = (
        "SELECT summary FROM attempts "
        "WHERE NOT EXISTS (SELECT 1 FROM reuses WHERE reuses.run = ? AND attempt = seq) AND seq IN"
    )
    for chunk in chunks(sorted(set(attempts))):
        rows = execute_in(database, query, (run,), chunk)
        count_attempts(database, run, (Attempt.FromString(summary) for (summary,) in rows))


def recount(database: Database, latest: Iterable[tuple[int, int]]) -> None:
    """Starts over from the latest results, each given as (run, attempt)."""
    database.execute("DELETE FROM cells")
    database.execute("DELETE FROM standings")
    by_run = defaultdict(list)
    for run, attempt in latest:
        by_run[run].append(attempt)
    for run, attempts in by_run.items():
        for chunk in chunks(attempts):
            rows = execute_in(database, "SELECT summary FROM attempts WHERE seq IN", (), chunk)
            count_attempts(database, run, (Attempt.FromString(summary) for (summary,) in rows))


def _count(database: Database, run: int, experiment: str, attempts: Sequence[Attempt]) -> None:
    evals = [attempt.eval for attempt in attempts]
    places = {eval_id: place_of(eval_id) for eval_id in evals}
    query = f"SELECT eval, {CELL_COLUMNS} FROM cells WHERE experiment = ? AND place IN"
    found = execute_in(database, query, (experiment,), list(places.values()))
    before = {row[0]: Cell._make(row[1:]) for row in found}
    after: dict[str, Cell] = {}
    empty = Cell(run)
    for eval_id, attempt in zip(evals, attempts, strict=True):
        cell = after.get(eval_id) or before.get(eval_id) or empty
        if cell.run <= run:
            after[eval_id] = _with(cell if cell.run == run else empty, attempt)
    rows = [(places[eval_id], experiment, eval_id, *cell) for eval_id, cell in after.items()]
    insert(database, f"cells (place, experiment, eval, {CELL_COLUMNS})", rows, _REPLACE)
    _move(database, experiment, [before[eval_id] for eval_id in after if eval_id in before], after.values())


def _with(cell: Cell, attempt: Attempt) -> Cell:
    run, passed, failed, errored, skipped, pricing, cost, duration, locator = cell
    if attempt.HasField("cost") and math.isfinite(attempt.cost):
        cost += attempt.cost
        pricing |= PRICED | UNPRICED if attempt.cost_is_partial else PRICED
    elif may_have_spent(attempt):
        pricing |= UNPRICED
    verdict = attempt.verdict
    if verdict == VERDICT_FAILED:
        tells_more, failed = not failed, failed + 1
    elif verdict == VERDICT_ERRORED:
        tells_more, errored = not (failed or errored), errored + 1
        pricing |= REFUSED * lost_its_verdict(attempt) | UNKNOWN * is_unknown(attempt)
    elif verdict == VERDICT_PASSED:
        tells_more, passed = not (failed or errored or passed), passed + 1
    else:
        return cell._replace(
            skipped=skipped + 1, pricing=pricing, cost=cost, locator=locator or attempt.locator
        )
    locator = attempt.locator if tells_more else locator
    return Cell(run, passed, failed, errored, skipped, pricing, cost, duration + attempt.duration, locator)


def _move(database: Database, experiment: str, leaving: Sequence[Cell], entering: Iterable[Cell]) -> None:
    """Takes cells out of their standings, and puts others in."""
    changes: dict[Row, tuple[int, float, float]] = {}
    for sign, cells in ((-1, leaving), (1, entering)):
        for cell in cells:
            evals, cost, duration = changes.get(key := cell[:_SHARED], (0, 0.0, 0.0))
            changes[key] = (evals + sign, cost + sign * cell.cost, duration + sign * cell.duration)
    rows = [(experiment, *key, *change) for key, change in sorted(changes.items())]
    insert(database, f"standings ({_STANDING_KEY}, evals, cost, duration)", rows, _ADD)
    if leaving:
        database.execute("DELETE FROM standings WHERE experiment = ? AND evals = 0", (experiment,))
