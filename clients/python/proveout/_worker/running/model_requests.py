"""Puts each model request down to the call whose context made it, and notes what may have gone unseen.

What cannot be put down to a running call is sent untouched, and casts doubt on every turn that is running.
"""

import asyncio
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any

from proveout._sdk.wire import wire_text
from proveout._worker.patches.containment import OWN_THREAD
from proveout._worker.patches.http_clients import Outgoing
from proveout._worker.running.attempt import CURRENT_CALL, LiveCall, new_call_number
from proveout._worker.running.stream import Stream
from proveout_protos.worker_pb2 import Answer, Result, WorkerMessage

if TYPE_CHECKING:
    from proveout._worker.running.exchange import Exchange

_STRAY = "a model request came from a task or a thread that belongs to no running turn"
_BY_THE_EVAL = "the eval's code made a model request during the turn"
_LEFT_WAITING = "a model request was still to be sent when the turn ended"
_PROCESS = "the agent ran another process"
_CONNECTION = "the agent had a connection to {server} that proveout cannot read"
_UNREAD = "the agent sent {server} a request that proveout cannot read"

_MOST_SERVERS = 10

# Less than the watchdog gives a cancelled call.
_TIME_TO_END = 0.7

# The gRPC services that are known to be no model's.
_NO_MODELS = ("/proveout.", "/opentelemetry.")


class _Line:
    """Implements `exchange.Line`, and keeps what else is known of one call's requests."""

    def __init__(self, call: LiveCall, stream: Stream, hearers: dict[int, Callable[[Answer], None]]) -> None:
        self._call = call
        self._stream = stream
        self._hearers = hearers
        self._numbers: set[int] = set()
        self.since = monotonic()
        self.open: set[Exchange] = set()
        # The tasks and threads of its own that have sent requests.
        self.senders: weakref.WeakSet[asyncio.Task[Any] | threading.Thread] = weakref.WeakSet()

    def tell(self, message: WorkerMessage, hear: Callable[[Answer], None] | None = None) -> None:
        message.attempt, message.by_agent = self._call.attempt_id, _is_a_turn(self._call)
        if hear is not None:
            number = message.call = new_call_number()
            self._numbers.add(number)
            self._hearers[number] = functools.partial(self._hear, number, hear)
        # A sync client may be about to block the loop.
        self._stream.send_now(message)
        # The call may have ended in another thread just now, and then no answer comes.
        if hear is not None and self.is_closed:
            self.close()

    def _hear(self, number: int, hear: Callable[[Answer], None], answer: Answer) -> None:
        self._numbers.discard(number)
        hear(answer)

    @property
    def is_closed(self) -> bool:
        return self._call.answered

    @property
    def is_stopped(self) -> bool:
        return self._call.cancelled_at is not None

    def close(self) -> bool:
        """Ends the requests that are open. Returns whether any may still be sent."""
        unsent = [exchange.cut_loose() for exchange in self.open.copy()]
        for number in self._numbers.copy():
            if hear := self._hearers.pop(number, None):
                hear(Answer())
        return any(unsent)

    def has_live_sender(self) -> bool:
        return any(map(_is_live, list(self.senders)))


