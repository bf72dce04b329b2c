"""Finds the attempts whose blobs are missing or damaged."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from google.protobuf.message import DecodeError

from proveout_common.rpc.faults import LOST_BLOB, Fault
from proveout_protos.model_pb2 import Evidence
from proveout_protos.runner_pb2 import VerifyStoreResponse
from proveout_runner.store.blobs import damaged, named_by
from proveout_runner.store.database import Database, Row
from proveout_runner.store.sqlite import SqliteDatabase
from proveout_runner.store.store import Store

_PAGE = 500
_MOST_NAMED = 5
# A bucket answers slowly, but many at once.
_READERS = 8


async def verify(store: Store) -> VerifyStoreResponse:
    """A page at a time, and the blobs on other threads, so that a run on this store is not held up."""
    await store.query(_verify_pages)
    sound: set[str] = set()

    def fault_of(row: Row) -> Fault | None:
        _, locator, evidence_blob, inline = row
        try:
            evidence = Evidence.FromString(store.blobs.get(evidence_blob) if evidence_blob else inline)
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
    while rows := await store.query(_page, before):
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
    """A server looks after its own files."""
    if isinstance(database, SqliteDatabase):
        database.verify()


def _page(database: Database, before: int) -> list[Row]:
    query = (
        "SELECT seq, locator, evidence_blob, evidence FROM attempts WHERE seq < ? ORDER BY seq DESC LIMIT ?"
    )
    return database.execute(query, (before, _PAGE))
