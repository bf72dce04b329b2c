"""A store in a folder: SQLite, with the blobs beside it."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_runner.store.blobs import FolderBlobs, sync, write_failed
from proveout_runner.store.database import Database
from proveout_runner.store.schema import migrate
from proveout_runner.store.sqlite import ReadOnlyDatabase, SqliteDatabase, copy_unused, size_of, unreadable

_Result = TypeVar("_Result")

_DATABASE = "results.db"
_OWN_NAMES = ("blobs", "judge", "logs", _DATABASE)
_SMALLEST_PAGE = 512
# Where a database may go while its own disk is full, after TMPDIR.
_SPARE_FOLDERS = ("/var/tmp", "/tmp", "/dev/shm")


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.blobs = FolderBlobs(folder / "blobs")
        self._folder = folder
        self._path = folder / _DATABASE
        self._database: SqliteDatabase | None = None

    def open(self, *, create: bool) -> Database | None:
        """Opens the database. Without `create`, one that cannot be written to is opened for reading."""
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
        if not is_new and size_of(self._path) < _SMALLEST_PAGE and self._holds_more():
            raise self._emptied()
        if not all(os.access(path, os.W_OK) for path in (self._folder, self._path) if path.exists()):
            raise write_failed(self._folder, OSError(errno.EACCES, os.strerror(errno.EACCES)))
        return self._migrated(SqliteDatabase(str(self._path)), is_new=is_new)

    def _migrated(self, database: SqliteDatabase, *, is_new: bool) -> SqliteDatabase:
        try:
            if not (is_new or database.has_table("format")) and any(self.blobs.sizes()):
                raise self._emptied()
            database.upgrade(migrate)
        except BaseException:
            database.close()
            raise
        return database

    def _holds_more(self) -> bool:
        return bool(size_of(f"{self._path}-wal")) or any(self.blobs.sizes())

    def _emptied(self) -> Fault:
        return unreadable(str(self._path), N_("it is empty, though results were stored here"))

    def _shrink_elsewhere(self, delete: Callable[[Database], _Result]) -> _Result:
        """Cleans a copy on another disk, and puts it in place: SQLite needs room even to delete."""
        self.close()
        path = self._path.resolve()
        with self._locked():
            spare = _spare_folder(size_of(path) + size_of(f"{path}-wal"), self._folder)
            copy = spare / _DATABASE
            try:
                copy_unused(path, copy)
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
    """Replaces the database with its cleaned copy.

    With no room for both, a link to the copy stands in between. So the store is whole at each step.
    """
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
