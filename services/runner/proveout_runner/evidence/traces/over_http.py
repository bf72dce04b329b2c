"""OTLP/HTTP on one connection, with no I/O of its own."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import h11

from proveout_runner.evidence.traces import refusals
from proveout_runner.evidence.traces.intake import Intake, check_size, compression_named
from proveout_runner.evidence.traces.refusals import Refusal

_JSON = b"application/json"
_PROTOBUF = (b"application/x-protobuf", b"application/protobuf")
# An SDK sends these to the same endpoint. They are accepted, so that it does not retry, and dropped.
_OTHER_SIGNALS = (b"/v1/metrics", b"/v1/logs")
# How much a client may send ahead while it waits for an answer.
_MOST_AHEAD = 1024 * 1024


@dataclass
class _Request:
    method: bytes = b""
    json: bool = False
    compression: str = "identity"
    has_spans: bool = False
    dropped: int = 0
    # Sent once the body has gone by, so that the connection can be used again.
    refusal: Refusal | None = None


class HttpConnection:
    def __init__(self, intake: Intake, send: Callable[[bytes], None], end: Callable[[], None]) -> None:
        self._intake = intake
        self._send = send
        self._end = end
        self._http = h11.Connection(h11.SERVER)
        self._request = _Request()
        self._body = bytearray()
        self._ahead = 0
        self._awaiting_answer = False
        self._closed = False

    def receive(self, data: bytes) -> None:
        """Takes the client's next bytes. Empty means that it will send no more."""
        self._http.receive_data(data)
        if not self._awaiting_answer:
            self._advance()
            return
        self._ahead += len(data)
        if self._ahead > _MOST_AHEAD:
            self._intake.warn(refusals.busy())
            self._close()

    def _advance(self) -> None:
        try:
            while not (self._awaiting_answer or self._closed):
                match self._http.next_event():
                    case h11.Request() as request:
                        self._begin(request)
                    case h11.Data(data=data):
                        self._read(data)
                    case h11.EndOfMessage():
                        self._complete()
                    case h11.ConnectionClosed():
                        self._close()
                    case _:
                        return
        except h11.RemoteProtocolError:
            self._break_off(refusals.malformed("the HTTP request is broken or was cut short"))
        except Refusal as refusal:
            self._break_off(refusal)

    def _begin(self, request: h11.Request) -> None:
        headers = dict(request.headers)
        content_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        path = request.target.partition(b"?")[0]
        self._request = _Request(request.method, json=content_type == _JSON)
        try:
            # A base URL that ends in a slash gives a path that starts with two.
            self._admit(b"/" + path.strip(b"/"), content_type, headers.get(b"content-encoding", b""))
        except Refusal as refusal:
            if self._http.they_are_waiting_for_100_continue:
                raise
            self._request.refusal = refusal
        check_size(int(headers.get(b"content-length", 0)))
        if self._http.they_are_waiting_for_100_continue:
            self._send(self._http.send(h11.InformationalResponse(status_code=100, headers=[])))

    def _admit(self, path: bytes, content_type: bytes, encoding: bytes) -> None:
        if self._request.method != b"POST":
            raise refusals.wrong_method()
        if path in _OTHER_SIGNALS:
            return
        if path != b"/v1/traces":
            raise refusals.wrong_path(path)
        if content_type != _JSON and content_type not in _PROTOBUF:
            raise refusals.wrong_type(content_type)
        self._request.compression = compression_named(encoding)
        self._request.has_spans = True

    def _read(self, data: bytes | bytearray) -> None:
        if self._request.has_spans:
            self._intake.hold(self._body, data)
        else:
            # A worker's port stops reading unless every request is answered within the limit.
            self._request.dropped += len(data)
            check_size(self._request.dropped)

    def _complete(self) -> None:
        request = self._request
        if request.has_spans:
            self._intake.submit(self._body, self._answer, json=request.json, compression=request.compression)
            self._awaiting_answer, self._ahead = True, 0
            return
        # Anything but a POST is a probe, which loses no spans.
        if request.refusal and request.method == b"POST":
            self._intake.warn(request.refusal)
        self._respond(request.refusal)

    def _answer(self, refusal: Refusal | None) -> None:
        self._awaiting_answer = False
        if not self._closed:
            self._respond(refusal)
            self._advance()

    def _break_off(self, refusal: Refusal) -> None:
        self._intake.warn(refusal)
        self._respond(refusal, last=True)

    def _respond(self, refusal: Refusal | None, *, last: bool = False) -> None:
        status = refusal.status if refusal else HTTPStatus.OK
        body = _status_message(refusal.message if refusal else "", as_json=self._request.json)
        headers = [
            (b"Content-Type", _JSON if self._request.json else _PROTOBUF[0]),
            (b"Content-Length", b"%d" % len(body)),
        ]
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers.append((b"Allow", b"POST"))
        if last:
            headers.append((b"Connection", b"close"))
        data = self._http.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
        if self._request.method != b"HEAD":
            data += self._http.send(h11.Data(data=body))
        self._send(data + self._http.send(h11.EndOfMessage()))
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
            self._request = _Request()
        else:
            self._close()

    def _close(self) -> None:
        self._closed = True
        self._intake.discard(self._body)
        self._end()


def _status_message(message: str, *, as_json: bool) -> bytes:
    """A google.rpc.Status. With no message it is also the empty response that means success."""
    if as_json:
        return json.dumps({"message": message} if message else {}).encode()
    text = message.encode()
    # Field 2, with its length as a varint of two bytes.
    return bytes((0x12, len(text) & 0x7F | 0x80, len(text) >> 7)) + text if text else b""
