"""Writes and reads runs, and finds the attempts that belong to them."""

from collections.abc import Sequence
from typing import NamedTuple

from proveout_common.selection import selects
from proveout_protos.runner_pb2 import ListAttemptsRequest, RunRecord
from proveout_runner.store.database import Database, execute_in

# An attempt belongs to the run that made it and to every run that reused it.
_MEMBERS = """
    SELECT experiment, eval, number, seq, run FROM attempts
    UNION ALL
    SELECT experiment, eval, number, seq, reuses.run FROM reuses JOIN attempts ON seq = attempt"""

_LATEST = f"""
    SELECT experiment, eval, number, seq, run FROM (
        SELECT *, max(run) OVER (PARTITION BY experiment, eval) AS last FROM ({_MEMBERS}) AS members
    ) AS ranked WHERE run = last"""


class Member(NamedTuple):
    experiment: str
    eval: str
    number: int
    seq: int
    run: int


def insert_run(database: Database, record: RunRecord) -> int:
    database.execute("INSERT INTO runs (id, record) VALUES (?, ?)", (record.id, record.SerializeToString()))
    return int(database.execute("SELECT seq FROM runs WHERE id = ?", (record.id,))[0][0])


def update_run(database: Database, record: RunRecord) -> None:
    database.execute("UPDATE runs SET record = ? WHERE id = ?", (record.SerializeToString(), record.id))


def newest_runs(database: Database, limit: int) -> list[RunRecord]:
    rows = database.execute("SELECT record FROM runs ORDER BY seq DESC LIMIT ?", (limit,))
    return [RunRecord.FromString(record) for (record,) in rows]


def read_runs(database: Database, runs: Sequence[int]) -> dict[int, RunRecord]:
    rows = execute_in(database, "SELECT seq, record FROM runs WHERE seq IN", (), runs)
    return {seq: RunRecord.FromString(record) for seq, record in rows}


def find_members(database: Database, request: ListAttemptsRequest) -> list[Member]:
    if request.history:
        rows = database.execute("SELECT experiment, eval, number, seq, run FROM attempts")
    elif request.run:
        query = f"SELECT * FROM ({_MEMBERS}) AS members WHERE run = (SELECT seq FROM runs WHERE id = ?)"
        rows = database.execute(query, (request.run,))
    else:
        rows = database.execute(_LATEST)
    experiments, evals = list(request.selection.experiments), list(request.selection.evals)
    return sorted(
        Member._make(row) for row in rows if selects(experiments, row[0]) and selects(evals, row[1])
    )


def read_summaries(database: Database, members: Sequence[Member]) -> dict[int, bytes]:
    query = "SELECT seq, summary FROM attempts WHERE seq IN"
    return dict(execute_in(database, query, (), [member.seq for member in members]))
