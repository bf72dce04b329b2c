"""Writes and reads attempts."""

import functools
import itertools
import json
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Attempt, Evidence
from proveout_runner.model.faults import not_found
from proveout_runner.store.blobs import Blobs, blob_digest, read_evidence
from proveout_runner.store.database import Database, Locks, Row, execute_in, insert
from proveout_runner.store.queries import type_queries
from proveout_runner.store.standings import count_attempts, count_reuses

# Runs count from 1.
NO_RUN = 0

_LARGEST_INLINE_EVIDENCE = 8 * 1024
# Crockford's base 32: no letter that could be misread as a digit.
_LOCATOR_DIGITS = b"0123456789abcdefghjkmnpqrstvwxyz" * 8
# Not the global generator, which a program that embeds the runner may have seeded.
_random = random.Random()

_STORED = "seq, eval, number, verdict, duration, cost, fingerprint, basis, reads, summary, run, case_digest"


@dataclass(slots=True)
class Stored:
    """A stored attempt, as far as reuse and forecasts need it."""

    seq: int
    eval: str
    number: int
    verdict: int
    duration: float
    cost: float | None
    fingerprint: str
    basis: str
    reads_json: str
    summary: bytes
    run: int
    case_digest: str
    _attempt: Attempt | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def attempt(self) -> Attempt:
        """The summary, parsed once and shared. It must not be altered."""
        if self._attempt is None:
            self._attempt = self.parse()
        return self._attempt

    def parse(self) -> Attempt:
        """The summary as a message of the caller's own, to alter or to read once without keeping it."""
        return Attempt.FromString(self.summary)

    @property
    def reads(self) -> Mapping[str, str]:
        return _reads_of(self.reads_json)


@dataclass(slots=True)
class NewAttempt:
    """A finished attempt, ready to be stored."""

    attempt: Attempt
    evidence: bytes
    fingerprint: str
    basis: str
    case_digest: str
    # Project files that it read: path → digest.
    reads: Mapping[str, str] = field(default_factory=dict)
    # What its evidence names, by digest.
    blobs: dict[str, bytes] = field(default_factory=dict)
    evidence_blob: str | None = None
    # If not, it is stored under NO_RUN: in the history, and in the place of no result.
    is_result: bool = True

    def take_blobs(self) -> dict[str, bytes]:
        """Hands over what must be in the blob store before the attempt is inserted, large evidence too."""
        blobs, self.blobs = self.blobs, {}
        if len(self.evidence) > _LARGEST_INLINE_EVIDENCE:
            self.evidence_blob = blob_digest(self.evidence)
            blobs[self.evidence_blob], self.evidence = self.evidence, b""
        return blobs


# The attempts of one eval function mostly have the same reads.
@functools.lru_cache(maxsize=64)
def _reads_as_json(*reads: tuple[str, str]) -> str:
    return json.dumps(dict(reads), sort_keys=True)


@functools.lru_cache(maxsize=64)
def _reads_of(text: str) -> Mapping[str, str]:
    return MappingProxyType(json.loads(text) if text else {})


def new_locator() -> str:
    return "@" + _random.randbytes(8).translate(_LOCATOR_DIGITS).decode()


def insert_attempts(database: Database, run: int, attempts: Sequence[NewAttempt]) -> None:
    """Stores attempts as a run's, and counts them in the standings. A locator that is taken is replaced."""
    wanted = [new.attempt.locator for new in attempts]
    taken = {
        row[0] for row in execute_in(database, "SELECT locator FROM attempts WHERE locator IN", (), wanted)
    }
    for new in attempts:
        if new.attempt.locator in taken:
            new.attempt.locator = new_locator()
        taken.add(new.attempt.locator)
    columns = (
        "attempts (locator, run, experiment, eval, number, verdict, started_at, duration, cost, "
        "fingerprint, basis, case_digest, reads, summary, evidence_blob, evidence)"
    )
    insert(database, columns, [_row(run, new) for new in attempts])
    servers = {(new.attempt.experiment, run, one) for new in attempts for one in new.attempt.servers}
    insert(database, "called_servers", sorted(servers), "ON CONFLICT DO NOTHING")
    count_attempts(database, run, [new.attempt for new in attempts if new.is_result])


def _row(run: int, new: NewAttempt) -> Row:
    attempt = new.attempt
    return (
        attempt.locator,
        run if new.is_result else NO_RUN,
        attempt.experiment,
        attempt.eval,
        attempt.number,
        attempt.verdict,
        attempt.started_at,
        attempt.duration,
        attempt.cost if attempt.HasField("cost") and not math.isnan(attempt.cost) else None,
        new.fingerprint,
        new.basis,
        new.case_digest,
        _reads_as_json(*new.reads.items()) if new.reads else "",
        attempt.SerializeToString(),
        new.evidence_blob,
        None if new.evidence_blob else new.evidence,
    )


