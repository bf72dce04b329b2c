"""A TCP port in front of a receiver."""

import asyncio
import itertools
import os
from typing import cast

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import TunnelFrame
from proveout_runner.evidence.traces.receiver import Receiver

# Answers are a few bytes each, so only a client that never reads lets this much pile up.
_MOST_UNREAD = 1024 * 1024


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
