"""Stored runs, and the attempts of one run or one eval, a page at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import RunRecord
from proveout_runner.store.database import Database
from proveout_runner.store.standings import place_of

_IS_LATEST = (
    "attempts.run = cells.run OR EXISTS (SELECT 1 FROM reuses WHERE reuses.run = cells.run AND attempt = seq)"
)


class Listed(NamedTuple):
    attempt: Attempt
    # A later run has other results for its experiment and eval.
    replaced: bool = False


def read_history(database: Database, limit: int, offset: int) -> list[RunRecord]:
    """Newest first."""
    rows = database.execute("SELECT record FROM runs ORDER BY seq DESC LIMIT ? OFFSET ?", (limit, offset))
    return [RunRecord.FromString(record) for (record,) in rows]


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
    """Those that it made, newest first, and then those that it reused."""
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
    """The latest results first, and then the older ones, newest first."""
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
