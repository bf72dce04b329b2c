"""Watches the loop from a thread: whose code holds it, for how long, and whether that code must stop."""

import asyncio
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType

from proveout._sdk.wire import wire_text
from proveout._worker.patches import http_clients
from proveout._worker.patches.interrupts import Interrupted, interrupt_on_next_line
from proveout._worker.reuse.callers import frame_of
from proveout._worker.running.attempt import CURRENT_CALL, LiveCall
from proveout._worker.running.lifetime import give_up
from proveout._worker.running.stream import Stream
from proveout._worker.running.user_code import Position, UserCode, is_foreign, is_ours, stack_from
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.model_pb2 import SourceLine
from proveout_protos.worker_pb2 import WorkerMessage

_INTERVAL = 0.05
# How long a cancelled call may take over its `finally` blocks before its result is sent without it.
_CLEAN_UP = 1.0
_BETWEEN_INTERRUPTS = 0.25
_GENTLE_INTERRUPTS = 2
_MOST_INTERRUPTS = 20
# No timeout covers a task that outlived its call, so this one does.
_LONGEST_STRAY_HOLD = 10.0
# A blocking call is reported when it was seen waiting this often, or has computed for this long.
_WAITS_TO_WARN = 2
_CPU_TO_WARN = 1.0

# One that programs hardly ever use for themselves.
if sys.platform == "linux":
    _SIGNAL = signal.SIGRTMIN + 7
else:
    _SIGNAL = signal.SIGXCPU
# These frames stand between the user's code and its HTTP client's socket.
_HTTP_CLIENTS = tuple(http_clients.__path__)
_RUNS_A_CALLBACK = asyncio.Handle._run.__code__


class _Hold:
    """One callback's time on the loop."""

    def __init__(self, handle: asyncio.Handle, now: float, cpu: float) -> None:
        self.handle = handle
        self.call: LiveCall | None = handle._context.get(CURRENT_CALL)  # type: ignore[attr-defined]
        # It began at some time since the last look.
        self.since = self.credited_until = now - _INTERVAL / 2
        self.cpu = cpu
        self.computed = 0.0
        self.interrupts = 0
        self.interrupted_at = 0.0


