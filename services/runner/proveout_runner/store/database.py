"""What the store needs of an SQL database. The rest of the store is plain SQL on top of this."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

import grpc

from proveout_common.host.logs import log
from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_, sentences
from proveout_runner.model.faults import unavailable

_Result = TypeVar("_Result")

Row = tuple[Any, ...]

_Item = TypeVar("_Item")

# Keeps a statement under every database's limit on parameters.
_ROWS_PER_STATEMENT = 500


class Locks(NamedTuple):
    """What a transaction must have to itself. Rows that only their own run writes need no lock."""

    # Each an experiment and an eval: their lease, attempts and cell.
    pairs: Collection[tuple[str, str]] = ()
    # Every pair of these.
    experiments: Collection[str] = ()
    # The slots of these experiments.
    slots: Collection[str] = ()


class Database(Protocol):
    """One connection, used from one thread. Its failures are Faults."""

    # Whether all of its users can be cut off from it, and still live.
    is_remote: bool

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Runs one statement, and returns its rows. Parameters are written as "?"."""

    def transaction(self, only: Locks | None = None) -> AbstractContextManager[None]:
        """A transaction that excludes all other writers, or at least those whose locks overlap `only`. It is
        durable once it ends."""

    def now(self) -> float:
        """Unix time on the clock that all of the store's users share."""

    def has_table(self, name: str) -> bool: ...

    def compact(self) -> None:
        """Gives free space back."""

    def close(self) -> None: ...


def insert(database: Database, into: str, rows: Sequence[Row], on_conflict: str = "") -> None:
    """Inserts rows, many to a statement, since the cost is mostly per statement."""
    for chunk in chunks(rows):
        values = ",".join([f"({marks(chunk[0])})"] * len(chunk))
        database.execute(
            f"INSERT INTO {into} VALUES {values} {on_conflict}", [value for row in chunk for value in row]
        )


def execute_in(database: Database, sql: str, parameters: Row, values: Sequence[object]) -> list[Row]:
    """Runs a statement that ends in "IN", for any number of values."""
    return [
        row
        for chunk in chunks(values)
        for row in database.execute(f"{sql} ({marks(chunk)})", [*parameters, *chunk])
    ]


def chunks(items: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    return (items[at : at + _ROWS_PER_STATEMENT] for at in range(0, len(items), _ROWS_PER_STATEMENT))


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def disk_full(path: str) -> Fault:
    message = N_(
        "The disk that holds {path} is full. Every result that was reported is safe. "
        "Free some space, then run the same command again to go on."
    )
    return unavailable("disk-full", message.format(path=path))


class Interruption(Fault):
    """A failure of the database that may pass. If it struck a commit, that may have taken effect."""

    def __init__(self, message: str, *, unreachable: bool) -> None:
        super().__init__("store-failed", message, status=grpc.StatusCode.UNAVAILABLE)
        self.unreachable = unreachable


class Retrier:
    """Rides out a database that is away for up to `seconds`. It calls a function again after each
    Interruption, so the function must be safe to repeat."""

    def __init__(self, seconds: float, on_outage: Callable[[], None] = lambda: None) -> None:
        self._seconds = seconds
        self._on_outage = on_outage
        # Calls that queued up during an outage share its deadline, and do not each wait it out.
        self._deadline = self._last_failure = -float("inf")

    def call(self, function: Callable[[], _Result]) -> _Result:
        if time.monotonic() - self._last_failure > self._seconds:
            self._deadline = float("inf")
        retries = itertools.count()
        while True:
            try:
                result = function()
            except Interruption as interruption:
                self._wait(interruption, next(retries))
            else:
                self._deadline = float("inf")
                return result

    def _wait(self, interruption: Interruption, retry: int) -> None:
        self._last_failure = now = time.monotonic()
        self._deadline = min(self._deadline, now + self._seconds)
        if now >= self._deadline:
            advice = N_(
                "It was tried for {seconds} s. Every result that was reported is safe. "
                "When the database is back, run the same command again to go on."
            ).format(seconds=f"{self._seconds:g}")
            raise unavailable("store-failed", sentences(str(interruption), advice))
        # A first failure is often just a connection that was closed while it lay idle.
        if retry == 1:
            log().warning("store interrupted", reason=str(interruption))
        if retry and interruption.unreachable:
            self._on_outage()
        time.sleep(backoff(min(retry, 8), first=0.02, longest=0.5))
