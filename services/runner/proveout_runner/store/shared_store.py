"""A store that many hosts can share: PostgreSQL, with the blobs in it or in a bucket."""

import secrets
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.places import DatabasePlace
from proveout_common.text.i18n import N_
from proveout_runner.store.blobs import Blobs, checked, not_found, pack, unpack
from proveout_runner.store.database import Database, Locks, Retrier, Row
from proveout_runner.store.postgres import STEPS, PostgresDatabase
from proveout_runner.store.schema import migrate

# A large blob takes its time to send.
_LONGEST_STALL = 120.0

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


class SharedBlobs:
    """The blobs of a store on PostgreSQL: in a bucket if its first run named one, or else in the database.

    The store records which, so that no two runs can put them in different places. They have a connection of
    their own, so that a large blob does not hold up the heartbeat.
    """

    def __init__(self, place: DatabasePlace) -> None:
        self._place = place
        self._table = _TableBlobs(place)
        self._home: Blobs | None = None

    def settle(self, database: Database) -> None:
        """Before a run: finds the blobs' home, or gives them one, and checks that it can be written to."""
        wanted, query = self._place.blobs, "SELECT bucket, store FROM blob_home"
        known = database.execute(query)
        # Two stores may be given one bucket, and cleaning one must not delete the other's blobs.
        bucket, store = known[0] if known else (wanted, secrets.token_hex(6))
        if wanted not in ("", bucket):
            raise Fault(
                "blobs-elsewhere",
                N_(
                    "This store has its blobs in {home}, not in {wanted}. "
                    "Leave the setting for blobs out, or use a new database."
                ).format(home=bucket or "PostgreSQL", wanted=wanted),
            )
        self._home = self._open(bucket, store, check=True)
        if not known:
            with database.transaction(Locks()):
                insert = "INSERT INTO blob_home VALUES (true, ?, ?) ON CONFLICT DO NOTHING"
                database.execute(insert, (bucket, store))
            # Another first run may have been quicker.
            self.settle(database)

    def put(self, digest: str, content: bytes) -> None:
        home = self._find()
        assert home is not None, "not settled"
        home.put(digest, content)

    def get(self, digest: str) -> bytes:
        if home := self._find():
            return home.get(digest)
        raise not_found(digest)

    def sizes(self) -> Iterator[tuple[str, int]]:
        return home.sizes() if (home := self._find()) else iter(())

    def delete(self, digest: str) -> None:
        if home := self._find():
            home.delete(digest)

    def close(self) -> None:
        self._table.close()

    def _find(self) -> Blobs | None:
        """Where the blobs are. None until the first run has decided that."""
        if self._home is None and self._table.execute("SELECT to_regclass('blob_home')") != [(None,)]:
            for bucket, store in self._table.execute("SELECT bucket, store FROM blob_home"):
                self._home = self._open(bucket, store, check=False)
        return self._home

    def _open(self, bucket: str, store: str, *, check: bool) -> Blobs:
        if not bucket:
            return self._table
        from proveout_runner.store.bucket import BucketBlobs

        blobs = BucketBlobs(f"{bucket}/{store}", self._place.environ, self._place.outage_seconds)
        if check:
            blobs.check()
        return blobs


class _TableBlobs:
    def __init__(self, place: DatabasePlace) -> None:
        self._database = PostgresDatabase(place, _LONGEST_STALL, known_good=True)
        self._retrier = Retrier(place.outage_seconds)
        self._turn = threading.Lock()

    def put(self, digest: str, content: bytes) -> None:
        row = (checked(digest), pack(content))

        def insert() -> None:
            with self._database.transaction(Locks()):
                self._database.execute(
                    "INSERT INTO blobs VALUES (?, ?) ON CONFLICT (digest) "
                    "DO UPDATE SET content = excluded.content WHERE blobs.content <> excluded.content",
                    row,
                )

        with self._turn:
            self._retrier.call(insert)

    def get(self, digest: str) -> bytes:
        for (packed,) in self.execute("SELECT content FROM blobs WHERE digest = ?", checked(digest)):
            return unpack(digest, packed, digest)
        raise not_found(digest)

    def sizes(self) -> Iterator[tuple[str, int]]:
        return iter(self.execute("SELECT digest, length(content) FROM blobs"))

    def delete(self, digest: str) -> None:
        self.execute("DELETE FROM blobs WHERE digest = ?", digest)

    def execute(self, sql: str, *parameters: object) -> list[Row]:
        with self._turn:
            return self._retrier.call(lambda: self._database.execute(sql, parameters))

    def close(self) -> None:
        with self._turn:
            self._database.close()
