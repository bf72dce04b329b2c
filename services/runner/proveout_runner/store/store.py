"""The store as the runner's event loop sees it: the database has a thread of its own."""

import asyncio
import importlib.util
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from google.protobuf.message import DecodeError

from proveout_common.rpc.faults import LOST_BLOB, Fault
from proveout_common.rpc.places import StorePlace
from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import CleanRequest, CleanResponse, VerifyStoreResponse
from proveout_runner.store.blobs import damaged, named_by, read_evidence
from proveout_runner.store.cleaning import clean
from proveout_runner.store.database import Database, Retrier, Row
from proveout_runner.store.leases import LEASE_SECONDS
from proveout_runner.store.schema import migrate
from proveout_runner.store.sqlite import FolderStore, SqliteDatabase

if TYPE_CHECKING:
    from proveout_runner.store.postgres import SharedStore

_PAGE = "SELECT seq, locator, evidence_blob, evidence FROM attempts WHERE seq < ? ORDER BY seq DESC LIMIT 500"
_MOST_NAMED = 5
# A bucket answers slowly, but many at once.
_READERS = 8

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Store:
    """Runs functions on the database's thread, one at a time.

    A function is called again if the database was interrupted, so it must be safe to repeat. Until something
    is written there is no folder or table, and reading finds nothing.
    """

    def __init__(self, place: StorePlace, lease_seconds: float = LEASE_SECONDS) -> None:
        # Each is called, on the event loop, for as long as the database cannot be reached.
        self.outage_watchers: set[Callable[[], object]] = set()
        self._backend = _backend(place, lease_seconds)
        self.blobs = self._backend.blobs
        self._retrier = Retrier(0 if isinstance(place, Path) else place.outage_seconds, self._on_outage)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="proveout-store")

    async def create(self) -> None:
        await self.call(lambda: self._backend.open(create=True))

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
        self._loop = asyncio.get_running_loop()
        return self._loop.run_in_executor(self._thread, self._retrier.call, function)

    async def clean(self, request: CleanRequest) -> CleanResponse:
        def delete(database: Database) -> CleanResponse:
            return clean(database, self.blobs, request)

        if not await self.call(lambda: self._backend.open(create=False)):
            return CleanResponse()
        return await (
            self.query(delete) if request.dry_run else self.call(lambda: self._backend.shrink(delete))
        )

    async def put_blobs(self, blobs: Mapping[str, bytes]) -> None:
        """Stores blobs, off the database's thread, where a large one would hold up the heartbeat."""

        def put_all() -> None:
            for digest, content in blobs.items():
                self.blobs.put(digest, content)

        await asyncio.to_thread(put_all)

    async def close(self) -> None:
        await self.call(self._backend.close)
        self._thread.shutdown(wait=False)

    def _open(self) -> Database:
        if database := self._backend.open(create=False):
            return database
        migrate(empty := SqliteDatabase(":memory:"))
        return empty

    def _on_outage(self) -> None:
        self._loop.call_soon_threadsafe(lambda: [watcher() for watcher in self.outage_watchers])


def _backend(place: StorePlace, lease_seconds: float) -> "FolderStore | SharedStore":
    if isinstance(place, Path):
        return FolderStore(place)
    if not all(map(importlib.util.find_spec, ("psycopg", "obstore"))):
        message = N_("A store on PostgreSQL needs an extra: run `pip install 'proveout[postgres]'`.")
        raise Fault("store-unsupported", message)
    from proveout_runner.store.postgres import SharedStore

    # A run that is kept waiting by a stalled one must still beat in time.
    return SharedStore(place, longest_stall=max(lease_seconds / 4, 0.5))


async def verify(store: Store) -> VerifyStoreResponse:
    """Finds the attempts whose blobs are missing or damaged. It reads a page at a time, and the blobs on
    other threads, so that a run on this store is not held up."""
    await store.query(_verify_pages)
    sound: set[str] = set()

    def fault_of(row: Row) -> Fault | None:
        _, locator, evidence_blob, inline = row
        try:
            evidence = read_evidence(store.blobs, evidence_blob, inline)
            for digest in named_by(evidence) - sound:
                store.blobs.get(digest)
                sound.add(digest)
        except DecodeError:
            return damaged(locator)
        except Fault as fault:
            if fault.code not in LOST_BLOB:
                raise
            return fault
        return None

    def faults_of(rows: list[Row]) -> list[Fault | None]:
        with ThreadPoolExecutor(_READERS) as readers:
            return list(readers.map(fault_of, rows))

    response, before = VerifyStoreResponse(), 2**62
    while rows := await store.query(lambda database, seq: database.execute(_PAGE, (seq,)), before):
        before = rows[-1][0]
        for (_, locator, *_), fault in zip(rows, await asyncio.to_thread(faults_of, rows), strict=True):
            if fault is None:
                continue
            if not response.damaged_attempts:
                response.error.CopyFrom(fault.error)
            if response.damaged_attempts < _MOST_NAMED:
                response.locators.append(locator)
            response.damaged_attempts += 1
    return response


def _verify_pages(database: Database) -> None:
    """Checks SQLite's file. A server looks after its own."""
    if isinstance(database, SqliteDatabase):
        database.verify()
