"""Keeps a check's attempts where only their locators find them: under no experiment, eval or run."""

from proveout_runner.store.attempts import NewAttempt
from proveout_runner.store.database import Database, Locks, insert


def insert_probe(database: Database, new: NewAttempt) -> None:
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
    """A check is a run only for as long as it lasts, or owes a teardown. Within the caller's transaction."""
    database.execute("DELETE FROM runs WHERE seq = ? AND seq NOT IN (SELECT run FROM teardowns)", (run,))
