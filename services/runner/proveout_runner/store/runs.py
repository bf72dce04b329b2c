"""Writes and reads runs."""

from collections.abc import Sequence

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import RunRecord
from proveout_runner.store.database import Database, execute_in, insert


def insert_run(database: Database, record: RunRecord) -> int:
    insert(database, "runs (id, record)", [(record.id, record.SerializeToString())], "ON CONFLICT DO NOTHING")
    return int(database.execute("SELECT seq FROM runs WHERE id = ?", (record.id,))[0][0])


def update_run(database: Database, record: RunRecord) -> None:
    database.execute("UPDATE runs SET record = ? WHERE id = ?", (record.SerializeToString(), record.id))


def newest_runs(database: Database, limit: int) -> list[RunRecord]:
    rows = database.execute("SELECT record FROM runs ORDER BY seq DESC LIMIT ?", (limit,))
    return [RunRecord.FromString(record) for (record,) in rows]


def read_runs(database: Database, runs: Sequence[int]) -> dict[int, RunRecord]:
    rows = execute_in(database, "SELECT seq, record FROM runs WHERE seq IN", (), runs)
    return {seq: RunRecord.FromString(record) for seq, record in rows}


def run_number(database: Database, run: str) -> int:
    for (seq,) in database.execute("SELECT seq FROM runs WHERE id = ?", (run,)):
        return int(seq)
    message = N_("The store has no run {run}. `proveout runs` lists them.").format(run=run)
    raise Fault("run-not-found", message, status=grpc.StatusCode.NOT_FOUND)


def runs_at_commit(database: Database, start: str) -> dict[int, RunRecord]:
    """The runs whose commit's hash starts so."""
    rows = database.execute("SELECT seq, record FROM runs")
    records = ((seq, RunRecord.FromString(record)) for seq, record in rows)
    return {seq: record for seq, record in records if record.commit.startswith(start)}


def was_stopped_early(run: RunRecord, experiment: str) -> bool:
    """By a paired run's answer: its own, or that of the run whose results it regraded."""
    return bool(run.result.saved) or experiment in run.stopped_early


def was_cut_short(run: RunRecord, experiment: str) -> bool:
    """By early exit. A run that was killed left no summary to say so, and is taken to have been."""
    summaries = (summary.cut_short for summary in run.result.experiments if summary.id == experiment)
    return experiment in run.early_exit and next(summaries, True)
