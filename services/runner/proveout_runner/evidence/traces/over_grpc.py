"""OTLP/gRPC on one connection, with no I/O of its own."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import quote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes

from proveout_runner.evidence.traces import refusals
from proveout_runner.evidence.traces.intake import Intake, check_size, compression_named
from proveout_runner.evidence.traces.refusals import Refusal

_EXPORT = b"/opentelemetry.proto.collector.%s/Export"
_TRACES = _EXPORT % b"trace.v1.TraceService"
_OTHER_SIGNALS = (_EXPORT % b"metrics.v1.MetricsService", _EXPORT % b"logs.v1.LogsService")

_STATUS = {
    HTTPStatus.BAD_REQUEST: "3",  # INVALID_ARGUMENT
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "8",  # RESOURCE_EXHAUSTED
    HTTPStatus.NOT_FOUND: "12",  # UNIMPLEMENTED
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "12",
    HTTPStatus.TOO_MANY_REQUESTS: "14",  # UNAVAILABLE, which exporters retry
}
_HEADERS = [
    (":status", "200"),
    ("content-type", "application/grpc"),
    ("grpc-accept-encoding", "identity,gzip,deflate"),
]

# A message starts with a flag for compression and four bytes of length.
_PREFIX = 5
_EMPTY_MESSAGE = bytes(_PREFIX)
# Each window costs a round trip through the tunnel, so it is far larger than HTTP/2's default.
_WINDOW = 4 * 1024 * 1024


@dataclass
class _Call:
    has_spans: bool
    compression: str = "identity"
    prefix: bytes = b""
    body: bytearray = field(default_factory=bytearray)

    @property
    def length(self) -> int:
        return int.from_bytes(self.prefix[1:])


class GrpcConnection:
    def __init__(self, intake: Intake, send: Callable[[bytes], None], end: Callable[[], None]) -> None:
        self._intake = intake
        self._send = send
        self._end = end
        # By stream: the calls whose request is still arriving.
        self._calls: dict[int, _Call] = {}
        self._http = H2Connection(H2Configuration(client_side=False))
        self._http.initiate_connection()
        self._http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW})
        self._http.increment_flow_control_window(_WINDOW)

    def receive(self, data: bytes) -> None:
        """Takes the client's next bytes. Empty means that it will send no more."""
        try:
            for event in self._http.receive_data(data):
                self._handle(event)
        except ProtocolError:
            self._intake.warn(refusals.malformed("the HTTP/2 connection is broken"))
            data = b""
        self._send(self._http.data_to_send())
        if not data:
            for stream in list(self._calls):
                self._abandon(stream)
            self._end()

    def _handle(self, event: events.Event) -> None:
        stream = getattr(event, "stream_id", 0)
        try:
            match event:
                case events.RequestReceived():
                    self._calls[stream] = _admit(dict(event.headers))
                case events.DataReceived():
                    self._http.acknowledge_received_data(event.flow_controlled_length, stream)
                    if (call := self._calls.get(stream)) and call.has_spans:
                        self._read(call, event.data)
                case events.StreamEnded() if stream in self._calls:
                    self._complete(stream, self._calls[stream])
                case events.StreamReset() if stream in self._calls:
                    self._abandon(stream)
        except Refusal as refusal:
            if call := self._calls.pop(stream, None):
                self._intake.discard(call.body)
            self._intake.warn(refusal)
            self._answer(stream, refusal)

    def _read(self, call: _Call, data: bytes) -> None:
        if missing := _PREFIX - len(call.prefix):
            call.prefix, data = call.prefix + data[:missing], data[missing:]
            check_size(call.length)
        self._intake.hold(call.body, data)

    def _complete(self, stream: int, call: _Call) -> None:
        if not call.has_spans:
            self._answer(stream, None)
        elif len(call.prefix) < _PREFIX or len(call.body) != call.length:
            raise refusals.malformed("the gRPC call does not hold exactly one message")
        else:
            compression = call.compression if call.prefix[0] else "identity"
            answer = functools.partial(self._answer, stream)
            self._intake.submit(call.body, answer, json=False, compression=compression)
        del self._calls[stream]

    def _abandon(self, stream: int) -> None:
        call = self._calls.pop(stream)
        self._intake.discard(call.body)
        if call.has_spans:
            self._intake.warn(refusals.malformed("the gRPC call was cut short"))

    def _answer(self, stream: int, refusal: Refusal | None) -> None:
        # The client may have given up on the call, or on the connection.
        with contextlib.suppress(ProtocolError):
            if refusal:
                status = [("grpc-status", _STATUS[refusal.status]), ("grpc-message", quote(refusal.message))]
                self._http.send_headers(stream, _HEADERS + status, end_stream=True)
                # Tells a client that is still sending to stop.
                self._http.reset_stream(stream)
            else:
                self._http.send_headers(stream, _HEADERS)
                self._http.send_data(stream, _EMPTY_MESSAGE)
                self._http.send_headers(stream, [("grpc-status", "0")], end_stream=True)
        self._send(self._http.data_to_send())


def _admit(headers: dict[bytes, bytes]) -> _Call:
    path, content_type = headers.get(b":path", b""), headers.get(b"content-type", b"")
    if content_type.partition(b";")[0] not in (b"application/grpc", b"application/grpc+proto"):
        raise refusals.wrong_type(content_type)
    if path in _OTHER_SIGNALS:
        return _Call(has_spans=False)
    if path != _TRACES:
        raise refusals.wrong_path(path)
    return _Call(has_spans=True, compression=compression_named(headers.get(b"grpc-encoding", b"")))
