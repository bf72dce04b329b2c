"""The store as the runner's event loop sees it: the database has a thread of its own."""

import asyncio
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from proveout_runner.store.blobs import Blobs, FolderBlobs, write_failed
from proveout_runner.store.database import Database
from proveout_runner.store.schema import migrate
from proveout_runner.store.sqlite import SqliteDatabase

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_DATABASE = "results.db"
_OWN_NAMES = ("blobs", "judge", "logs", _DATABASE)


class Store:
    """Until something is written there is no folder, and reading finds nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.blobs: Blobs = FolderBlobs(folder / "blobs")
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="proveout-store")
        self._database: Database | None = None

    async def create(self) -> None:
        await self.call(self._create)

    async def query(
        self,
        function: Callable[Concatenate[Database, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Calls a function with the database, on the database's thread."""
        return await self.call(lambda: function(self._open(), *args, **kwargs))

    def call(self, function: Callable[[], _Result]) -> asyncio.Future[_Result]:
        """Calls a function on the database's thread. Calls run in the order in which they were made."""
        return asyncio.get_running_loop().run_in_executor(self._thread, function)

    async def put_blobs(self, blobs: Mapping[str, bytes]) -> None:
        """Not on the database's thread, where a large one would hold up the heartbeat."""

        def put_all() -> None:
            for digest, content in blobs.items():
                self.blobs.put(digest, content)

        await asyncio.to_thread(put_all)

    async def close(self) -> None:
        if self._database:
            await self.call(self._database.close)
        self._thread.shutdown(wait=False)

    def _create(self) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            # A folder that also holds the user's files must not be hidden from git.
            if all(name.startswith(_OWN_NAMES) for name in os.listdir(self._folder)):
                (self._folder / ".gitignore").write_text("*\n")
        except OSError as error:
            raise write_failed(self._folder, error) from error
        self._open(create=True)

    def _open(self, *, create: bool = False) -> Database:
        if self._database:
            return self._database
        path = self._folder / _DATABASE
        on_disk = create or path.exists()
        database = SqliteDatabase(str(path) if on_disk else ":memory:")
        try:
            migrate(database)
        except BaseException:
            database.close()
            raise
        if on_disk:
            self._database = database
        return database
