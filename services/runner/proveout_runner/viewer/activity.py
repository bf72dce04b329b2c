"""The runs that are going on now, in any process, as the store shows them."""

import hashlib
from typing import NamedTuple

from proveout_protos.model_pb2 import Counts
from proveout_protos.runner_pb2 import RunRecord
from proveout_runner.store.database import Database
from proveout_runner.store.leases import LEASE_SECONDS, live_runs
from proveout_runner.store.runs import read_runs

_MOST_NAMED = 4


class LiveRun(NamedTuple):
    record: RunRecord
    # By verdict, reused attempts included. The total is of those with a verdict.
    counts: Counts
    # Some of the (experiment, eval) that it is working on.
    working_on: list[tuple[str, str]]


def read_live_runs(database: Database) -> list[LiveRun]:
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
