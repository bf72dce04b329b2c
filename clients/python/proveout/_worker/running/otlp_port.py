"""A loopback port whose connections come out at the attempt's OTLP receiver, in the runner."""

import contextlib
import itertools
import selectors
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from proveout_core import MAX_OTLP_PAYLOAD
from proveout_protos.model_pb2 import TunnelFrame

_READ_SIZE = 256 * 1024
# The receiver's answers are a few bytes each, so only a client that never reads lets this much pile up.
_MOST_UNREAD = 1024 * 1024
# The receiver answers any request by the time it passes its limit. To read on would only fill `send`'s queue.
_MOST_UNANSWERED = MAX_OTLP_PAYLOAD * 3 // 2


@dataclass
class _Connection:
    number: int
    socket: socket.socket
    unread: bytearray = field(default_factory=bytearray)
    unanswered: int = 0
    client_ended: bool = False
    receiver_ended: bool = False
    watched: int = 0


class OtlpPort:
    """It has a thread of its own, since an exporter may block the user's event loop until it is answered.

    `send` is called from that thread. `feed` and `close` may be called from any, and do not wait.
    """

    def __init__(self, send: Callable[[TunnelFrame], None]) -> None:
        self._send = send
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._bell, self._ringer = socket.socketpair()
        self._selector = selectors.PollSelector()
        for own in (self._listener, self._bell, self._ringer):
            own.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._numbers = itertools.count(1)
        self._connections: dict[int, _Connection] = {}
        # Guards the two fields below, and keeps the ringer open while it is rung.
        self._lock = threading.Lock()
        self._answers: list[TunnelFrame] = []
        self._closed = False
        threading.Thread(target=self._serve, name="proveout-otlp", daemon=True).start()

    def feed(self, frame: TunnelFrame) -> None:
        """Passes on a frame from the receiver."""
        with self._lock:
            if not self._closed:
                self._answers.append(frame)
                self._ring()

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._ringer.send(b"\0")

    def _serve(self) -> None:
        try:
            while self._pass_answers():
                for key, events in self._selector.select():
                    if key.fileobj is self._bell:
                        self._bell.recv(4096)
                    elif key.fileobj is self._listener:
                        self._accept()
                    else:
                        self._exchange(key.data, readable=bool(events & selectors.EVENT_READ))
        finally:
            with self._lock:
                self._closed = True
            for connection in self._connections.values():
                connection.socket.close()
            for own in (self._listener, self._bell, self._ringer):
                own.close()

    def _pass_answers(self) -> bool:
        """Returns whether the port is still open."""
        with self._lock:
            answers, self._answers, closed = self._answers, [], self._closed
        for frame in answers:
            if connection := self._connections.get(frame.connection):
                connection.unread += frame.data
                connection.unanswered = 0
                connection.receiver_ended |= frame.end
                self._exchange(connection, readable=False)
        return not closed

    def _accept(self) -> None:
        try:
            client, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        client.setblocking(False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = _Connection(next(self._numbers), client)
        self._connections[connection.number] = connection
        self._watch(connection)

    def _exchange(self, connection: _Connection, *, readable: bool) -> None:
        try:
            if readable:
                self._read(connection)
            self._write(connection)
            broken = len(connection.unread) > _MOST_UNREAD
        except OSError:
            broken = True
        if broken:
            self._end_of_client(connection)
            connection.receiver_ended = True
            connection.unread.clear()
        self._watch(connection)

    def _read(self, connection: _Connection) -> None:
        with contextlib.suppress(BlockingIOError):
            data = connection.socket.recv(_READ_SIZE)
            if not data:
                self._end_of_client(connection)
            # A refused upload is read to its end and dropped, or a reset would hide the answer.
            elif not connection.receiver_ended:
                connection.unanswered += len(data)
                self._send(TunnelFrame(connection=connection.number, data=data))

    def _write(self, connection: _Connection) -> None:
        if connection.unread:
            with contextlib.suppress(BlockingIOError):
                del connection.unread[: connection.socket.send(connection.unread)]
        if connection.receiver_ended and not connection.unread:
            connection.socket.shutdown(socket.SHUT_WR)

    def _end_of_client(self, connection: _Connection) -> None:
        if not connection.client_ended:
            connection.client_ended = True
            self._send(TunnelFrame(connection=connection.number, end=True))

    def _watch(self, connection: _Connection) -> None:
        """Waits for what can still happen on the connection, or closes it if nothing can."""
        paused = connection.unanswered > _MOST_UNANSWERED
        wanted = 0 if connection.client_ended or paused else selectors.EVENT_READ
        if connection.unread:
            wanted |= selectors.EVENT_WRITE
        if wanted != connection.watched:
            if connection.watched:
                self._selector.unregister(connection.socket)
            if wanted:
                self._selector.register(connection.socket, wanted, connection)
            connection.watched = wanted
        if not wanted and connection.receiver_ended:
            connection.socket.close()
            del self._connections[connection.number]
