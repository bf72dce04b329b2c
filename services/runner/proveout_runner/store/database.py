"""What the store needs of an SQL database. The rest of the store is plain SQL on top of this."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

Row = tuple[Any, ...]

_Item = TypeVar("_Item")

# Keeps a statement under every database's limit on parameters.
_ROWS_PER_STATEMENT = 500


class Database(Protocol):
    """One connection, used from one thread. Its failures are Faults."""

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Parameters are written as "?"."""

    def transaction(self) -> AbstractContextManager[None]:
        """Excludes every other writer, and is durable once it ends."""

    def now(self) -> float:
        """Unix time on the clock that all of the store's users share."""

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
