"""Receives OTLP, from a tunnel's frames or on a TCP port."""

import asyncio
import functools
import itertools
import os
from collections.abc import Callable
from typing import cast

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import TunnelFrame
from proveout_runner.evidence.traces import refusals
from proveout_runner.evidence.traces.intake import Intake

_MOST_CONNECTIONS = 256
_HTTP2_START = b"PRI "
_TLS_START = b"\x16\x03"

# Answers are a few bytes each, so only a client that never reads lets this much pile up.
_MOST_UNREAD = 1024 * 1024


class Receiver:
    """Reads OTLP from the connections of some tunnels. It tells HTTP from gRPC by their first bytes."""

    def __init__(self, intake: Intake) -> None:
        self.intake = intake
        self._connections: dict[tuple[str, int], _Connection] = {}

    def feed(self, origin: str, frame: TunnelFrame, reply: Callable[[TunnelFrame], None]) -> None:
        """Takes a frame from the tunnel `origin`. Answers go to `reply`, now or later."""
        key = (origin, frame.connection)
        connection = self._connections.get(key)
        if connection is None:
            forget = functools.partial(self._connections.pop, key, None)
            connection = self._connections[key] = _Connection(frame.connection, self.intake, reply, forget)
            if len(self._connections) > _MOST_CONNECTIONS:
                self.intake.warn(refusals.busy())
                connection.end()
        connection.receive(frame)

    def close(self) -> None:
        """Stops answering. The connections end with their tunnels."""
        self.intake.close()
        self._connections.clear()


class _Connection:
    """One client. It is remembered until both sides have ended, or its late frames would open a new one."""

    def __init__(
        self, number: int, intake: Intake, reply: Callable[[TunnelFrame], None], forget: Callable[[], object]
    ) -> None:
        self._number = number
        self._intake = intake
        self._reply = reply
        self._forget = forget
        self._start = b""
        # Gives the next bytes to HTTP or to gRPC. Empty means that the client will send no more.
        self._protocol: Callable[[bytes], None] | None = None
        self._ended = False
        self._client_ended = False

    def receive(self, frame: TunnelFrame) -> None:
        if self._client_ended:
            return
        if (data := frame.data) and not self._ended:
            if self._protocol:
                self._protocol(data)
            else:
                self._sniff(self._start + data)
        if frame.end:
            self._client_ended = True
            if self._protocol:
                self._protocol(b"")
            else:
                self.end()

    def end(self) -> None:
        if not self._ended:
            self._ended, self._protocol = True, None
            self._reply(TunnelFrame(connection=self._number, end=True))
        if self._client_ended:
            self._forget()

    def _send(self, data: bytes) -> None:
        if data and not self._ended:
            self._reply(TunnelFrame(connection=self._number, data=data))

    def _sniff(self, data: bytes) -> None:
        if len(data) < len(_HTTP2_START):
            self._start = data
            return
        if data.startswith(_TLS_START):
            self._intake.warn(refusals.encrypted())
            self.end()
            return
        # Each protocol's library is loaded when it is first spoken.
        if data.startswith(_HTTP2_START):
            from proveout_runner.evidence.traces.over_grpc import GrpcConnection

            self._protocol = GrpcConnection(self._intake, self._send, self.end).receive
        else:
            from proveout_runner.evidence.traces.over_http import HttpConnection

            self._protocol = HttpConnection(self._intake, self._send, self.end).receive
        self._protocol(data)


class Listener:
    def __init__(self, receiver: Receiver) -> None:
        self.receiver = receiver
        self._clients: set[asyncio.Transport] = set()
        self._server: asyncio.Server | None = None

    async def start(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        numbers = itertools.count(1)
        try:
            if not (port.isdecimal() and 0 < int(port) < 65536):
                raise ValueError("it is not of the form host:port")
            self._server = await asyncio.get_running_loop().create_server(
                lambda: _Client(next(numbers), self.receiver, self._clients),
                host.strip("[]") or "127.0.0.1",
                int(port),
            )
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            raise Fault(
                "tracing-listen",
                N_(
                    "Cannot receive traces on {address}: {reason}. "
                    "Free that port, or change `listen` under [tracing] in proveout.toml."
                ).format(address=address, reason=os.strerror(number) if number > 0 else error),
            ) from None

    async def close(self) -> None:
        self.receiver.close()
        for client in list(self._clients):
            client.abort()
        if self._server:
            self._server.close()
            await self._server.wait_closed()


class _Client(asyncio.Protocol):
    """Turns one TCP connection into tunnel frames, and the answers back into bytes."""

    _transport: asyncio.Transport

    def __init__(self, number: int, receiver: Receiver, clients: set[asyncio.Transport]) -> None:
        self._number = number
        self._receiver = receiver
        self._clients = clients
        self._client_ended = False
        self._receiver_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._clients.add(self._transport)
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        self._receiver.feed("port", TunnelFrame(connection=self._number, data=data), self._reply)

    def eof_received(self) -> bool:
        if not self._client_ended:
            self._client_ended = True
            self._receiver.feed("port", TunnelFrame(connection=self._number, end=True), self._reply)
        # An answer that is still owed keeps the other direction open.
        return not self._receiver_ended

    def connection_lost(self, exc: Exception | None) -> None:
        self._clients.discard(self._transport)
        self.eof_received()

    def _reply(self, frame: TunnelFrame) -> None:
        self._receiver_ended |= frame.end
        transport = self._transport
        if transport.is_closing():
            return
        transport.write(frame.data)
        if transport.get_write_buffer_size() > _MOST_UNREAD:
            transport.abort()
        elif frame.end and self._client_ended:
            transport.close()
        elif frame.end:
            # A refused upload is still read to its end, or a reset would hide the answer.
            try:
                transport.write_eof()
            except OSError:
                transport.abort()
