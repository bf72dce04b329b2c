"""A store in a folder: SQLite, with the blobs beside it."""

import os
from pathlib import Path

from proveout_runner.store.blobs import FolderBlobs, write_failed
from proveout_runner.store.database import Database
from proveout_runner.store.schema import migrate
from proveout_runner.store.sqlite import SqliteDatabase

_DATABASE = "results.db"
_OWN_NAMES = ("blobs", "judge", "logs", _DATABASE)


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.blobs = FolderBlobs(folder / "blobs")
        self._folder = folder
        self._database: Database | None = None

    def open(self, *, create: bool) -> Database | None:
        if create:
            self._make_folder()
        path = self._folder / _DATABASE
        if self._database is None and (create or path.exists()):
            database = SqliteDatabase(str(path))
            try:
                migrate(database)
            except BaseException:
                database.close()
                raise
            self._database = database
        return self._database

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _make_folder(self) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # A folder that also holds the user's files must not be hidden from git.
            if all(name.startswith(_OWN_NAMES) for name in os.listdir(self._folder)):
                (self._folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise write_failed(self._folder, error) from error
