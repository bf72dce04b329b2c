"""A store that many hosts can share: PostgreSQL, with the blobs in it or in a bucket."""

import contextlib
import functools
import hashlib
import itertools
import logging
import re
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.places import DatabasePlace
from proveout_common.text.i18n import N_, sentences
from proveout_runner.model.faults import unavailable
from proveout_runner.store import schema
from proveout_runner.store.blobs import Blobs, checked, not_found, pack, unpack
from proveout_runner.store.database import Database, Interruption, Locks, Retrier, Row, disk_full
from proveout_runner.store.schema import migrate

# So that a server which vanishes without closing its connections is noticed within half a minute.
_DEFAULTS = {
    "fallback_application_name": "proveout",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
# libpq gives no code for a refused connection. A first one is tried again only after these words.
_NOT_YET = ("the database system is", "too many clients", "too many connections", "connection slots")
_BUSY = (errors.LockNotAvailable, errors.DeadlockDetected, errors.SerializationFailure)
# Shutdowns and cancelled statements, broken connections, and a primary that has become a standby.
_PASSING_STATES = ("57", "08", "25P03", "25006")
# The server's table of locks has room for about this many a connection.
_MOST_PAIR_LOCKS = 60
_NOW = "SELECT CAST(extract(epoch FROM clock_timestamp()) AS double precision)"
# A large blob takes its time to send.
_LONGEST_STALL = 120.0

_Result = TypeVar("_Result")

logging.getLogger("psycopg").addHandler(logging.NullHandler())


class SharedStore:
    """Opens the store in a PostgreSQL database, and makes its tables if need be."""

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
            message = N_(
                "This store has its blobs in {home}, not in {wanted}. "
                "Leave the setting for blobs out, or use a new database."
            )
            raise Fault("blobs-elsewhere", message.format(home=bucket or "PostgreSQL", wanted=wanted))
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


class PostgresDatabase:
    """The store's Database on PostgreSQL. A session has no state between transactions: locks and settings end
    with each, and nothing is prepared. So a connection that is lost is simply made again."""

    is_remote = True

    def __init__(self, place: DatabasePlace, longest_stall: float, *, known_good: bool = False) -> None:
        """A transaction that waits for a lock, or for its own process, past `longest_stall` is undone.
        Unless the place is known to be good, a first connection that fails is taken for a mistake."""
        self._place = place
        self._stall_ms = round(min(longest_stall, 3600) * 1000)
        self._known_good = known_good
        self._connection: psycopg.Connection[Row] | None = None
        # Set during a transaction, to the time at which it had its locks.
        self._began: float | None = None

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            cursor = self._connect().execute(_statement(sql), parameters or None)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []
        except psycopg.Error as error:
            raise self._fault(error) from None

    @contextlib.contextmanager
    def transaction(self, only: Locks | None = None) -> Iterator[None]:
        try:
            ((self._began,),) = self.execute(self._opening(only))
            yield
            self.execute("COMMIT")
        except BaseException:
            self._roll_back()
            raise
        finally:
            self._began = None

    def now(self) -> float:
        return self._began or float(self.execute(_NOW)[0][0])

    def has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        return bool(self.execute(query, (name,)))

    def compact(self) -> None:
        self.execute(f"VACUUM ANALYZE {', '.join(_TABLES)}")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _opening(self, only: Locks | None) -> str:
        """The statements that begin a transaction and take its locks, in one round trip. Each later statement
        sees what the locks' last holders committed."""
        locks = ", ".join(
            f"pg_advisory_xact_lock{'' if exclusive else '_shared'}({key})" for key, exclusive in _keys(only)
        )
        # What takes the whole store, such as cleaning, has long work to do between its statements.
        idle_ms = 3_600_000 if only is None else self._stall_ms
        return (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {self._stall_ms}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {idle_ms}; "
            f"SELECT {locks}, CASE current_setting('synchronous_commit') WHEN 'off' "
            f"THEN set_config('synchronous_commit', 'on', true) END; {_NOW}"
        )

    def _roll_back(self) -> None:
        try:
            if self._connection:
                self._connection.rollback()
        except psycopg.Error:
            self.close()

    def _connect(self) -> psycopg.Connection[Row]:
        if self._connection is None:
            self._connection = self._new_connection()
            self._known_good = True
        return self._connection

    def _new_connection(self) -> psycopg.Connection[Row]:
        try:
            connection = psycopg.connect(
                autocommit=True,
                prepare_threshold=None,
                context=_ADAPTERS,
                cursor_factory=psycopg.RawCursor,
                **_parameters(self._place),
            )
        except (psycopg.Error, UnicodeError) as error:
            problem = N_("The store at {place} cannot be reached: {reason}.")
            problem = problem.format(place=self._place, reason=_reason(error))
            if self._known_good or any(words in str(error) for words in _NOT_YET):
                raise Interruption(problem, unreachable=True) from None
            advice = N_("Check the URL and its password, that the server is up and that the database exists.")
            raise unavailable("store-unreachable", sentences(problem, advice)) from None
        encoding = connection.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            connection.close()
            message = N_("The database has the encoding {encoding}. Use one that has UTF8.")
            raise Fault("store-unsupported", message.format(encoding=encoding))
        return connection

    def _fault(self, error: psycopg.Error) -> Fault:
        problem = N_("The database at {place} failed: {reason}.").format(
            place=self._place, reason=_reason(error)
        )
        if isinstance(error, _BUSY):
            return Interruption(problem, unreachable=False)
        is_broken = self._connection is None or self._connection.closed
        if is_broken or (error.sqlstate or "").startswith(_PASSING_STATES):
            self.close()
            return Interruption(problem, unreachable=True)
        if isinstance(error, errors.DiskFull):
            return disk_full(str(self._place))
        if isinstance(error, errors.DuplicateTable):
            problem += " " + N_("Give proveout a database or a schema of its own.")
        elif isinstance(error, errors.ProgramLimitExceeded) and "index row" in problem:
            problem += " " + N_(
                "An eval's id and its experiment's must together be shorter than 2,600 bytes."
            )
        return unavailable("store-failed", problem)


def _keys(only: Locks | None) -> list[tuple[int, bool]]:
    """Each lock, and whether it is exclusive. All take them in this order, so none waits in a circle."""
    if only is None:
        return [(_key(), True)]
    pairs = set(only.pairs)
    whole = set(only.experiments)
    if len(pairs) > _MOST_PAIR_LOCKS:
        whole |= {experiment for experiment, _ in pairs}
    locks = {_key(experiment): False for experiment, _ in pairs}
    locks |= {_key(experiment): True for experiment in whole}
    locks |= {_key(*pair): True for pair in pairs if pair[0] not in whole}
    locks |= {_key(experiment, "", "slots"): True for experiment in only.slots}
    return [(_key(), False), *sorted(locks.items())]


def _key(*names: str) -> int:
    """An advisory lock's number. Two names with one number would only make their holders take turns."""
    return int.from_bytes(hashlib.sha256(ascii(("proveout", *names)).encode()).digest()[:8]) >> 1


def _parameters(place: DatabasePlace) -> dict[str, Any]:
    """The connection's settings. libpq would read PG* from the process alone, not from a project's .env."""
    variables = {
        option.keyword.decode(): place.environ[option.envvar.decode()]
        for option in psycopg.pq.Conninfo.get_defaults()
        if option.envvar and place.environ.get(option.envvar.decode())
    }
    written = psycopg.conninfo.conninfo_to_dict(place.url)
    return {**_DEFAULTS, **variables, **written, **place.secrets, "client_encoding": "UTF8"}


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0].rpartition(" failed: ")[2].removeprefix("FATAL:").strip(" .")


