"""One model request on its way through the runner, as requests.proto describes it."""

import itertools
import os
import re
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple, Protocol

from proveout._sdk.wire import wire_text
from proveout._worker.patches.http_clients import Canned, Outgoing
from proveout._worker.running.failures import never_connected
from proveout_common.model_apis.formats.answer import LARGEST_READ
from proveout_common.model_apis.formats.reading import Meter, read_request
from proveout_common.model_apis.sending import (
    Decoder,
    describe_request,
    kept_headers,
    key_of,
    refusal_body,
    with_usage,
)
from proveout_common.text.i18n import N_
from proveout_common.text.secrets import MASK
from proveout_protos.requests_pb2 import (
    ENDING_ABANDONED,
    ENDING_BROKEN,
    ENDING_WHOLE,
    Ending,
    ModelRequest,
    ModelResponse,
)
from proveout_protos.worker_pb2 import Answer, WorkerMessage

_PREFIX = os.urandom(4).hex()
_numbers = itertools.count(1)

# A shorter one is a stand-in, such as "none", and may be a word of an error.
_SHORTEST_KEY = 12
# How a server may turn down a body that was changed to ask for usage.
_OBJECTIONS = (400, 401, 403, 422)
# The URLs that did so, and then took the body as it was written.
_take_no_options: set[str] = set()
# A header that may vouch for the body, which therefore must stay as it is.
_BINDS_THE_BODY = re.compile(r"sign|digest|sha-?\d|md5|hmac|checksum|content-encoding")


class Line(Protocol):
    """The way to the runner for the requests of one call."""

    # Those that have begun and not ended.
    open: set["Exchange"]

    @property
    def is_closed(self) -> bool:
        """Whether its call has ended."""

    @property
    def is_stopped(self) -> bool:
        """Whether its call was cancelled, as at a limit, so that its code is to send no more."""

    def tell(self, message: WorkerMessage, hear: Callable[[Answer], None] | None = None) -> None:
        """Sends a notice at once, or with `hear` a call."""


class Asked(NamedTuple):
    """What a client asks of a model."""

    request: ModelRequest
    # The body of a stream that does not ask for its usage, changed so that it does.
    with_usage: bytes | None
    is_signed: bool
    sent_at: float | None
    key: str


def read_asked(api: str, outgoing: Outgoing, headers: dict[str, str]) -> Asked | None:
    """None unless the body has the shape of that API. Raises ValueError if it cannot be decoded."""
    body = Decoder(headers.get("content-encoding", "")).decode(outgoing.body or b"")
    if (read := read_request(api, outgoing.url, body)) is None:
        return None
    request = describe_request(api, outgoing.url, headers, body)
    request.id, request.was_sent = f"{_PREFIX}-{next(_numbers)}", outgoing.sent_at is not None
    asking = None if request.was_sent else with_usage(api, read.body)
    is_signed = asking is not None and _is_signed(headers)
    return Asked(request, asking, is_signed, outgoing.sent_at, key_of(outgoing.url, headers))


def _is_signed(headers: dict[str, str]) -> bool:
    scheme, _, rest = headers.get("authorization", "").lower().partition(" ")
    return bool(rest and scheme not in ("bearer", "basic")) or any(map(_BINDS_THE_BODY.search, headers))


