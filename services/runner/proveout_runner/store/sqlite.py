"""The store's database on SQLite."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_runner.store.database import Database, Locks, Row, disk_full

_LONGEST_LOCK_WAIT = 120.0
# The size of the index that SQLite keeps beside a log that is in use.
_SMALLEST_INDEX = 32768


class SqliteDatabase:
    is_remote = False

    def __init__(self, path: str, clock: Callable[[], float] = time.time) -> None:
        self._path = path
        self._clock = clock
        try:
            self._connection = sqlite3.connect(path, timeout=_LONGEST_LOCK_WAIT, isolation_level=None)
        except sqlite3.Error as error:
            raise _fault(path, error) from error
        try:
            self._use_wal()
            # An announced result must survive a power cut.
            self._connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        except sqlite3.Error as error:
            self.close()
            raise _fault(path, error) from error

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise _fault(self._path, error) from error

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

    def verify(self) -> None:
        if (found := self.execute("PRAGMA quick_check(1)")) != [("ok",)]:
            raise unreadable(self._path, found[0][0].splitlines()[-1])

    def upgrade(self, migrate: Callable[[Database], None]) -> None:
        migrate(self)

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._connection.close()

    def _use_wal(self) -> None:
        """Turns WAL on. SQLite does not wait for that lock itself, and two first runs may want it at once."""
        deadline = time.monotonic() + _LONGEST_LOCK_WAIT
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


class ReadOnlyDatabase(SqliteDatabase):
    """Reads a database that cannot be written to, and makes no file. A transaction raises the reason."""

    def __init__(self, path: Path, reason: Fault) -> None:
        self._path, self._clock, self._reason = str(path), time.time, reason
        self._file = path.resolve()
        self._state = self._state_of_files()
        self._is_a_copy = False
        has_log, has_index = size_of(f"{self._file}-wal"), size_of(f"{self._file}-shm") >= _SMALLEST_INDEX
        # With an index there may be a writer, whose locks are heeded. Without one, it is built in memory.
        how = "immutable=1" if not has_log else "mode=ro" if has_index else "mode=ro&vfs=unix-none"
        try:
            self._connection = sqlite3.connect(
                f"{self._file.as_uri()}?{how}", timeout=_LONGEST_LOCK_WAIT, isolation_level=None, uri=True
            )
        except sqlite3.Error as error:
            raise _fault(self._path, error) from error
        if not has_index:
            self.execute("PRAGMA locking_mode = EXCLUSIVE")

    def is_outdated(self) -> bool:
        """Whether somebody else has written to it since it was opened."""
        return self._state != self._state_of_files()

    @contextlib.contextmanager
    def transaction(self, only: Locks | None = None) -> Iterator[None]:
        if not self._is_a_copy:
            raise self._reason
        with super().transaction(only):
            yield

    def upgrade(self, migrate: Callable[[Database], None]) -> None:
        """Migrates a temporary copy, if the database has an older format, and reads that from then on."""
        try:
            migrate(self)
            return
        except Fault as fault:
            if fault is not self._reason:
                raise
        original, self._connection = self._connection, sqlite3.connect("", isolation_level=None)
        try:
            with contextlib.closing(original):
                original.backup(self._connection)
        except sqlite3.Error as error:
            raise _fault(self._path, error) from error
        self._is_a_copy = True
        migrate(self)
        self._is_a_copy = False

    def _state_of_files(self) -> list[tuple[int, int]]:
        state = []
        for ending in ("", "-wal"):
            with contextlib.suppress(OSError):
                state.append(((found := os.stat(f"{self._file}{ending}")).st_size, found.st_ctime_ns))
        return state


def copy_unused(path: Path, copy: Path) -> None:
    """Copies a database that nobody has open, with what its log holds. It needs no room beside it."""
    try:
        with (
            contextlib.closing(sqlite3.connect(path, timeout=2, isolation_level=None)) as source,
            contextlib.closing(sqlite3.connect(copy)) as target,
        ):
            source.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            source.backup(target)
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise _fault(str(path), error) from error
        message = N_(
            "The disk is full, so cleaning needs the store to itself. "
            "End whatever has it open, such as a run or `proveout view`."
        )
        raise Fault("store-in-use", message) from error


def size_of(path: str | Path) -> int:
    """A file's size, or 0 if there is no such file."""
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def _fault(path: str, error: sqlite3.Error) -> Fault:
    code = getattr(error, "sqlite_errorcode", 0)
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
        return disk_full(path)
    if code & 0xFF in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        return unreadable(path, str(error))
    return Fault(
        "store-failed",
        N_(
            "The store at {path} failed: {error}. "
            "Check that its disk has room and that the folder is writable, then run the same command again."
        ).format(path=path, error=error),
        status=grpc.StatusCode.UNAVAILABLE,
    )


def unreadable(path: str, reason: str) -> Fault:
    message = N_(
        "{path} is damaged, or is no proveout store ({reason_words}). It was left as it is. "
        "Restore it from a backup, move it away to start afresh, or pass --results to use another folder."
    )
    return Fault("store-unreadable", message.format(path=path, reason_words=reason))
