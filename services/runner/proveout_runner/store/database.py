"""What the store needs of an SQL database. The rest of the store is plain SQL on top of this."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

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
        """Parameters are written as "?"."""

    def transaction(self, only: Locks | None = None) -> AbstractContextManager[None]:
        """Excludes every other writer, or at least those whose locks overlap. Durable once it ends."""

    def now(self) -> float:
        """Unix time on the clock that all of the store's users share."""

    def has_table(self, name: str) -> bool: ...

    def compact(self) -> None:
        """Gives free space back."""

    def close(self) -> None: ...


def insert(database: Database, into: str, rows: Sequence[Row], on_conflict: str = "") -> None:
    """Many rows to a statement: the cost is mostly per statement."""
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