def insert_probe(database: Database, new: NewAttempt) -> None:
    """Stores an attempt of `proveout check` where only its locator finds it: under no experiment or run."""
    attempt = new.attempt
    columns = (
        "attempts (locator, verdict, started_at, duration, summary, evidence_blob, evidence, "
        "run, number, experiment, eval, fingerprint, basis, case_digest, reads)"
    )
    own = attempt.locator, attempt.verdict, attempt.started_at, attempt.duration, attempt.SerializeToString()
    evidence = new.evidence_blob, None if new.evidence_blob else new.evidence
    with database.transaction(Locks()):
        insert(database, columns, [(*own, *evidence, 0, 0, *[""] * 6)], "ON CONFLICT DO NOTHING")


def forget_check(database: Database, run: int) -> None:
    """Deletes a check's run, unless it owes a teardown. Within the caller's transaction."""
    database.execute("DELETE FROM runs WHERE seq = ? AND seq NOT IN (SELECT run FROM teardowns)", (run,))


def stored_of_experiment(database: Database, experiment: str) -> dict[str, list[Stored]]:
    """All of an experiment's attempts: by eval, newest first."""
    return _by_eval(database.execute(f"SELECT {_STORED} FROM attempts WHERE experiment = ?", (experiment,)))


def stored_by_others(
    database: Database, run: int, experiment: str, evals: Sequence[str]
) -> dict[str, list[Stored]]:
    """The attempts that other runs made of these evals: by eval, newest first."""
    query = f"SELECT {_STORED} FROM attempts WHERE run != ? AND experiment = ? AND eval IN"
    return _by_eval(execute_in(database, query, (run, experiment), evals))


def _by_eval(rows: list[Row]) -> dict[str, list[Stored]]:
    grouped: dict[str, list[Stored]] = {}
    for stored in itertools.starmap(Stored, sorted(rows, reverse=True)):
        grouped.setdefault(stored.eval, []).append(stored)
    return grouped


def insert_reuses(database: Database, run: int, attempts: Sequence[int]) -> None:
    """Records that a run reused these attempts."""
    count_reuses(database, run, attempts)
    insert(database, "reuses", [(run, seq) for seq in attempts], "ON CONFLICT DO NOTHING")


def reuses_of(database: Database, experiment: str) -> list[Row]:
    """Each run that reused an attempt of the experiment, with that attempt's seq. Oldest first."""
    query = "SELECT reuses.run, seq FROM attempts CROSS JOIN reuses WHERE attempt = seq AND experiment = ?"
    return sorted(database.execute(query, (experiment,)))


def called_servers(database: Database, experiment: str) -> dict[int, str]:
    """By run, one of the servers that the experiment's agent called in it."""
    query = "SELECT run, min(server) FROM called_servers WHERE experiment = ? GROUP BY run"
    return dict(database.execute(query, (experiment,)))


def insert_bases(database: Database, bases: Mapping[str, Mapping[str, str]]) -> None:
    """Stores, by digest, the named parts of a fingerprint that all cases of an eval function share."""
    rows = [(digest, json.dumps(parts, sort_keys=True)) for digest, parts in sorted(bases.items())]
    insert(database, "bases", rows, "ON CONFLICT DO NOTHING")


def rewrite_attempts(
    database: Database, experiment: str, attempts: Sequence[Stored], bases: Mapping[str, Mapping[str, str]]
) -> None:
    """Stores what these attempts now depend on. Their verdicts and evidence stay as they are."""
    update = "UPDATE attempts SET (fingerprint, basis, case_digest, reads, summary) = (?, ?, ?, ?, ?)"
    with database.transaction(Locks(experiments=[experiment])):
        insert_bases(database, {one.basis: bases[one.basis] for one in attempts})
        for one in attempts:
            row = (one.fingerprint, one.basis, one.case_digest, one.reads_json, one.summary, one.seq)
            database.execute(f"{update} WHERE seq = ?", row)


def read_bases(database: Database, digests: Sequence[str]) -> dict[str, dict[str, str]]:
    rows = execute_in(database, "SELECT digest, parts FROM bases WHERE digest IN", (), digests)
    return {digest: json.loads(parts) for digest, parts in rows}


def read_attempt(database: Database, blobs: Blobs | None, locator: str) -> tuple[Attempt, Evidence]:
    """The attempt that has this locator, and its evidence, which is left empty without `blobs`."""
    locator = "@" + locator.removeprefix("@").lower()
    rows = database.execute(
        "SELECT summary, evidence_blob, evidence FROM attempts WHERE locator = ?", (locator,)
    )
    if not rows:
        message = N_("The store has no attempt {locator}. `proveout show` lists the latest ones.").format(
            locator=locator
        )
        raise not_found("attempt-not-found", message)
    ((summary, evidence_blob, inline),) = rows
    evidence = Evidence() if blobs is None else read_evidence(blobs, evidence_blob, inline)
    type_queries(evidence)
    return Attempt.FromString(summary), evidence
