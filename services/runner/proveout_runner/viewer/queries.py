"""What the pages read from the store: the leaderboard, the grid, the history, and runs that are going on."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from proveout_protos.model_pb2 import Attempt, Counts, ExperimentSummary
from proveout_protos.runner_pb2 import RunRecord
from proveout_runner.stats.summary import add_estimates
from proveout_runner.store.database import Database, execute_in, marks
from proveout_runner.store.leases import LEASE_SECONDS, live_runs
from proveout_runner.store.runs import read_runs, was_cut_short, was_stopped_early
from proveout_runner.store.standings import CELL_COLUMNS, PRICED, REFUSED, UNKNOWN, UNPRICED, Cell, place_of

_MOST_EVALS_CHECKED = 500

_RATE = "1.0 * passed / nullif(passed + failed + errored, 0)"
# Which evals to show, as a condition on their cells. For pages in a folder, viewer.js has the same rules.
_SHOWN = {
    "failing": "max(failed + errored) > 0",
    "errored": "max(errored) > 0",
    "flaky": "max(passed * (failed + errored)) > 0",
    "differing": f"max({_RATE}) > min({_RATE})",
    "unsolved": "max(passed) = 0 AND max(failed + errored) > 0",
}
# A longer text is refused by the database, and is in no id.
_LONGEST_TEXT = 10_000
_IS_LATEST = (
    "attempts.run = cells.run OR EXISTS (SELECT 1 FROM reuses WHERE reuses.run = cells.run AND attempt = seq)"
)
_MOST_NAMED = 4


class _Standing(NamedTuple):
    """A row of the table `standings`: the evals of one run and experiment that have the same counts."""

    experiment: str
    run: int
    passed: int
    failed: int
    errored: int
    skipped: int
    pricing: int
    evals: int
    cost: float | None
    duration: float | None


class Entry(NamedTuple):
    """One experiment's row of the leaderboard."""

    summary: ExperimentSummary
    # Equal pass rates share one. None without a pass rate.
    rank: int | None
    # Its place in the order of ids, which does not change as results come in.
    colour: int
    # How many runs its results come from.
    runs: int
    # Whether errors that say nothing of the agent hold its pass rate down.
    had_outage: bool

    @property
    def mean_cost(self) -> float | None:
        summary = self.summary
        attempts = summary.passed + summary.failed + summary.errored
        return summary.cost / attempts if attempts and summary.HasField("cost") else None


def read_leaderboard(database: Database) -> list[Entry]:
    """Each experiment's latest results, best first. It reads the store's running totals, and no attempt."""
    by_experiment = defaultdict(list)
    for row in database.execute(f"SELECT {', '.join(_Standing._fields)} FROM standings"):
        by_experiment[row[0]].append(_Standing._make(row))
    runs = read_runs(database, list({one.run for group in by_experiment.values() for one in group}))
    summaries = [_summary(name, group, runs) for name, group in sorted(by_experiment.items())]
    rates = [summary.pass_rate for summary in summaries if summary.HasField("pass_rate")]
    entries = [
        Entry(
            summary,
            _rank(summary, rates),
            colour,
            runs=len({one.run for one in by_experiment[summary.id]}),
            had_outage=any(one.pricing & UNKNOWN for one in by_experiment[summary.id]),
        )
        for colour, summary in enumerate(summaries)
    ]
    return sorted(entries, key=lambda entry: entry.rank or len(entries) + 1)


def covers_the_same_evals(database: Database, entries: Sequence[Entry]) -> bool:
    """Whether the ranked experiments have the same evals. It checks only the first, to bound its cost."""
    ranked = {entry.summary.id: entry.summary.evals for entry in entries if entry.rank}
    if len(ranked) < 2 or len(set(ranked.values())) > 1:
        return len(ranked) < 2
    rows = database.execute(
        f"SELECT count(*) FROM cells WHERE experiment IN ({marks(list(ranked))}) "
        "AND passed + failed + errored > 0 GROUP BY place ORDER BY place LIMIT ?",
        (*ranked, _MOST_EVALS_CHECKED),
    )
    return all(count == len(ranked) for (count,) in rows)


def _rank(summary: ExperimentSummary, rates: Sequence[float]) -> int | None:
    if not summary.HasField("pass_rate"):
        return None
    return 1 + sum(rate > summary.pass_rate + 1e-12 for rate in rates)


def _summary(name: str, standings: Sequence[_Standing], runs: dict[int, RunRecord]) -> ExperimentSummary:
    summary = ExperimentSummary(id=name)
    sample: Counter[tuple[int, int]] = Counter()
    for one in standings:
        summary.passed += one.evals * one.passed
        summary.failed += one.evals * one.failed
        summary.errored += one.evals * one.errored
        summary.skipped += one.evals * one.skipped
        summary.cut_short |= one.run in runs and was_cut_short(runs[one.run], name)
        summary.has_refusals |= bool(one.pricing & REFUSED)
        if tries := one.passed + one.failed + one.errored:
            sample[one.passed, tries] += one.evals
    if any(one.pricing & PRICED for one in standings):
        # Sums that were added to and taken from can end a rounding error away from 0.
        summary.cost = round(sum(one.cost or 0 for one in standings), 12) or 0.0
        summary.cost_is_partial = any(one.pricing & UNPRICED for one in standings)
    stopped_early = any(one.run in runs and was_stopped_early(runs[one.run], name) for one in standings)
    add_estimates(summary, sample, sum(one.duration or 0 for one in standings), stopped_early=stopped_early)
    return summary


class Filter(NamedTuple):
    """Which rows and columns of the grid to show."""

    # A part of the eval's id.
    text: str = ""
    show: str = ""
    # Empty means all.
    experiments: Sequence[str] = ()


