"""A running attempt: the worker's `Runtime`, through which `t` and `ctx` reach the runner, and its log."""

import asyncio
import concurrent.futures
import contextvars
import copy
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, cast

from proveout._sdk.checks import CheckBook
from proveout._sdk.context import Context
from proveout._sdk.errors import AttemptError, exception_for
from proveout._sdk.runtime import AttemptState
from proveout._sdk.wire import shorten, wire_text
from proveout._worker.loading.discovery import LoadedProject
from proveout._worker.patches import containment
from proveout._worker.patches.interrupts import Interrupted
from proveout._worker.reuse.reads import ReadTracker
from proveout._worker.running.calls import Call, Operation, Stop
from proveout._worker.running.stream import Stream
from proveout._worker.running.user_code import UserCode
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import Done
from proveout_protos.model_pb2 import Check, Reply, SourceLine
from proveout_protos.worker_pb2 import Answer, AttemptStart, WorkerMessage

if TYPE_CHECKING:
    from proveout._worker.running.otlp_port import OtlpPort

_T = TypeVar("_T")

LiveCall: TypeAlias = Call["LiveAttempt"]

# Only `Call.new_context` sets it, so it holds the worker's own kind of call.
CURRENT_CALL = cast(contextvars.ContextVar[LiveCall | None], containment.CURRENT_CALL)

_MOST_CHECKS = 100_000
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})

new_call_number = itertools.count(1).__next__
_port_lock = threading.Lock()

_HEAD_LINES = 5000
_HEAD_CHARACTERS = 1024 * 1024
_TAIL_LINES = 100
_LAST_PROGRESS = 20
_LONGEST_LINE = 64 * 1024
_LONGEST_TAIL_LINE = 4096


class AttemptLog:
    """An attempt's log and progress lines. Past a bound, only the first lines and the last are sent."""

    def __init__(self, notify: Callable[[WorkerMessage], None]) -> None:
        self._notify = notify
        self._progress_lines = 0
        self._progressed_at = 0.0
        self._held_progress: deque[str] = deque(maxlen=_LAST_PROGRESS)
        self._lines = 0
        self._characters = 0
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._held_back = 0
        # By thread, since print writes its text and its newline separately.
        self._unfinished: dict[int, bytes] = {}

    def add(self, line: str) -> None:
        if self._lines < _HEAD_LINES and self._characters < _HEAD_CHARACTERS:
            line = shorten(line, _LONGEST_LINE)
            self._lines += 1
            self._characters += len(line)
            self._send(line)
        else:
            self._held_back += 1
            self._tail.append(shorten(line, _LONGEST_TAIL_LINE))

    def write(self, printed: bytes) -> None:
        thread = threading.get_ident()
        *lines, rest = (self._unfinished.pop(thread, b"") + printed).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[thread] = rest
        for line in lines:
            self.add(line.decode("utf-8", "replace").removesuffix("\r"))

    def progress(self, line: str) -> None:
        """A flood is thinned to two lines a second, and its last lines follow at the flush."""
        line = wire_text(shorten(line, _LONGEST_TAIL_LINE))
        self._progress_lines += 1
        now = time.monotonic()
        if self._progress_lines <= _HEAD_LINES or now - self._progressed_at >= 0.5:
            self._progressed_at = now
            self._held_progress.clear()
            self._notify(WorkerMessage(progress=line))
        else:
            self._held_progress.append(line)

    def flush(self, *, tail: bool) -> None:
        while self._held_progress:
            self._notify(WorkerMessage(progress=self._held_progress.popleft()))
        while self._unfinished:
            self.add(self._unfinished.popitem()[1].decode("utf-8", "replace"))
        if tail and self._held_back:
            last, self._tail = self._tail, deque(maxlen=_TAIL_LINES)
            if dropped := self._held_back - len(last):
                self._send(f"[proveout dropped {dropped} lines of the log here]")
            self._held_back = 0
            for line in last.copy():
                self._send(line)

    def _send(self, line: str) -> None:
        self._notify(WorkerMessage(log=wire_text(line)))


