"""Writes and reads the model answers that are kept for recall. model_requests/recall.py has the rules.

An answer is committed as it arrives, long before its attempt is. Of its request only a digest is stored.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from proveout_common.host.logs import log
from proveout_protos.requests_pb2 import ModelResponse
from proveout_runner.model.scheduling import Ticket
from proveout_runner.store.blobs import pack
from proveout_runner.store.database import Database, Locks, Row, execute_in, insert
from proveout_runner.store.sqlite import SqliteDatabase
from proveout_runner.store.store import Store

_OF_THE_ATTEMPT = "experiment = ? AND eval = ? AND number = ?"


class Kept(NamedTuple):
    """One stored answer, without its body."""

    # Orders an attempt's answers as their requests began, over all its tries.
    place: int
    # The id of the run that paid for it.
    run: str
    # Digests: of the agent's version, of the server's origin, and of the request.
    version: str
    endpoint: str
    request: str
    # 1 if the answer could have led on to something that only the server holds.
    is_exposed: int
    # 1 if the attempt's latest result did not use it.
    is_spare: int
    # As in Attempt.
    redraws: int
    answered_at: float
    # For a request that a timeout cut, and which has no answer: how long it had taken.
    lost: float


_COLUMNS = ", ".join(Kept._fields)


class Answers:
    """One run's access to the stored answers. All changes that are ready go in one transaction."""

    def __init__(self, store: Store, run: str) -> None:
        self.run = run
        self._store = store
        self._changes: list[Callable[[Database], object]] = []
        self._new: list[tuple[Row, bytes]] = []
        self._writing: asyncio.Task[None] | None = None
        # Set once the changes that wait now are committed.
        self._committed = asyncio.Event()
        # By attempt: the commit of its latest change, until that is over.
        self._awaited: dict[Ticket, asyncio.Event] = {}
        self._on_servers: set[str] = set()
        self._ruled_out: set[str] = set()

    async def of(self, ticket: Ticket) -> list[Kept]:
        """An attempt's answers, in order. One that `note_server_state` has ruled out has no request."""
        await self.flush(ticket)
        return await self._store.query(_read_kept, ticket)

    async def response(self, ticket: Ticket, place: int) -> ModelResponse | None:
        """None if it is gone or damaged."""
        return await self._store.query(_read_response, ticket, place)

    def add(self, ticket: Ticket, kept: Kept, response: bytes = b"") -> None:
        if ticket.experiment not in self._ruled_out:
            self._new.append(((*ticket, *kept), response))
            self._write_soon(ticket)

    def drop(self, ticket: Ticket, places: Sequence[int]) -> None:
        self._alter(ticket, "DELETE FROM answers", places)

    def set_spare(self, ticket: Ticket, places: Sequence[int], *, is_spare: bool) -> None:
        self._alter(ticket, f"UPDATE answers SET is_spare = {int(is_spare)}", places)

    def forget(self, ticket: Ticket) -> None:
        """Deletes all that other runs have kept for an attempt."""
        sql = f"DELETE FROM answers WHERE {_OF_THE_ATTEMPT} AND run != ?"
        self._changes.append(lambda database: database.execute(sql, (*ticket, self.run)))
        self._write_soon(ticket)

    def rule_out(self, ticket: Ticket) -> None:
        """Deletes all of the experiment's answers, and keeps no more of them in this run."""
        if ticket.experiment not in self._ruled_out:
            self._ruled_out.add(ticket.experiment)
            sql = "DELETE FROM answers WHERE experiment = ?"
            self._changes.append(lambda database: database.execute(sql, ticket[:1]))
            self._write_soon(ticket)

    def note_server_state(self, ticket: Ticket) -> None:
        """Rules out the experiment's exposed answers: this run's, and all earlier ones."""
        if ticket.experiment not in self._on_servers:
            self._on_servers.add(ticket.experiment)
            row = (ticket.experiment, self.run, time.time())
            replace = "ON CONFLICT (experiment) DO UPDATE SET run = excluded.run, seen_at = excluded.seen_at"
            self._changes.append(lambda database: insert(database, "server_state", [row], replace))
            self._write_soon(ticket)

    async def flush(self, ticket: Ticket) -> None:
        """Returns once the attempt's changes so far are committed, or have failed."""
        if committed := self._awaited.get(ticket):
            await committed.wait()

    def _alter(self, ticket: Ticket, statement: str, places: Sequence[int]) -> None:
        if places:
            sql = f"{statement} WHERE {_OF_THE_ATTEMPT} AND place IN"
            self._changes.append(lambda database: execute_in(database, sql, ticket, places))
            self._write_soon(ticket)

    def _write_soon(self, ticket: Ticket) -> None:
        self._awaited[ticket] = self._committed
        if self._writing is None:
            self._writing = asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._changes or self._new:
            changes, new, committed = self._changes, self._new, self._committed
            self._changes, self._new, self._committed = [], [], asyncio.Event()
            try:
                await self._store.query(_commit, changes, new)
            except Exception as error:
                # The run's next claim or commit meets it too, and that decides what it means.
                log().warning("answers not stored", reason=str(error))
            self._awaited = {one: event for one, event in self._awaited.items() if event is not committed}
            committed.set()
        self._writing = None


def _commit(
    database: Database, changes: Sequence[Callable[[Database], object]], new: Sequence[tuple[Row, bytes]]
) -> None:
    rows = [(*row, pack(response)) for row, response in new]
    # The attempt's next request waits for this, and must not wait for a disk.
    quickly = database.unsynced() if isinstance(database, SqliteDatabase) else contextlib.nullcontext()
    with quickly, database.transaction(Locks()):
        into = f"answers (experiment, eval, number, {_COLUMNS}, response)"
        insert(database, into, rows, "ON CONFLICT DO NOTHING")
        for change in changes:
            change(database)


def _read_kept(database: Database, ticket: Ticket) -> list[Kept]:
    query = f"SELECT {_COLUMNS} FROM answers WHERE {_OF_THE_ATTEMPT} ORDER BY place"
    found = [Kept(*row) for row in database.execute(query, ticket)]
    if any(one.is_exposed for one in found):
        query = "SELECT run, seen_at FROM server_state WHERE experiment = ?"
        for run, seen_at in database.execute(query, ticket[:1]):
            found = [
                one._replace(request="")
                if one.is_exposed and (one.run == run or one.answered_at <= seen_at)
                else one
                for one in found
            ]
    return found


def _read_response(database: Database, ticket: Ticket, place: int) -> ModelResponse | None:
    from proveout_common.host import zstd

    query = f"SELECT response FROM answers WHERE {_OF_THE_ATTEMPT} AND place = ?"
    for (packed,) in database.execute(query, (*ticket, place)):
        with contextlib.suppress(zstd.ZstdError, DecodeError):
            return ModelResponse.FromString(zstd.decompress(packed))
    return None


def has_answers(database: Database, experiment: str) -> bool:
    return bool(database.execute("SELECT 1 FROM answers WHERE experiment = ? LIMIT 1", (experiment,)))
