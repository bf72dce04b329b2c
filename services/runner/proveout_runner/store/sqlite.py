"""The store's database on SQLite."""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence

import grpc

from proveout_common.faults import Fault
from proveout_runner.store.database import Locks, Row

_LONGEST_LOCK_WAIT = 120.0


class SqliteDatabase:
    is_remote = False

    def __init__(self, path: str, clock: Callable[[], float] = time.time) -> None:
        self._path = path
        self._clock = clock
        try:
            self._connection = sqlite3.connect(path, timeout=_LONGEST_LOCK_WAIT, isolation_level=None)
            self._use_wal()
        except sqlite3.Error as error:
            raise self._fault(error) from error
        # An announced result must survive a power cut.
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA fullfsync = ON")

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._fault(error) from error

    @contextlib.contextmanager
    def transaction(self, only: Locks | None = None) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with contextlib.suppress(sqlite3.Error):
                self._connection.rollback()
            raise

    def now(self) -> float:
        return self._clock()

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def compact(self) -> None:
        self.execute("VACUUM")
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._connection.close()

    def _use_wal(self) -> None:
        """SQLite does not wait for this lock itself, and two first runs may want it at once."""
        deadline = time.monotonic() + _LONGEST_LOCK_WAIT
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _fault(self, error: sqlite3.Error) -> Fault:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL:
            return disk_full(self._path)
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            return Fault(
                "store-unreadable",
                f"{self._path} is damaged, or is no proveout store ({error}). It was left as it is. "
                "Move it away to start afresh, or pass --results to use another folder.",
            )
        return Fault(
            "store-failed",
            f"The store at {self._path} failed: {error}. "
            "Check that its disk has room and that the folder is writable, then run the same command again.",
            status=grpc.StatusCode.UNAVAILABLE,
        )


def disk_full(path: str) -> Fault:
    return Fault(
        "disk-full",
        f"The disk that holds {path} is full. Every result that was reported is safe. "
        "Free some space, then run the same command again to go on.",
        status=grpc.StatusCode.UNAVAILABLE,
    )
