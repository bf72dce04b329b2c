"""Deletes old attempts and model answers, and the blobs that nothing names any more."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from google.protobuf.message import DecodeError

from proveout_common.rpc.faults import LOST_BLOB, Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import CleanRequest, CleanResponse, ListAttemptsRequest
from proveout_runner.store.blobs import Blobs, named_by, read_evidence
from proveout_runner.store.database import Database, chunks, execute_in
from proveout_runner.store.leases import LEASE_SECONDS, live_runs
from proveout_runner.store.runs import find_members
from proveout_runner.store.standings import recount

# Longer than a lease: a run that merely stalled still needs the blobs that it wrote.
_SILENCE_OF_A_DEAD_RUN = 20 * LEASE_SECONDS
# An answer is old after this, even if a current result used it.
_LIFE_OF_AN_ANSWER = 30 * 24 * 3600.0


def clean(database: Database, blobs: Blobs, request: CleanRequest) -> CleanResponse:
    """Carries out `proveout clean`, or with `dry_run` only counts. Refuses while a run uses the store."""
    # A run registers before it writes a blob or reuses an attempt, and cannot while this transaction lasts.
    with contextlib.nullcontext() if request.dry_run else database.transaction():
        _refuse_while_in_use(database)
        spared = set() if request.all else _current(database)
        cutoff = database.now() - request.older_than
        doomed, kept, freed = [], [], 0
        query = "SELECT seq, started_at, length(summary) + coalesce(length(evidence), 0) FROM attempts"
        for seq, started_at, size in database.execute(query):
            if seq in spared or started_at > cutoff:
                kept.append(seq)
            else:
                doomed.append(seq)
                freed += size
        named = set(_named_blobs(database, blobs, kept))
        unused = {digest: size for digest, size in blobs.sizes() if digest not in named}
        answers, size = _clean_answers(database, request)
        freed += size
        if not request.dry_run:
            _delete_attempts(database, doomed)
            if not kept:
                database.execute("DELETE FROM spending")
    if not request.dry_run:
        # Only now that no attempt names them: a crash in between leaves spare blobs, not missing ones.
        with database.transaction():
            _refuse_while_in_use(database)
            for digest in unused:
                blobs.delete(digest)
    return CleanResponse(
        attempts=len(doomed), blobs=len(unused), answers=answers, bytes=freed + sum(unused.values())
    )


def _clean_answers(database: Database, request: CleanRequest) -> tuple[int, int]:
    """Deletes the answers that are old or no longer used, or else all. Returns their number and size."""
    now = database.now()
    where = "FROM answers WHERE answered_at <= ? AND (is_spare = 1 OR answered_at <= ?)"
    # A runner's clock may be ahead of the database's.
    times = (
        now - request.older_than if request.older_than else math.inf,
        math.inf if request.all else now - _LIFE_OF_AN_ANSWER,
    )
    ((count, size),) = database.execute(f"SELECT count(*), sum(length(response)) {where}", times)
    if not request.dry_run:
        database.execute(f"DELETE {where}", times)
        database.execute("DELETE FROM server_state WHERE experiment NOT IN (SELECT experiment FROM answers)")
    return int(count), int(size or 0)


def _refuse_while_in_use(database: Database) -> None:
    if live_runs(database, _SILENCE_OF_A_DEAD_RUN):
        raise Fault("store-in-use", N_("A run is using this store. Clean it when that run has ended."))


def _current(database: Database) -> set[int]:
    """The latest results, and their later repeats: a run with a lower --runs does not replace those."""
    latest = {member.seq for member in find_members(database, ListAttemptsRequest())}
    rows = database.execute("SELECT seq, experiment, eval, number, fingerprint FROM attempts ORDER BY seq")
    versions = {
        (experiment, eval_id, digest) for seq, experiment, eval_id, _, digest in rows if seq in latest
    }
    newest = {
        (experiment, eval_id, number): seq
        for seq, experiment, eval_id, number, digest in rows
        if (experiment, eval_id, digest) in versions
    }
    current = latest | set(newest.values())
    return current | _originals(database, list(current))


def _originals(database: Database, attempts: Sequence[int]) -> set[int]:
    """The attempts that these were regraded from. Of one that was not replayed, that is all there is."""
    rows = execute_in(database, "SELECT summary FROM attempts WHERE seq IN", (), attempts)
    locators = {Attempt.FromString(summary).regraded_from for (summary,) in rows} - {""}
    return {
        seq for (seq,) in execute_in(database, "SELECT seq FROM attempts WHERE locator IN", (), [*locators])
    }


def _delete_attempts(database: Database, doomed: Sequence[int]) -> None:
    execute_in(database, "DELETE FROM attempts WHERE seq IN", (), doomed)
    database.execute("DELETE FROM reuses WHERE attempt NOT IN (SELECT seq FROM attempts)")
    database.execute("DELETE FROM bases WHERE digest NOT IN (SELECT basis FROM attempts)")
    for table in ("holders", "leases", "slots"):
        database.execute(f"DELETE FROM {table}")
    database.execute(
        "DELETE FROM runs WHERE seq NOT IN "
        "(SELECT run FROM attempts UNION SELECT run FROM reuses UNION SELECT run FROM teardowns)"
    )
    database.execute("DELETE FROM called_servers WHERE run NOT IN (SELECT seq FROM runs)")
    recount(database, [(member.run, member.seq) for member in find_members(database, ListAttemptsRequest())])


def _named_blobs(database: Database, blobs: Blobs, attempts: Sequence[int]) -> Iterator[str]:
    """The blobs that these attempts need. Nothing leads to those that lost evidence named."""
    query = "SELECT evidence_blob, evidence FROM attempts WHERE seq IN"
    for chunk in chunks(attempts):
        for evidence_blob, inline in execute_in(database, query, (), chunk):
            yield evidence_blob
            try:
                with contextlib.suppress(DecodeError):
                    yield from named_by(read_evidence(blobs, evidence_blob, inline))
            except Fault as fault:
                if fault.code not in LOST_BLOB:
                    raise
