"""A store in a folder: an SQLite database, with the blobs beside it."""

import contextlib
import errno
import fcntl
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_runner.model.faults import unavailable
from proveout_runner.store.blobs import FolderBlobs, sync, write_failed
from proveout_runner.store.database import Database, Locks, Row, disk_full
from proveout_runner.store.schema import migrate

_Result = TypeVar("_Result")

_DATABASE = "results.db"
_OWN_NAMES = ("blobs", "judge", "logs", _DATABASE)
_SMALLEST_PAGE = 512
# Where a database may go while its own disk is full, after TMPDIR.
_SPARE_FOLDERS = ("/var/tmp", "/tmp", "/dev/shm")

_LONGEST_LOCK_WAIT = 120.0
# The size of the index that SQLite keeps beside a log that is in use.
_SMALLEST_INDEX = 32768


class SqliteDatabase:
    """The store's Database on SQLite."""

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

    @contextlib.contextmanager
    def unsynced(self) -> Iterator[None]:
        """Commits within it survive a killed process at once, and a power cut after the next commit."""
        self.execute("PRAGMA synchronous = NORMAL")
        try:
            yield
        finally:
            self.execute("PRAGMA synchronous = FULL")

    def now(self) -> float:
        return self._clock()

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def compact(self) -> None:
        self.execute("VACUUM")
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def verify(self) -> None:
        if (found := self.execute("PRAGMA quick_check(1)")) != [("ok",)]:
            raise _unreadable(self._path, found[0][0].splitlines()[-1])

    def upgrade(self) -> None:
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
        has_log, has_index = _size_of(f"{self._file}-wal"), _size_of(f"{self._file}-shm") >= _SMALLEST_INDEX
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

    def upgrade(self) -> None:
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