class LiveAttempt:
    """Implements `Runtime`, whose methods say what each guarantees.

    The stream's thread makes it, and the loop opens it before any of the user's code runs for it.
    """

    ended = False
    # Set when the eval's setup has skipped or stopped the eval.
    stop: Stop | None = None
    # A file was uploaded or sent, so digesting the attempt's reads may take a while.
    has_uploads = False
    otlp_port: "OtlpPort | None" = None
    _tracing = False
    _log: AttemptLog | None = None
    _flags: dict[str, Any] | None = None
    _case: Mapping[str, Any] | None = None

    def __init__(
        self, id: int, start: AttemptStart, loop: asyncio.AbstractEventLoop, stream: Stream, code: UserCode
    ) -> None:
        self.id = id
        self.start = start
        self.loop = loop
        self.stream = stream
        self.user_code = code
        self.calls: set[LiveCall] = set()
        self.root = code.root
        self.state = AttemptState()
        self._requests: dict[int, asyncio.Future[Answer]] = {}

    def open(self, project: LoadedProject, tracker: ReadTracker, base: contextvars.Context) -> None:
        self.experiment = project.experiments[self.start.experiment]
        self.model = self.experiment.model or None
        self.has_sandbox = self.experiment.sandbox is not None
        self.function = project.functions[self.start.function]
        self.context = base.copy()
        self.reads = self.context.run(tracker.begin, self.start.experiment, self.start.function)
        self.t = Context(self, CheckBook(self._send_check, self.user_code.locate))

    def close(self) -> None:
        # These refer back to the attempt. Without them it is freed now, and not by a later collection.
        del self.t
        self._log = None
        self.state.forget()
        for future in self._requests.values():
            future.cancel()
        if self.otlp_port is not None:
            self.otlp_port.close()

    @property
    def eval_id(self) -> str:
        if self.function.cases is None:
            return self.start.function
        return f"{self.start.function}/{self.function.keys[self.start.case]}"

    @property
    def declared_at(self) -> SourceLine:
        return SourceLine(file=self.function.file, line=self.function.line)

    @property
    def has_changed_flags(self) -> bool:
        return self._flags is not None and self._flags != dict(self.experiment.flags or {})

    @property
    def flags(self) -> dict[str, Any]:
        if self._flags is None:
            self._flags = _own_copy(dict(self.experiment.flags or {}))
        return self._flags

    @property
    def case(self) -> Mapping[str, Any] | None:
        if self._case is None and self.function.cases is not None:
            self._case = _own_copy(self.function.cases[self.start.case])
        return self._case

    # Asking the runner.

    def operation(
        self,
        name: str,
        begin: Callable[..., Coroutine[Any, Any, _T]],
        *arguments: object,
        must_finish: bool = False,
    ) -> Coroutine[Any, Any, _T]:
        source = self.user_code.locate()
        running = asyncio._get_running_loop()
        if running is None:
            return cast("Coroutine[Any, Any, _T]", self._blocking(begin(source, *arguments)))

        def start() -> Coroutine[Any, Any, _T]:
            coroutine = begin(source, *arguments)
            return coroutine if running is self.loop else self._from_another_loop(coroutine)

        call = self._current_call()
        if call is None or call.answered:
            return start()
        return call.track(Operation(name, source, start, must_finish=must_finish))

    def _blocking(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()
        except concurrent.futures.CancelledError:
            raise Interrupted from None

    async def _from_another_loop(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self.loop))

    async def request(self, message: WorkerMessage) -> Answer:
        call = self._current_call()
        if call is not None and call.cancelled_at is not None:
            raise Interrupted
        self._refuse_if_ended()
        # Digesting an upload may take a while, and so waits for the end.
        if message.HasField("send") and (reads := self.reads.drain(with_uploads=False)):
            message.reads.update(reads)
        asking = self._ask(message, call)
        answer = await (call.stopwatch.without_the_wire(asking) if message.by_agent and call else asking)
        if message.HasField("exec") and not answer.command.HasField("exit_code"):
            # The attempt is ending, and its code is about to be cancelled. No check may rest on this.
            await self._until_cancelled()
        return answer

    async def _ask(self, message: WorkerMessage, call: LiveCall | None) -> Answer:
        number = message.call = new_call_number()
        message.attempt = self.id
        future = self._requests[number] = self.loop.create_future()
        if call is not None:
            call.waiting.add(future)
        self.stream.send(message)
        try:
            answer: Answer = await future
        finally:
            if call is not None:
                call.waiting.discard(future)
            if self._requests.pop(number, None) is not None:
                self.notify(WorkerMessage(call=number, cancel=Done()))
        if answer.HasField("error"):
            if not answer.error.source.file:
                answer.error.source.CopyFrom(message.source)
            raise exception_for(answer.error)
        return answer

    def hear(self, number: int, answer: Answer) -> None:
        """Hands the runner's answer to the request that waits for it."""
        future = self._requests.pop(number, None)
        if future is not None and not future.done():
            future.set_result(answer)

    async def _until_cancelled(self) -> NoReturn:
        call = self._current_call()
        if not self.ended and (call is None or call.cancelled_at is None):
            future = self._requests[new_call_number()] = self.loop.create_future()
            await future
        raise Interrupted

    # Telling the runner.

    def notify(self, message: WorkerMessage) -> None:
        if not self.ended:
            message.attempt = self.id
            self.stream.send(message)

    def report(self, so_far: Reply) -> None:
        self.stream.send_draft(self.id, so_far)

    def _send_check(self, check: Check) -> None:
        if check.index >= _MOST_CHECKS:
            message = N_("An attempt can make {limit} checks. Split the eval into cases, or check a total.")
            raise AttemptError("too-many-checks", message.format(limit=f"{_MOST_CHECKS:,}"))
        call = CURRENT_CALL.get()
        left_behind = call is not None and call.eval_is_over
        if not self.ended and not left_behind:
            self.stream.send_draft(self.id, check)

    def log(self, line: str) -> None:
        self._output.add(line)

    def take_output(self, printed: bytes) -> None:
        if not self.ended:
            self._output.write(printed)

    def progress(self, line: str) -> None:
        self._output.progress(line)

    @property
    def _output(self) -> AttemptLog:
        if self._log is None:
            self._log = AttemptLog(self.notify)
        return self._log

    def flush_log(self, *, tail: bool) -> None:
        if self._log is not None:
            self._log.flush(tail=tail)

    def count_upload(self, path: Path) -> None:
        self.reads.note(path)
        self.has_uploads = True

    def expect_traces(self) -> None:
        if not self._tracing:
            self._tracing = True
            self.notify(WorkerMessage(tracing=Done()))

    def otlp_endpoint(self) -> str:
        from proveout._worker.running.otlp_port import OtlpPort

        self.expect_traces()
        with _port_lock:
            if self.otlp_port is None:
                self._refuse_if_ended()
                self.otlp_port = OtlpPort(lambda frame: self.notify(WorkerMessage(tunnel=frame)))
        return self.otlp_port.url

    # Stopping.

    def stop_eval(self, *, skipped: str | None = None) -> NoReturn:
        stop = Stop(skipped=skipped)
        if (call := self._current_call()) is not None:
            call.stop = call.stop or stop
        raise stop

    def refuse_if_stopped(self) -> None:
        if (call := self._current_call()) is not None and call.stop is not None:
            raise call.stop

    def _current_call(self) -> LiveCall | None:
        call = CURRENT_CALL.get()
        return call if call is not None and call.attempt is self else None

    def _refuse_if_ended(self) -> None:
        if self.ended:
            raise AttemptError(
                "attempt-ended",
                N_(
                    "This `t`, `ctx` or sandbox belongs to an attempt of {eval} that has ended. "
                    "Use the one that the running attempt was given."
                ).format(eval=self.eval_id),
            )


def _own_copy(value: Any) -> Any:
    """A deep copy, quick for what JSON can hold. What cannot be copied, such as a client, is shared."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    try:
        if kind is dict:
            return {key: _own_copy(item) for key, item in value.items()}
        if kind is list:
            return [_own_copy(item) for item in value]
        return copy.deepcopy(value)
    except Exception:
        return _own_copy(dict(value)) if kind is not dict and isinstance(value, Mapping) else value
