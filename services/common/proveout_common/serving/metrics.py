"""A service's metrics for Prometheus, and the plain HTTP port that serves them with liveness and readiness.

The port is served on the service's own loop, so a service that is stuck fails its probes.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from http import HTTPStatus
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from proveout_common.host.version import VERSION
from proveout_common.rpc.addresses import HostPort

# A call may be one file operation, or the whole life of a sandbox.
_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)
_LONGEST_HEAD = 16 * 1024
_LONGEST_REQUEST = 10.0
_MOST_CONNECTIONS = 64


class Reading(NamedTuple):
    name: str
    meaning: str
    read: Callable[[], float]


class Metrics:
    def __init__(self, service: str, readings: Sequence[Reading]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        about = Gauge("proveout_info", "Which service this is.", ["service", "version"], registry=registry)
        about.labels(service, VERSION).set(1)
        self.draining = Gauge("proveout_draining", "1 once it takes no new work.", registry=registry)
        self.calls = Counter("proveout_calls", "Calls that ended.", ["method", "status"], registry=registry)
        self.active = Gauge("proveout_calls_active", "Calls under way.", ["method"], registry=registry)
        self.seconds = Histogram(
            "proveout_call_seconds", "How long calls took.", ["method"], buckets=_BUCKETS, registry=registry
        )
        for reading in readings:
            Gauge(reading.name, reading.meaning, registry=registry).set_function(reading.read)

    def text(self) -> bytes:
        return generate_latest(self._registry)


@contextlib.asynccontextmanager
async def answering(
    place: HostPort, is_ready: Callable[[], bool], metrics: Callable[[], bytes]
) -> AsyncIterator[HostPort]:
    """Serves /healthz, /readyz and /metrics. Yields where it listens. Raises OSError if it cannot."""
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
