"""A loopback port whose connections come out at the attempt's OTLP receiver, in the runner."""

import asyncio
import contextlib
import itertools
import selectors
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from proveout_core import MAX_OTLP_PAYLOAD
from proveout_protos.model_pb2 import TunnelFrame

# The receiver's answers are a few bytes each, so only a client that never reads lets this much pile up.
_MOST_UNREAD = 1024 * 1024
# The receiver answers any request by the time it passes its limit. To read on would only fill `send`'s queue.
_MOST_UNANSWERED = MAX_OTLP_PAYLOAD * 3 // 2


class OtlpPort:
    """Listens in a thread of its own, since an exporter may block the user's event loop until it is answered.

    `send` is called from that thread. `feed` and `close` may be called from any, and do not wait.
    """

    def __init__(self, send: Callable[[TunnelFrame], None]) -> None:
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._closed = asyncio.Event()
        self._connections: dict[int, _Connection] = {}
        numbers = itertools.count(1)

        async def serve() -> None:
            server = await self._loop.create_server(
                lambda: _Connection(next(numbers), send, self._connections), sock=listener
            )
            await self._closed.wait()
            server.close()
            for connection in self._connections.values():
                connection.transport.abort()

        def run() -> None:
            with asyncio.Runner(debug=False, loop_factory=lambda: self._loop) as runner:
                runner.run(serve())

        threading.Thread(target=run, name="proveout-otlp", daemon=True).start()

    def feed(self, frame: TunnelFrame) -> None:
        """Passes on a frame from the receiver."""

        def answer() -> None:
            if connection := self._connections.get(frame.connection):
                connection.answer(frame)

        self._soon(answer)

    def close(self) -> None:
        self._soon(self._closed.set)

    def _soon(self, step: Callable[[], object]) -> None:
        # The loop refuses once it is closed, and then there is nothing left to do.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(step)


@dataclass(eq=False)
class _Connection(asyncio.Protocol):
    """One client's connection. It is closed once both the client and the receiver have ended."""

    number: int
    send: Callable[[TunnelFrame], None]
    open_connections: dict[int, "_Connection"]
    unanswered: int = 0
    client_ended: bool = False
    receiver_ended: bool = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(_MOST_UNREAD)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.open_connections[self.number] = self

    def data_received(self, data: bytes) -> None:
        # A refused upload is read to its end and dropped, or a reset would hide the answer.
        if not self.receiver_ended:
            self.send(TunnelFrame(connection=self.number, data=data))
            self.unanswered += len(data)
            if self.unanswered > _MOST_UNANSWERED:
                self.transport.pause_reading()

    def answer(self, frame: TunnelFrame) -> None:
        if self.receiver_ended or self.transport.is_closing():
            return
        self.unanswered, self.receiver_ended = 0, frame.end
        self.transport.resume_reading()
        self.transport.write(frame.data)
        if frame.end and self.client_ended:
            self.transport.close()
        elif frame.end:
            # If the client has gone, the next read says so.
            with contextlib.suppress(OSError):
                self.transport.write_eof()

    def pause_writing(self) -> None:
        self.transport.abort()

    def eof_received(self) -> bool:
        if not self.client_ended:
            self.client_ended = True
            self.send(TunnelFrame(connection=self.number, end=True))
        return not self.receiver_ended

    def connection_lost(self, error: Exception | None) -> None:
        self.eof_received()
        self.open_connections.pop(self.number, None)