class FolderStore:
    """Opens the store in a folder, makes it if need be, and cleans it even on a full disk."""

    def __init__(self, folder: Path) -> None:
        self.blobs = FolderBlobs(folder / "blobs")
        self._folder = folder
        self._path = folder / _DATABASE
        self._database: SqliteDatabase | None = None

    def open(self, *, create: bool) -> Database | None:
        """The database, if there is one. Without `create`, one that cannot be written opens for reading."""
        if create:
            self._make_folder()
        if isinstance(self._database, ReadOnlyDatabase) and (create or self._database.is_outdated()):
            self.close()
        if self._database is None and (create or os.path.lexists(self._path)):
            with self._locked():
                try:
                    self._database = self._open_to_write()
                except Fault as fault:
                    if create or fault.code not in ("store-failed", "disk-full"):
                        raise
                    self._database = self._migrated(ReadOnlyDatabase(self._path, fault), is_new=False)
        return self._database

    def shrink(self, delete: Callable[[Database], _Result]) -> _Result:
        """Calls a function that deletes from a store that exists, and gives the space back."""
        database = self.open(create=False)
        assert database, "no store"
        try:
            result = delete(database)
        except Fault as fault:
            if fault.code != "disk-full":
                raise
            return self._shrink_elsewhere(delete)
        try:
            database.compact()
        except Fault as fault:
            if fault.code != "disk-full":
                raise
            # The deleting is done. If this fails too, later runs fill the pages that it freed.
            with contextlib.suppress(Fault):
                self._shrink_elsewhere(lambda _: None)
        return result

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _open_to_write(self) -> SqliteDatabase:
        is_new = not os.path.lexists(self._path)
        # SQLite would start such a file anew, and delete its log.
        if not is_new and _size_of(self._path) < _SMALLEST_PAGE and self._holds_more():
            raise self._emptied()
        if not all(os.access(path, os.W_OK) for path in (self._folder, self._path) if path.exists()):
            raise write_failed(self._folder, OSError(errno.EACCES, os.strerror(errno.EACCES)))
        return self._migrated(SqliteDatabase(str(self._path)), is_new=is_new)

    def _migrated(self, database: SqliteDatabase, *, is_new: bool) -> SqliteDatabase:
        try:
            if not (is_new or database.has_table("format")) and any(self.blobs.sizes()):
                raise self._emptied()
            database.upgrade()
        except BaseException:
            database.close()
            raise
        return database

    def _holds_more(self) -> bool:
        return bool(_size_of(f"{self._path}-wal")) or any(self.blobs.sizes())

    def _emptied(self) -> Fault:
        return _unreadable(str(self._path), N_("it is empty, though results were stored here"))

    def _shrink_elsewhere(self, delete: Callable[[Database], _Result]) -> _Result:
        """Cleans a copy on another disk, and puts it in place: SQLite needs room even to delete."""
        self.close()
        path = self._path.resolve()
        with self._locked():
            spare = _spare_folder(_size_of(path) + _size_of(f"{path}-wal"), self._folder)
            copy = spare / _DATABASE
            try:
                _copy_unused(path, copy)
                with contextlib.closing(SqliteDatabase(str(copy))) as database:
                    # The copy is thrown away if anything fails, so it needs no journal until the end.
                    database.execute("PRAGMA journal_mode = OFF")
                    database.execute("PRAGMA temp_store = MEMORY")
                    migrate(database)
                    result = delete(database)
                    database.compact()
                    database.execute("PRAGMA journal_mode = WAL")
                _move_back(copy, path)
            except OSError as error:
                raise write_failed(self._folder, error) from error
            finally:
                if not path.is_symlink():
                    shutil.rmtree(spare, ignore_errors=True)
        return result

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps others from opening a database that is half made, or is being replaced."""
        with contextlib.ExitStack() as exits:
            # A folder that cannot be locked can still be read.
            with contextlib.suppress(OSError):
                exits.callback(os.close, descriptor := os.open(self._folder, os.O_RDONLY))
                exits.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def _make_folder(self) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # A folder that also holds the user's files must not be hidden from git.
            if all(name.startswith(_OWN_NAMES) for name in os.listdir(self._folder)):
                (self._folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise write_failed(self._folder, error) from error


def _spare_folder(size: int, store: Path) -> Path:
    for parent in (os.environ.get("TMPDIR", ""), *_SPARE_FOLDERS):
        with contextlib.suppress(OSError):
            if shutil.disk_usage(parent).free > 2 * size:
                return Path(tempfile.mkdtemp(prefix="proveout-", dir=parent)).absolute()
    message = N_(
        "The disk that holds {folder} is full, and cleaning needs {size} MiB for a moment. "
        "Set TMPDIR to a folder on a disk that has that much room."
    )
    raise Fault("disk-full", message.format(folder=store, size=(2 * size >> 20) + 1))


def _move_back(copy: Path, path: Path) -> None:
    """Replaces the database with its cleaned copy. With no room for both, a link to the copy stands in
    between. So the store is whole at each step."""
    draft = path.with_name(f"{path.name}.new")
    before = path.stat()
    sync(copy)
    sync(copy.parent)
    draft.unlink(missing_ok=True)
    draft.symlink_to(copy)
    draft.replace(path)
    for ending in ("-wal", "-shm"):
        Path(f"{path}{ending}").unlink(missing_ok=True)
    sync(path.parent)
    try:
        shutil.copyfile(copy, draft)
        draft.chmod(before.st_mode)
        with contextlib.suppress(PermissionError):
            os.chown(draft, before.st_uid, before.st_gid)
        sync(draft)
    except OSError as error:
        draft.unlink(missing_ok=True)
        message = N_(
            "The cleaned results could not be put back: {reason}. They are whole in {copy}, to which {path} "
            "now links. Free some space, then move that file in place of the link."
        )
        raise Fault("disk-full", message.format(reason=error.strerror, copy=copy, path=path)) from error
    draft.replace(path)
    sync(path.parent)


def _copy_unused(path: Path, copy: Path) -> None:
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


def _size_of(path: str | Path) -> int:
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
        return _unreadable(path, str(error))
    message = N_(
        "The store at {path} failed: {error}. "
        "Check that its disk has room and that the folder is writable, then run the same command again."
    )
    return unavailable("store-failed", message.format(path=path, error=error))


def _unreadable(path: str, reason: str) -> Fault:
    message = N_(
        "{path} is damaged, or is no proveout store ({reason_words}). It was left as it is. "
        "Restore it from a backup, move it away to start afresh, or pass --results to use another folder."
    )
    return Fault("store-unreadable", message.format(path=path, reason_words=reason))