# The store's SQL is written for SQLite. What follows makes it mean the same to PostgreSQL.

_TYPES = {
    "seq INTEGER PRIMARY KEY": "seq bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
    "INTEGER": "bigint",
    "REAL": "double precision",
    "BLOB": "bytea",
    # Ranges of ids need the order of bytes, whatever the database's locale.
    "TEXT": 'text COLLATE "C"',
    " WITHOUT ROWID": "",
}
_BLOB_TABLES = (
    # One row. bucket is "s3://bucket/prefix", or empty if the blobs are in the table below.
    "CREATE TABLE blob_home (one boolean PRIMARY KEY CHECK (one), bucket text NOT NULL, store text NOT NULL)",
    "CREATE TABLE blobs (digest text PRIMARY KEY, content bytea NOT NULL)",
    # They are compressed already.
    "ALTER TABLE blobs ALTER content SET STORAGE EXTERNAL",
)


def _definition(sql: str) -> str:
    return re.sub("|".join(_TYPES), lambda match: _TYPES[match[0]], sql)


STEPS: Sequence[Sequence[str]] = [
    [*map(_definition, step), *(() if number else _BLOB_TABLES)] for number, step in enumerate(schema.STEPS)
]
_TABLES = re.findall(r"CREATE TABLE (\w+)", " ".join(itertools.chain(*STEPS)))


@functools.lru_cache(maxsize=64)
def _statement(sql: str) -> bytes:
    numbers = itertools.count(1)
    # Else the two sides of a comparison would be lowered by the rules of different locales.
    sql = sql.replace("lower(?)", 'lower(? COLLATE "C")')
    return re.sub(
        r"'[^']*'|\?", lambda match: f"${next(numbers)}" if match[0] == "?" else match[0], sql
    ).encode()


class _TextDumper(Dumper):
    """PostgreSQL's text cannot hold NUL. So 0 is written as 1 1, and 1 as 1 2, which keeps the order."""

    def dump(self, obj: str) -> bytes:
        return obj.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return bytes(data).replace(b"\1\1", b"\0").replace(b"\1\2", b"\1").decode()


class _NumericLoader(Loader):
    """A sum of integers is an integer, not a Decimal."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


_ADAPTERS = AdaptersMap(psycopg.adapters)
_ADAPTERS.register_dumper(str, _TextDumper)
_ADAPTERS.register_loader("text", _TextLoader)
_ADAPTERS.register_loader("numeric", _NumericLoader)
