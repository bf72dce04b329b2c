"""An OTLP receiver over tunnel frames. It tells HTTP from gRPC by a connection's first bytes."""

from collections.abc import Callable
from typing import Protocol

from proveout_protos.model_pb2 import TunnelFrame
from proveout_runner.evidence.traces import refusals
from proveout_runner.evidence.traces.intake import Intake

_MOST_CONNECTIONS = 256
_HTTP2_START = b"PRI "
_TLS_START = b"\x16\x03"


class _Speaker(Protocol):
    def receive(self, data: bytes) -> None:
        """Empty data means that the client will send no more, and leads to the connection's end."""


class Receiver:
    def __init__(self, intake: Intake) -> None:
        self.intake = intake
        self._connections: dict[tuple[str, int], _Connection] = {}

    def feed(self, origin: str, frame: TunnelFrame, reply: Callable[[TunnelFrame], None]) -> None:
        key = (origin, frame.connection)
        connection = self._connections.get(key)
        if connection is None:
            connection = _Connection(frame.connection, self.intake, reply, lambda: self._forget(key))
            self._connections[key] = connection
            if len(self._connections) > _MOST_CONNECTIONS:
                self.intake.warn(refusals.busy())
                connection.end()
        connection.receive(frame)

    def close(self) -> None:
        """Sends nothing more. The connections end with their tunnels."""
        self.intake.close()
        self._connections.clear()

    def _forget(self, key: tuple[str, int]) -> None:
        self._connections.pop(key, None)


class _Connection:
    """It is remembered until both sides have ended, or its late frames would open a new one."""

    def __init__(
        self, number: int, intake: Intake, reply: Callable[[TunnelFrame], None], forget: Callable[[], None]
    ) -> None:
        self._number = number
        self._intake = intake
        self._reply = reply
        self._forget = forget
        self._start = b""
        self._speaker: _Speaker | None = None
        self._ended = False
        self._client_ended = False

    def receive(self, frame: TunnelFrame) -> None:
        if self._client_ended:
            return
        if (data := frame.data) and not self._ended:
            if self._speaker:
                self._speaker.receive(data)
            else:
                self._sniff(self._start + data)
        if frame.end:
            self._client_ended = True
            if self._speaker:
                self._speaker.receive(b"")
            else:
                self.end()

    def end(self) -> None:
        if not self._ended:
            self._ended, self._speaker = True, None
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

            self._speaker = GrpcConnection(self._intake, self._send, self.end)
        else:
            from proveout_runner.evidence.traces.over_http import HttpConnection

            self._speaker = HttpConnection(self._intake, self._send, self.end)
        self._speaker.receive(data)