def read_grid(database: Database, wanted: Filter, limit: int, offset: int) -> dict[str, dict[str, Cell]]:
    """One page of the grid: the latest results by eval, in the order of ids, and then by experiment."""
    conditions, parameters = ["true"], list[object]()
    if wanted.text:
        conditions.append(r"lower(eval) LIKE lower(?) ESCAPE '\'")
        parameters.append("%" + re.sub(r"[%_\\]", r"\\\g<0>", wanted.text[:_LONGEST_TEXT]) + "%")
    if wanted.experiments:
        conditions.append(f"experiment IN ({marks(wanted.experiments)})")
        parameters += wanted.experiments
    rows = database.execute(
        f"SELECT min(eval) FROM cells WHERE {' AND '.join(conditions)} GROUP BY place "
        f"HAVING {_SHOWN.get(wanted.show, 'true')} ORDER BY place LIMIT ? OFFSET ?",
        (*parameters, limit, offset),
    )
    return read_cells(database, [eval_id for (eval_id,) in rows])


def read_cells(database: Database, evals: Sequence[str]) -> dict[str, dict[str, Cell]]:
    grid: dict[str, dict[str, Cell]] = {eval_id: {} for eval_id in evals}
    query = f"SELECT eval, experiment, {CELL_COLUMNS} FROM cells WHERE place IN"
    for row in execute_in(database, query, (), [place_of(eval_id) for eval_id in evals]):
        grid[row[0]][row[1]] = Cell._make(row[2:])
    return grid


class Listed(NamedTuple):
    attempt: Attempt
    # A later run has other results for its experiment and eval.
    replaced: bool = False


def read_run(database: Database, run: str) -> RunRecord | None:
    rows = database.execute("SELECT record FROM runs WHERE id = ?", (run,))
    return RunRecord.FromString(rows[0][0]) if rows else None


def earlier_runs(runs: Sequence[RunRecord]) -> dict[tuple[str, str], str]:
    """For a run and an experiment with a pass rate there: the last run before it in which it had one."""
    earlier, last = {}, dict[str, str]()
    for run in reversed(runs):
        for summary in (one for one in run.result.experiments if one.HasField("pass_rate")):
            if summary.id in last:
                earlier[run.id, summary.id] = last[summary.id]
            last[summary.id] = run.id
    return earlier


def attempts_of_run(database: Database, run: str, limit: int, offset: int) -> list[Listed]:
    """One page of a run's attempts: those that it made, newest first, and then those that it reused."""
    rows = database.execute(
        """WITH wanted AS (SELECT seq FROM runs WHERE id = ?), members AS (
            SELECT 0 AS reused, seq AS attempt FROM attempts WHERE run = (SELECT seq FROM wanted)
            UNION ALL SELECT 1, attempt FROM reuses WHERE run = (SELECT seq FROM wanted)
            ORDER BY 1, 2 DESC LIMIT ? OFFSET ?)
        SELECT reused, summary FROM members JOIN attempts ON seq = attempt ORDER BY reused, seq DESC""",
        (run, limit, offset),
    )
    listed = [Listed(Attempt.FromString(summary)) for _, summary in rows]
    for (reused, _), (attempt, _) in zip(rows, listed, strict=True):
        attempt.reused = bool(reused)
    return listed


def attempts_of_eval(database: Database, eval_id: str, limit: int, offset: int) -> list[Listed]:
    """One page of an eval's attempts: the latest results first, and then the older ones, newest first."""
    rows = database.execute(
        f"""SELECT summary, latest FROM (
            SELECT seq, summary, cells.experiment, number, {_IS_LATEST} AS latest
            FROM cells CROSS JOIN attempts
            WHERE cells.place = ? AND attempts.experiment = cells.experiment AND attempts.eval = cells.eval
        ) AS found
        ORDER BY CASE WHEN latest THEN NULL ELSE -seq END NULLS FIRST, experiment, number LIMIT ? OFFSET ?""",
        (place_of(eval_id), limit, offset),
    )
    return [Listed(Attempt.FromString(summary), not latest) for summary, latest in rows]


class LiveRun(NamedTuple):
    record: RunRecord
    # By verdict, reused attempts included. The total is of those with a verdict.
    counts: Counts
    # Some of the (experiment, eval) that it is working on.
    working_on: list[tuple[str, str]]


def read_live_runs(database: Database) -> list[LiveRun]:
    """The runs that are going on now, in any process."""
    records = read_runs(database, list(live_runs(database, LEASE_SECONDS)))
    leases = "SELECT experiment, eval FROM leases WHERE run = ? ORDER BY experiment, eval LIMIT ?"
    return [
        LiveRun(record, _counts(database, run), database.execute(leases, (run, _MOST_NAMED)))
        for run, record in sorted(records.items())
    ]


def read_pulse(database: Database) -> str:
    """A text that changes whenever a page would."""
    state = (
        database.execute("SELECT max(seq) FROM attempts"),
        database.execute("SELECT max(seq) FROM runs"),
        database.execute("SELECT min(seq) FROM runs"),
        database.execute("SELECT * FROM standings"),
        [(run.record.SerializeToString(), run.working_on) for run in read_live_runs(database)],
    )
    return hashlib.sha256(ascii(state).encode()).hexdigest()[:16]


def _counts(database: Database, run: int) -> Counts:
    verdicts = ("passed", "failed", "errored", "skipped")
    sums = ", ".join(f"coalesce(sum(evals * {verdict}), 0)" for verdict in verdicts)
    (row,) = database.execute(f"SELECT {sums} FROM standings WHERE run = ?", (run,))
    counts = [int(count) for count in row]
    return Counts(total=sum(counts), **dict(zip(verdicts, counts, strict=True)))
