"""Hears of PostgreSQL's native drivers, whose sockets are not Python's."""

import functools
from collections.abc import Callable
from typing import Any

from proveout._worker.patches.http_clients import Listener


def hear_psycopg(psycopg: Any, listener: Listener) -> None:
    """Each exchange with the server passes `wait`."""

    def heard(wait: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(wait)
        def hear(self: Any, *arguments: Any, **options: Any) -> Any:
            if not self.closed:
                listener.note_server(_server(self))
            return wait(self, *arguments, **options)

        return hear

    for kind in (psycopg.Connection, psycopg.AsyncConnection):
        kind.wait = heard(kind.wait)


def hear_psycopg2(psycopg2: Any, listener: Listener) -> None:
    """Its connections cannot be patched, so one counts for as long as it is open."""
    stock = psycopg2._connect

    def connect(*arguments: Any, **options: Any) -> Any:
        connection = stock(*arguments, **options)
        listener.note_backend(connection, _server(connection))
        return connection

    psycopg2._connect = connect


def _server(connection: Any) -> str:
    return f"{connection.info.host}:{connection.info.port}"
