"""Liveness, readiness and metrics over plain HTTP, for what speaks no gRPC or no TLS.

It runs on the service's own loop, so a service that is stuck fails its probes.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

from proveout_common.rpc.variables import HostPort

_LONGEST_HEAD = 16 * 1024
_LONGEST_REQUEST = 10.0
_MOST_CONNECTIONS = 64


@contextlib.asynccontextmanager
async def answering(
    place: HostPort, is_ready: Callable[[], bool], metrics: Callable[[], bytes]
) -> AsyncIterator[HostPort]:
    """Yields where it listens. Raises OSError if it cannot."""
    connections: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    def answer(method: bytes, path: bytes) -> tuple[HTTPStatus, bytes]:
        if method not in (b"GET", b"HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, b""
        if path == b"/metrics":
            return HTTPStatus.OK, metrics()
        if path == b"/readyz" and not is_ready():
            return HTTPStatus.SERVICE_UNAVAILABLE, b"draining\n"
        return (HTTPStatus.OK, b"ok\n") if path in (b"/healthz", b"/readyz") else (HTTPStatus.NOT_FOUND, b"")

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_LONGEST_REQUEST):
                method, target, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
                status, body = answer(method, target.partition(b"?")[0])
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nConnection: close\r\n"
                    "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n"
                )
                if not writer.is_closing():
                    writer.write(head.encode() + (b"" if method == b"HEAD" else body))
                    await writer.drain()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The oldest gives way, so that idle connections cannot keep a probe out.
        if len(connections) >= _MOST_CONNECTIONS:
            connections.pop(next(iter(connections))).cancel()
        task = asyncio.create_task(converse(reader, writer))
        connections[writer] = task
        task.add_done_callback(lambda _: connections.pop(writer, None))
        task.add_done_callback(lambda _: writer.close())

    server = await asyncio.start_server(accept, *place, limit=_LONGEST_HEAD)
    try:
        yield HostPort(place.host, server.sockets[0].getsockname()[1])
    finally:
        server.close()
        for task in connections.values():
            task.cancel()
