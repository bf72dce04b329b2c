"""Writes and reads runs, and finds the attempts that belong to them: those that a run made or reused.

Finding them reads only indexes, and of those only the ranges that a selection names.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from proveout_common.results.selection import selects
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import ListAttemptsRequest, RunRecord
from proveout_runner.model.faults import not_found
from proveout_runner.store.attempts import NO_RUN
from proveout_runner.store.database import Database, Row, execute_in, insert

_MADE = "SELECT eval, number, seq, run FROM attempts WHERE experiment = ?"
_WITH_LAST_REUSE = """
    SELECT eval, number, seq, run, (SELECT max(reuses.run) FROM reuses WHERE attempt = seq)
    FROM attempts WHERE experiment = ?"""
_REUSED = """
    SELECT eval, number, seq, reuses.run FROM attempts CROSS JOIN reuses
    WHERE attempt = seq AND experiment = ?"""


def insert_run(database: Database, record: RunRecord) -> int:
    """Stores a run, unless it is there. Returns its number."""
    insert(database, "runs (id, record)", [(record.id, record.SerializeToString())], "ON CONFLICT DO NOTHING")
    return int(database.execute("SELECT seq FROM runs WHERE id = ?", (record.id,))[0][0])


def update_run(database: Database, record: RunRecord) -> None:
    database.execute("UPDATE runs SET record = ? WHERE id = ?", (record.SerializeToString(), record.id))


def newest_runs(database: Database, limit: int, offset: int = 0) -> list[RunRecord]:
    rows = database.execute("SELECT record FROM runs ORDER BY seq DESC LIMIT ? OFFSET ?", (limit, offset))
    return [RunRecord.FromString(record) for (record,) in rows]


def read_runs(database: Database, runs: Sequence[int]) -> dict[int, RunRecord]:
    rows = execute_in(database, "SELECT seq, record FROM runs WHERE seq IN", (), runs)
    return {seq: RunRecord.FromString(record) for seq, record in rows}


def run_number(database: Database, run: str) -> int:
    for (seq,) in database.execute("SELECT seq FROM runs WHERE id = ?", (run,)):
        return int(seq)
    message = N_("The store has no run {run}. `proveout runs` lists them.").format(run=run)
    raise not_found("run-not-found", message)


def runs_at_commit(database: Database, start: str) -> dict[int, RunRecord]:
    """The runs whose commit's hash has this prefix, by number."""
    rows = database.execute("SELECT seq, record FROM runs")
    records = ((seq, RunRecord.FromString(record)) for seq, record in rows)
    return {seq: record for seq, record in records if record.commit.startswith(start)}


def was_stopped_early(run: RunRecord, experiment: str) -> bool:
    """Whether a paired run's answer stopped the experiment: in this run, or in one that it regraded."""
    return bool(run.result.saved) or experiment in run.stopped_early


def was_cut_short(run: RunRecord, experiment: str) -> bool:
    """Whether early exit dropped attempts. A killed run left no summary to say, and is taken to have."""
    summaries = (summary.cut_short for summary in run.result.experiments if summary.id == experiment)
    return experiment in run.early_exit and next(summaries, True)


class Member(NamedTuple):
    """An attempt, as one that a run made or reused. `seq` is its row, and `run` that run's number."""

    experiment: str
    eval: str
    number: int
    seq: int
    run: int


class Origin(NamedTuple):
    """What an attempt's verdict depended on."""

    basis: str
    case_digest: str
    reads_json: str


def find_members(database: Database, request: ListAttemptsRequest) -> list[Member]:
    """The attempts that a listing selects, in the order of experiment, eval, number and age."""
    evals = list(request.selection.evals)
    runs = [seq for (seq,) in database.execute("SELECT seq FROM runs WHERE id = ?", (request.run,))]
    members: list[Member] = []
    for experiment in stored_experiments(database):
        if not selects(request.selection.experiments, experiment):
            continue
        if request.history:
            members += sorted({Member(experiment, *row) for row in _rows(database, _MADE, experiment, evals)})
        else:
            members += latest_members(database, experiment, evals, runs if request.run else None)
    return members


def latest_members(
    database: Database, experiment: str, evals: Sequence[str], runs: Collection[int] | None = None
) -> list[Member]:
    """For each eval, the attempts of the last run that had any: of all runs, or of those given."""
    if runs is None:
        rows = {
            (eval_id, number, seq, max(made, reused or 0))
            for eval_id, number, seq, made, reused in _rows(database, _WITH_LAST_REUSE, experiment, evals)
        }
    else:
        rows = {
            row
            for query, column in ((_MADE, "run"), (_REUSED, "reuses.run"))
            for condition, bounds in _ranges(evals)
            for row in execute_in(
                database, f"{query} {condition} AND {column} IN", (experiment, *bounds), list(runs)
            )
        }
    members: list[Member] = []
    for _, group in itertools.groupby(sorted(rows), lambda row: row[0]):
        of_eval = list(group)
        last = max(run for *_, run in of_eval)
        members += (Member(experiment, *row) for row in of_eval if row[3] == last != NO_RUN)
    return members


def runs_with(database: Database, experiment: str, runs: Sequence[int]) -> list[int]:
    """Those of the runs that made or reused an attempt of the experiment."""
    queries = (f"{_MADE} AND run = ? LIMIT 1", f"{_REUSED} AND reuses.run = ? LIMIT 1")
    return [run for run in runs if any(database.execute(query, (experiment, run)) for query in queries)]


def stored_experiments(database: Database) -> Iterator[str]:
    """The names of the experiments that have attempts, in order. Those of checks have none. Each takes one
    step along the index, where DISTINCT would read all of it."""
    ((name,),) = database.execute("SELECT min(experiment) FROM attempts WHERE experiment > ?", ("",))
    while name is not None:
        yield name
        ((name,),) = database.execute("SELECT min(experiment) FROM attempts WHERE experiment > ?", (name,))


def read_attempts(database: Database, members: Sequence[Member]) -> list[tuple[Member, Attempt]]:
    """Each member with its attempt, but for those that have been deleted since they were found."""
    query = "SELECT seq, summary FROM attempts WHERE seq IN"
    found: dict[int, bytes] = dict(execute_in(database, query, (), [member.seq for member in members]))
    return [(member, Attempt.FromString(found[member.seq])) for member in members if member.seq in found]


def read_origins(database: Database, members: Sequence[Member]) -> list[tuple[Member, Origin]]:
    query = "SELECT seq, basis, case_digest, reads FROM attempts WHERE seq IN"
    rows = execute_in(database, query, (), [member.seq for member in members])
    found = {row[0]: Origin._make(row[1:]) for row in rows}
    return [(member, found[member.seq]) for member in members if member.seq in found]


def _rows(database: Database, query: str, experiment: str, evals: Sequence[str]) -> Iterator[Row]:
    """Runs a query for the evals that the prefixes select. A row that two of them select comes twice."""
    for condition, bounds in _ranges(evals):
        yield from database.execute(f"{query} {condition}", (experiment, *bounds))


def _ranges(prefixes: Sequence[str]) -> Iterator[tuple[str, Row]]:
    """The rule of `selects`, as conditions that an index can serve. "0" is the character after "/"."""
    if not prefixes:
        yield "", ()
    for prefix in prefixes:
        stem = prefix.removesuffix("/")
        yield "AND eval = ?", (prefix,)
        yield "AND eval >= ? AND eval < ?", (f"{stem}/", f"{stem}0")