class Watchdog:
    """Looks at the main thread's stack every so often, so the loop itself does no work for it."""

    def __init__(self, stream: Stream, user_code: UserCode, abandon: Callable[[LiveCall], None]) -> None:
        self._stream = stream
        self._user_code = user_code
        self._abandon = abandon
        self._main = threading.current_thread()
        self._cancelled: set[LiveCall] = set()
        self._hold: _Hold | None = None
        self._culprit: _Hold | None = None
        self._waits: dict[CodeType, int] = {}
        self._warned: set[CodeType] = set()

    def start(self) -> None:
        signal.signal(_SIGNAL, self._on_signal)
        threading.Thread(target=self._watch, name="proveout-watchdog", daemon=True).start()

    def ensure_result(self, call: LiveCall) -> None:
        """Makes sure that a cancelled call gets its result."""
        self._cancelled.add(call)

    def _watch(self) -> None:
        try:
            while True:
                time.sleep(_INTERVAL)
                self._look(time.monotonic())
                self._stream.flush()
        except BaseException as error:
            give_up(f"The worker's watchdog failed: {error!r}")

    def _look(self, now: float) -> None:
        handle, stack = _running_callback(frame_of(self._main))
        held = self._hold if self._hold is not None and self._hold.handle is handle else None
        if held is None:
            self._hold = _Hold(handle, now, self._cpu()) if handle is not None else None
        elif held.call is not None:
            self._stream.send(WorkerMessage(attempt=held.call.attempt_id, blocked=now - held.credited_until))
            held.credited_until = now
            self._warn_if_blocking(held, stack)
            self._interrupt_if_due(held, held.call, now)
        for call in self._cancelled.copy():
            if call.answered:
                self._cancelled.discard(call)
            # While the culprit holds on, the missing result is what tells the runner to replace this worker.
            elif now - (call.cancelled_at or now) > _CLEAN_UP and (
                held is None or held.call not in (call, None)
            ):
                self._abandon(call)

    def _interrupt_if_due(self, hold: _Hold, call: LiveCall, now: float) -> None:
        is_stray = call.answered and now - hold.since > _LONGEST_STRAY_HOLD
        if (call.cancelled_at is None and not is_stray) or now - hold.interrupted_at < _BETWEEN_INTERRUPTS:
            return
        if hold.interrupts == _MOST_INTERRUPTS:
            give_up(N_("Code that was cancelled holds the worker's loop, and cannot be interrupted."))
        hold.interrupts += 1
        hold.interrupted_at = now
        self._culprit = hold
        signal.pthread_kill(self._main.ident or 0, _SIGNAL)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        """Interrupts the culprit. It runs in the main thread, which may be in another callback by now."""
        hold = self._culprit
        handle, stack = _running_callback(frame)
        if hold is None or hold.call is None or handle is not hold.handle:
            return
        theirs = [frame for frame, _ in stack if is_foreign(frame)]
        # With no frame at all, the callback is itself a C function, such as time.sleep.
        if stack and not theirs:
            return
        if hold.interrupts == 1:
            hold.call.stood = stack
        if hold.interrupts > _GENTLE_INTERRUPTS:
            # It swallows even BaseException.
            interrupt_on_next_line(theirs)
        raise Interrupted

    def _warn_if_blocking(self, hold: _Hold, stack: list[Position]) -> None:
        """Warns of code that waits or computes on the loop. On a slow machine, a thread may do neither."""
        cpu = self._cpu()
        spent, hold.cpu = cpu - hold.cpu, cpu
        position = self._blocking_position(stack)
        if position is None or hold.call is None or hold.call.attempt is None:
            return
        frame, line = position
        code = frame.f_code
        if code in self._warned:
            return
        hold.computed += spent
        if spent < _INTERVAL / 10 and self._is_asleep():
            self._waits[code] = self._waits.get(code, 0) + 1
        if self._waits.get(code, 0) < _WAITS_TO_WARN and hold.computed < _CPU_TO_WARN:
            return
        self._warned.add(code)
        path = self._user_code.path_of(code.co_filename) or wire_text(code.co_filename)
        warning = new_warning(
            "blocking-call",
            key=f"blocking-call:{path}:{code.co_firstlineno}",
            message=(
                N_(
                    "{path}:{line} blocks inside async code, which holds up every other attempt. "
                    "Await an async client, wrap the call in `await asyncio.to_thread(...)`, "
                    "or make the agent a plain `def`, which runs in a thread."
                ).format(path=path, line=line)
            ),
            source=SourceLine(file=path, line=line),
        )
        self._stream.send(WorkerMessage(attempt=hold.call.attempt_id, warning=warning))

    def _blocking_position(self, stack: list[Position]) -> Position | None:
        """The user's line that blocks, unless it waits for an import, which happens once, or for us."""
        if any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in stack):
            return None
        outermost = None
        for frame, line in stack:
            if self._user_code.path_of(frame.f_code.co_filename):
                return frame, line
            if is_ours(frame) and not frame.f_code.co_filename.startswith(_HTTP_CLIENTS):
                break
            if is_foreign(frame):
                outermost = frame, line
        return outermost

    def _cpu(self) -> float:
        if sys.platform == "linux":
            return time.clock_gettime(time.pthread_getcpuclockid(self._main.ident or 0))
        return time.process_time()

    def _is_asleep(self) -> bool:
        try:
            with open(f"/proc/self/task/{self._main.native_id}/stat", "rb") as status:
                return status.read().rpartition(b")")[2].split()[0] == b"S"
        except OSError:
            return True


def _running_callback(frame: FrameType | None) -> tuple[asyncio.Handle | None, list[Position]]:
    """The loop's callback that this frame runs under, and the frames inside it."""
    stack: list[Position] = []
    for position in stack_from(frame):
        if position[0].f_code is _RUNS_A_CALLBACK:
            return position[0].f_locals.get("self"), stack
        stack.append(position)
    return None, []