class ModelRequests:
    """Implements `http_clients.Listener`. Any thread may call it, so each change is one step."""

    def __init__(self, stream: Stream, calls: Mapping[int, LiveCall]) -> None:
        self._stream = stream
        self._calls = calls
        self._pid = os.getpid()
        self._lines: dict[LiveCall, _Line] = {}
        self._hearers: dict[int, Callable[[Answer], None]] = {}
        # For each turn: the first reason why it may have made requests that were not seen.
        self._doubts: dict[LiveCall, str] = {}
        self._blocked: dict[LiveCall, list[str]] = {}
        # Connections and processes that later turns may use: their experiment, or "" for any, and the reason.
        self._lasting: weakref.WeakKeyDictionary[Any, tuple[str, str]] = weakref.WeakKeyDictionary()
        # The same for WebSockets within an HTTP client, which does not tell when they close.
        self._for_good: dict[str, str] = {}
        self._last_turn_ended = 0.0
        # For each turn: the servers that the runner has heard of.
        self._told: dict[LiveCall, set[str]] = {}
        # Connections that later turns may use: their experiment, or "" for any, and their server.
        self._connections: weakref.WeakKeyDictionary[Any, tuple[str, str]] = weakref.WeakKeyDictionary()

    # What the patches report.

    def may_be_a_models(self, method: str, url: str) -> bool:
        return bool(_paths().recognise(method, url))

    def meet(self, request: Outgoing) -> "Exchange | None":
        if os.getpid() != self._pid:
            return None
        if (api := _paths().recognise(request.method, request.url)) and request.body is not None:
            from proveout._worker.running.exchange import Exchange, read_asked

            try:
                asked = read_asked(api, request, _lowered(request.headers))
            except ValueError:
                self._doubt(_UNREAD.format(server=_address(request.url)))
                return None
            if asked is not None:
                line = self._attribute()
                return Exchange(asked, line) if line else None
        if request.sent_at is None:
            self._note_other(request, api)
        return None

    def _note_other(self, request: Outgoing, api: str) -> None:
        self._note_request(
            request.method, request.url, _lowered(request.headers), is_read=request.body is not None
        )
        if request.method.upper() != "POST":
            if any(_text(name).lower() == "sec-websocket-key" for name in request.headers):
                self._doubt_lastingly(None, _CONNECTION.format(server=_address(request.url)))
        elif (api and request.body is None) or _paths().may_ask_a_model(request.url, request.body or b""):
            self._doubt(_UNREAD.format(server=_address(request.url)))

    def note_plain(self, method: str, url: str) -> None:
        self._note_request(method, url, {}, is_read=False)
        if method.upper() == "POST":
            self._doubt(_UNREAD.format(server=_address(url)))

    def note_connection(self, connection: Any, server: str) -> None:
        self.note_backend(connection, server)
        self._doubt_lastingly(connection, _CONNECTION.format(server=server))

    def note_backend(self, connection: Any, server: str) -> None:
        self.note_server(server)
        call = CURRENT_CALL.get()
        if call is None or _is_a_turn(call) or not call.attempt:
            self._connections[connection] = (
                call.attempt.start.experiment if call and call.attempt else "",
                server,
            )

    def note_grpc(self, server: str, method: str) -> None:
        if not method.startswith(_NO_MODELS):
            self.note_server(server or method)
            self._doubt(_UNREAD.format(server=server or method))

    def note_process(self) -> None:
        if (call := CURRENT_CALL.get()) and _is_a_turn(call):
            self._doubt(_PROCESS)

    def note_blocked(self, call_id: str) -> None:
        for turn in self._served():
            self._blocked.setdefault(turn, []).append(wire_text(str(call_id)))

    def note_server(self, server: str) -> None:
        """The current context's code talks to a server that is not known to be a model's or a collector's.
        Code of no running call may be serving any turn."""
        call = CURRENT_CALL.get()
        if server and os.getpid() == self._pid:
            for turn in self._turns() if call is None or call.answered else filter(_is_a_turn, [call]):
                self._tell_of(server, turn)

    def _note_request(self, method: str, url: str, headers: Mapping[str, str], *, is_read: bool) -> None:
        from proveout._worker.running.servers import server_of

        self.note_server(server_of(method, _address(url), headers, is_read=is_read))

    def _tell_of(self, server: str, turn: LiveCall) -> None:
        if server not in (told := self._told.setdefault(turn, set())) and len(told) < _MOST_SERVERS:
            told.add(server)
            self._stream.send_now(WorkerMessage(attempt=turn.attempt_id, server=wire_text(server)))

    # Whose it is.

    def _attribute(self) -> _Line | None:
        """The line of the call whose context this is. None if a model request is to be sent untouched."""
        call = CURRENT_CALL.get()
        if call is not None and call.answered and _has_survived_its_stop(call):
            return _Line(call, self._stream, self._hearers)
        if call is None or call.attempt is None or call.answered:
            self._doubt(_STRAY)
            return None
        line = self._lines.get(call) or self._lines.setdefault(call, _Line(call, self._stream, self._hearers))
        if not _is_a_turn(call):
            # The agent may be asking through a task or a server that the eval has started.
            for turn in self._turns():
                if turn.attempt is call.attempt:
                    self._doubts.setdefault(turn, _BY_THE_EVAL)
            return line
        loop = asyncio._get_running_loop()
        if loop and (task := asyncio.current_task(loop)) and task is not call.task:
            line.senders.add(task)
        if (thread := OWN_THREAD.get()) is threading.current_thread():
            line.senders.add(thread)
        return line

    def _turns(self) -> Iterator[LiveCall]:
        return filter(_is_a_turn, list(self._calls.values()))

    def _served(self) -> list[LiveCall]:
        """The turn whose code this is, if any. Code of no running call may be serving every turn."""
        call = CURRENT_CALL.get()
        if call is None or call.answered:
            return list(self._turns())
        return [call] if _is_a_turn(call) else []

    def _doubt(self, reason: str) -> None:
        for turn in self._served():
            self._doubts.setdefault(turn, reason)

    def _doubt_lastingly(self, connection: Any, reason: str) -> None:
        """Notes it for this turn, and for those that end while the connection is open, if it is at hand."""
        self._doubt(reason)
        call = CURRENT_CALL.get()
        if call is not None and not _is_a_turn(call):
            return
        experiment = call.attempt.start.experiment if call and call.attempt else ""
        if connection is None:
            self._for_good.setdefault(experiment, reason)
        else:
            self._lasting[connection] = experiment, reason

    # From the worker.

    def hear(self, number: int, answer: Answer) -> bool:
        """Takes the runner's answer, if it is to a request of ours. No loop is needed for that."""
        if (hear := self._hearers.pop(number, None)) is not None:
            hear(answer)
        return hear is not None

    async def let_senders_end(self, call: LiveCall) -> None:
        """Gives a cancelled call's tasks and threads a moment to end, or they would pass for shared ones."""
        line, until = self._lines.get(call), monotonic() + _TIME_TO_END
        while line and line.has_live_sender() and monotonic() < until:
            line.close()
            await asyncio.sleep(0.01)

    def end_call(self, call: LiveCall, result: Result) -> None:
        """Ends the call's open requests, and says in a turn's reply what may not have been seen."""
        line = self._lines.pop(call, None)
        if line and line.close():
            self._doubts.setdefault(call, _LEFT_WAITING)
        doubt = self._doubts.pop(call, "")
        if not _is_a_turn(call):
            return
        for reference in self._connections.keyrefs() if self._connections else ():
            if (connection := reference()) is not None and _is_open(connection) and call.attempt:
                whose, server = self._connections.get(connection, ("", ""))
                if server and whose in ("", call.attempt.start.experiment):
                    self._tell_of(server, call)
        self._told.pop(call, None)
        reply = result.reply if result.HasField("reply") else result.doubts
        if blocked := self._blocked.pop(call, None):
            reply.blocked_calls.extend(blocked)
        if line and line.has_live_sender():
            others = list(self._turns())
            reply.has_shared_sender = bool(others) or self._last_turn_ended > line.since
            for turn in others:
                self._doubts.setdefault(turn, _STRAY)
        self._last_turn_ended = monotonic()
        if doubt := doubt or self._lasting_doubt(call):
            reply.unseen_requests = wire_text(doubt)

    def _lasting_doubt(self, call: LiveCall) -> str:
        assert call.attempt is not None
        if not (call.processes or self._lasting or self._for_good):
            return ""
        experiment = call.attempt.start.experiment
        for process in call.processes.running() if call.processes else ():
            self._lasting[process] = experiment, _PROCESS
        for reference in self._lasting.keyrefs():
            if (thing := reference()) is None or not _is_open(thing):
                continue
            whose, reason = self._lasting.get(thing, ("", ""))
            if reason and whose in ("", experiment):
                return reason
        return self._for_good.get(experiment) or self._for_good.get("", "")


def _is_a_turn(call: LiveCall) -> bool:
    return call.kind == "run_agent"


def _is_live(sender: "asyncio.Task[Any] | threading.Thread") -> bool:
    if isinstance(sender, threading.Thread):
        return sender.is_alive()
    return sender.get_loop().is_running() and not (sender.done() or sender.cancelling())


def _has_survived_its_stop(call: LiveCall) -> bool:
    """Whether this is a cancelled call's own thread or task. Others that it started may serve any turn."""
    if call.cancelled_at is None:
        return False
    loop = asyncio._get_running_loop()
    task = asyncio.current_task(loop) if loop else None
    return threading.current_thread() is call.interrupted or (task is not None and task is call.task)


def _is_open(thing: Any) -> bool:
    if hasattr(thing, "returncode"):
        return thing.returncode is None
    return not getattr(thing, "closed", False) and bool(thing.fileno() >= 0)


@functools.cache
def _paths() -> Any:
    from proveout_common.model_apis.formats import paths

    return paths


def _address(url: str) -> str:
    """A URL without its query, user or password."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def _lowered(headers: Mapping[Any, Any]) -> dict[str, str]:
    return {_text(name).lower(): _text(value) for name, value in headers.items()}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
