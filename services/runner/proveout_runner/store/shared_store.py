"""A store that many hosts can share: PostgreSQL, with the blobs in it or in a bucket."""

from collections.abc import Callable
from typing import TypeVar

from proveout_common.rpc.places import DatabasePlace
from proveout_runner.store.database import Database
from proveout_runner.store.postgres import PostgresDatabase
from proveout_runner.store.postgres_dialect import STEPS
from proveout_runner.store.schema import migrate
from proveout_runner.store.shared_blobs import SharedBlobs

_Result = TypeVar("_Result")


class SharedStore:
    def __init__(self, place: DatabasePlace, longest_stall: float) -> None:
        self.blobs = SharedBlobs(place)
        self._database = PostgresDatabase(place, longest_stall)
        self._is_current = False

    def open(self, *, create: bool) -> Database | None:
        if not self._is_current:
            if not (create or self._database.has_table("format")):
                return None
            migrate(self._database, STEPS)
            self._is_current = True
        if create:
            self.blobs.settle(self._database)
        return self._database

    def shrink(self, delete: Callable[[Database], _Result]) -> _Result:
        result = delete(self._database)
        self._database.compact()
        return result

    def close(self) -> None:
        self._database.close()
        self.blobs.close()
