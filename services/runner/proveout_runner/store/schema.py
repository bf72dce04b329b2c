"""The store's tables, as the steps that lead from each format to the next.

A released step never changes: a new format is a new step at the end.
"""

from collections.abc import Sequence

from proveout_common.host.version import VERSION
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_runner.store.database import Database

_FORMAT_1 = (
    # record is a RunRecord.
    "CREATE TABLE runs (seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, record BLOB NOT NULL)",
    # summary is an Attempt. Its Evidence is in evidence if small, or else in the blob evidence_blob.
    # reads is JSON: path → digest.
    """CREATE TABLE attempts (
        seq INTEGER PRIMARY KEY, locator TEXT NOT NULL UNIQUE, run INTEGER NOT NULL,
        experiment TEXT NOT NULL, eval TEXT NOT NULL, number INTEGER NOT NULL,
        verdict INTEGER NOT NULL, started_at REAL NOT NULL, duration REAL NOT NULL, cost REAL,
        fingerprint TEXT NOT NULL, basis TEXT NOT NULL, case_digest TEXT NOT NULL, reads TEXT NOT NULL,
        summary BLOB NOT NULL, evidence_blob TEXT, evidence BLOB)""",
    # Holds all that decides which attempts are the latest, so that finding them reads no evidence.
    "CREATE INDEX attempts_by_eval ON attempts (experiment, eval, number, run)",
    "CREATE INDEX attempts_by_run ON attempts (run)",
    "CREATE TABLE reuses (run INTEGER, attempt INTEGER, PRIMARY KEY (run, attempt)) WITHOUT ROWID",
    "CREATE INDEX reuses_by_attempt ON reuses (attempt, run)",
    # The latest results, summed up: see standings.py.
    """CREATE TABLE cells (
        place TEXT, experiment TEXT, eval TEXT NOT NULL, run INTEGER NOT NULL,
        passed INTEGER NOT NULL, failed INTEGER NOT NULL, errored INTEGER NOT NULL, skipped INTEGER NOT NULL,
        pricing INTEGER NOT NULL, cost REAL NOT NULL, duration REAL NOT NULL, locator TEXT NOT NULL,
        PRIMARY KEY (place, experiment)) WITHOUT ROWID""",
    """CREATE TABLE standings (
        experiment TEXT, run INTEGER, passed INTEGER, failed INTEGER, errored INTEGER, skipped INTEGER,
        pricing INTEGER, evals INTEGER NOT NULL, cost REAL, duration REAL,
        PRIMARY KEY (experiment, run, passed, failed, errored, skipped, pricing)) WITHOUT ROWID""",
    # The parts of a fingerprint that all cases of a function share, as JSON: name → digest.
    "CREATE TABLE bases (digest TEXT PRIMARY KEY, parts TEXT NOT NULL)",
    # receipt is the number of the run's last exchange that was committed.
    """CREATE TABLE holders (
        run INTEGER PRIMARY KEY, process TEXT NOT NULL, heartbeat REAL NOT NULL, receipt INTEGER)""",
    """CREATE TABLE leases (
        experiment TEXT, eval TEXT, run INTEGER NOT NULL, token INTEGER NOT NULL,
        PRIMARY KEY (experiment, eval)) WITHOUT ROWID""",
    """CREATE TABLE slots (
        experiment TEXT, run INTEGER, eval TEXT, number INTEGER,
        PRIMARY KEY (experiment, run, eval, number)) WITHOUT ROWID""",
    "CREATE TABLE teardowns (experiment TEXT, run INTEGER, PRIMARY KEY (experiment, run)) WITHOUT ROWID",
    """CREATE TABLE spending (
        run_group TEXT, experiment TEXT, run TEXT, dollars REAL NOT NULL,
        PRIMARY KEY (run_group, experiment, run)) WITHOUT ROWID""",
)

_FORMAT_2 = (
    # The slots of a group's runs are what it has in flight.
    "ALTER TABLE slots ADD COLUMN run_group TEXT",
    "ALTER TABLE spending ADD COLUMN priced INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE spending ADD COLUMN unpriced INTEGER NOT NULL DEFAULT 0",
    # For recall: see answers.py. response is a ModelResponse, compressed.
    """CREATE TABLE answers (
        experiment TEXT, eval TEXT, number INTEGER, place INTEGER, run TEXT NOT NULL,
        version TEXT NOT NULL, endpoint TEXT NOT NULL, request TEXT NOT NULL,
        is_exposed INTEGER NOT NULL, is_spare INTEGER NOT NULL, redraws INTEGER NOT NULL,
        answered_at REAL NOT NULL, lost REAL NOT NULL, response BLOB NOT NULL,
        PRIMARY KEY (experiment, eval, number, place))""",
    # When a conversation of the experiment last came to rest on a model server's state.
    "CREATE TABLE server_state (experiment TEXT PRIMARY KEY, run TEXT NOT NULL, seen_at REAL NOT NULL)",
    # Attempt.servers, gathered by run.
    """CREATE TABLE called_servers (
        experiment TEXT, run INTEGER, server TEXT, PRIMARY KEY (experiment, run, server)) WITHOUT ROWID""",
)

STEPS: tuple[Sequence[str], ...] = (_FORMAT_1, _FORMAT_2)


def migrate(database: Database, steps: Sequence[Sequence[str]] = STEPS) -> None:
    """Brings the store to the current format, all at once or not at all."""
    if database.has_table("format") and _version(database, len(steps)) == len(steps):
        return
    with database.transaction():
        if not database.has_table("format"):
            database.execute("CREATE TABLE format (version INTEGER NOT NULL, written_by TEXT NOT NULL)")
        for step in steps[_version(database, len(steps)) :]:
            for statement in step:
                database.execute(statement)
        database.execute("DELETE FROM format")
        database.execute("INSERT INTO format VALUES (?, ?)", (len(steps), VERSION))


def _version(database: Database, newest: int) -> int:
    ((found, written_by),) = database.execute("SELECT version, written_by FROM format") or [(0, "")]
    if found > newest:
        message = N_(
            "This store has format {found}, from proveout {version}, and this proveout reads up to "
            "format {newest}. Upgrade proveout, or pass --results to use another folder."
        )
        raise Fault("store-too-new", message.format(found=found, version=written_by, newest=newest))
    return int(found)