class Exchange:
    """Implements `http_clients.Exchange`, whose methods say when each is called."""

    def __init__(self, asked: Asked, line: Line) -> None:
        request, asking, is_signed, sent_at, self._key = asked
        self._request = request
        self._line = line
        # Its client has not asked for a stream's usage, and may break on the event that has it.
        self._hides_usage = asking is not None
        self._asking = None if is_signed or request.url in _take_no_options else asking
        self._was_taken_back = False
        self._sent_early_at = sent_at
        # What waits for the runner, and what to give that if the call ends first. At most one.
        self._waiting: list[tuple[Callable[[Any], object], bool | None]] = []
        self._reset(None)

    def _reset(self, sent_at: float | None) -> None:
        self._sent_at = sent_at
        self._response = ModelResponse(id=self._request.id)
        self._body = bytearray()
        self._decoder: Decoder | None = None
        self._hiding: Meter | None = None
        self._raw_left: int | None = None

    def begin(self, deliver: Callable[[Canned | None], object], *, blocks_others: bool) -> None:
        self._reset(None)
        if self._line.is_closed:
            deliver(self._refusal(N_("The call was cancelled.")) if self._line.is_stopped else None)
            return
        self._request.blocks_others = blocks_others
        self._waiting.append((deliver, None))
        self._line.open.add(self)
        self._line.tell(WorkerMessage(begin_request=self._request), self._hear_admission)

    def _hear_admission(self, answer: Answer) -> None:
        admission, canned = answer.admission, None
        if admission.HasField("recalled"):
            canned = self._recalled(admission.recalled)
        elif admission.HasField("refused") or answer.HasField("error"):
            canned = self._refusal(admission.refused.message or answer.error.message)
        if canned:
            self._line.open.discard(self)
        self._deliver(canned)

    def _recalled(self, response: ModelResponse) -> Canned:
        kind, body = response.headers.get("content-type", "application/json"), response.body
        if self._hides_usage:
            meter = Meter(self._request.api, kind, hide_usage=True)
            body = meter.feed(body) + meter.end()
        return Canned(response.status, {"content-type": kind, "content-length": str(len(body))}, body)

    def _refusal(self, message: str) -> Canned:
        body = refusal_body(self._request.api, message)
        headers = {
            "content-type": "application/json",
            "content-length": str(len(body)),
            "x-should-retry": "false",
        }
        return Canned(400, headers, body)

    def _deliver(self, answer: Canned | bool | None) -> None:
        try:
            deliver, _ = self._waiting.pop()
        except IndexError:
            return
        deliver(answer)

    def send(self) -> bytes | None:
        self._reset(self._sent_early_at or monotonic())
        self._sent_early_at = None
        return self._asking

    def respond(self, status: int, headers: dict[str, str]) -> bool:
        response = self._response
        response.status, response.first_byte = status, self._seconds()
        response.headers.update(kept_headers(headers))
        self._decoder = Decoder(headers.get("content-encoding", ""))
        if (length := headers.get("content-length", "")).isdecimal():
            self._raw_left = int(length)
        if status < 300 and self._was_taken_back:
            _take_no_options.add(self._request.url)
        if status < 300 and self._asking and self._decoder.is_known:
            self._hiding = Meter(self._request.api, headers.get("content-type", ""), hide_usage=True)
        return self._hiding is not None

    def feed(self, raw: bytes) -> bytes:
        plain = b""
        try:
            plain = self._decoder.decode(raw) if self._decoder else b""
        except ValueError:
            self._decoder, self._response.is_cut = None, True
        if len(self._body) + len(plain) > LARGEST_READ:
            self._response.is_cut = True
        if not self._response.is_cut:
            self._body += plain
        if self._raw_left is not None:
            self._raw_left -= len(raw)
            # A client that knows the length need not read on to the end.
            if self._raw_left == 0 and self._response.status < 400:
                self._end(ENDING_WHOLE)
        return self._hiding.feed(plain) if self._hiding else raw

    def finish(self) -> bytes:
        is_short = bool(self._raw_left)
        self._end(ENDING_BROKEN if is_short else ENDING_WHOLE)
        return self._hiding.end() if self._hiding else b""

    def take_back(self) -> bool:
        if self._asking is None or self._response.status not in _OBJECTIONS:
            return False
        self._asking, self._was_taken_back = None, True
        return True

    def settle(self, deliver: Callable[[bool], object]) -> None:
        self._waiting.append((deliver, False))
        if not self._end(ENDING_WHOLE, self._hear_outcome):
            self._deliver(False)

    def _hear_outcome(self, answer: Answer) -> None:
        if answer.outcome.again:
            # The runner keeps it until it begins again, or is given up.
            self._reset(None)
            self._line.open.add(self)
            if not self._waiting:
                self.fail(None)
        self._deliver(answer.outcome.again)

    def fail(self, exception: BaseException | None) -> None:
        self._waiting.clear()
        response = self._response
        response.is_unsent = self._sent_at is None and not self._request.was_sent
        if not isinstance(exception, Exception):
            self._end(ENDING_ABANDONED)
            return
        response.is_unsent |= not response.status and never_connected(exception)
        # Its text may quote the URL or a header, and so the key.
        response.problem = wire_text(type(exception).__name__)
        self._end(ENDING_BROKEN)

    def cut_loose(self) -> bool:
        """Ends it, since its call has ended. Returns whether it may still be sent, unseen."""
        waiting, is_unsent = self._waiting.copy(), self._sent_at is None
        refuse = self._line.is_stopped
        self.fail(None)
        for deliver, otherwise in waiting:
            if refuse and otherwise is None:
                deliver(self._refusal(N_("The call was cancelled.")))
            else:
                deliver(otherwise)
        return is_unsent and not refuse

    def _end(self, ending: Ending.ValueType, hear: Callable[[Answer], None] | None = None) -> bool:
        """Returns False if it had ended already. Of two threads, only one can take it out of the set."""
        try:
            self._line.open.remove(self)
        except KeyError:
            return False
        response = self._response
        response.ending, response.duration, response.body = ending, self._seconds(), bytes(self._body)
        if response.status >= 400 and len(self._key) >= _SHORTEST_KEY:
            # An error may quote the key, which the runner does not know unless a variable holds it.
            response.body = response.body.replace(self._key.encode(errors="replace"), MASK.encode())
        self._line.tell(WorkerMessage(end_request=response), hear)
        return True

    def _seconds(self) -> float:
        return 0.0 if self._sent_at is None else monotonic() - self._sent_at
