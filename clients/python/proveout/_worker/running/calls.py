"""A call: the runner's order to run the user's code, with the tasks, thread and processes that do it."""

import asyncio
import contextlib
import contextvars
import inspect
import os
import signal
import subprocess
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from time import monotonic
from types import FrameType
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from proveout._sdk.agent_context import AgentContext
from proveout._sdk.sandbox import Sandbox, Verifier
from proveout._sdk.session import Session
from proveout._worker.patches import containment
from proveout._worker.reuse.callers import frame_of
from proveout._worker.running.failures import exit_error, leaves
from proveout._worker.running.side_work import SideWork
from proveout._worker.running.user_code import Position, UserCode, stack_from, stack_of_coroutine
from proveout_common.host.processes import children_by_parent
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error
from proveout_protos.model_pb2 import Error, SourceLine
from proveout_protos.worker_pb2 import Answer, Result

_T = TypeVar("_T")
_A = TypeVar("_A", bound="_Attempt")

# The SDK's objects that belong to one attempt.
_OF_AN_ATTEMPT = (Session, Sandbox, Verifier, AgentContext)


class Stop(BaseException):
    """Ends the user's function early. It is no Exception, so that `except Exception` lets it pass."""

    def __init__(self, *, skipped: str | None = None, error: Error | None = None) -> None:
        super().__init__()
        self.skipped = skipped
        self.error = error


class Operation(Generic[_T]):
    """Something that the user's code has asked for, and has to await."""

    started = False

    def __init__(
        self, name: str, source: SourceLine, begin: Callable[[], Awaitable[_T]], *, must_finish: bool
    ) -> None:
        self.name = name
        self.source = source
        # Leaving it running in a task counts as not awaiting it.
        self.must_finish = must_finish
        self._begin = begin

    async def run(self, unfinished: "dict[Operation[Any], Coroutine[Any, Any, Any]]") -> _T:
        self.started = True
        try:
            return await self._begin()
        finally:
            unfinished.pop(self, None)


class Children:
    """The processes that one call's code has started on this machine, so that they can end with it."""

    def __init__(self) -> None:
        self._started: list[subprocess.Popen[Any]] = []
        self._marked: set[int] = set()

    def add(self, process: "subprocess.Popen[Any]") -> None:
        """Notes a process, whose Popen need not have been initialised yet."""
        self._started.append(process)
        for ended in [one for one in self._started if getattr(one, "returncode", None) is not None]:
            with contextlib.suppress(ValueError):
                self._started.remove(ended)

    def running(self) -> "list[subprocess.Popen[Any]]":
        """Those that have not been seen to end."""
        return [one for one in self._started.copy() if getattr(one, "returncode", 0) is None]

    def mark(self) -> None:
        """Notes who is alive, before the code's own clean-up can leave grandchildren without a parent."""
        found = [pid for process in self._started.copy() if (pid := _running_with_us(process))]
        if found:
            by_parent = children_by_parent()
            for pid in found:
                found += by_parent.pop(pid, ())
            self._marked.update(found)

    def kill(self) -> None:
        self.mark()
        for pid in self._marked.copy():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)


def _running_with_us(process: "subprocess.Popen[Any]") -> int | None:
    """A process's id, unless it has ended or was given a session of its own in order to live on."""
    pid: int | None = getattr(process, "pid", None)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if pid and getattr(process, "returncode", None) is None and os.getsid(pid) == os.getsid(0):
            return pid
    return None


class Stopwatch:
    """Times the user's function where it runs, so that none of proveout's time is taken for the agent's."""

    # How long the function ran, and how much of that its requests to the sandbox were on their way.
    ran = 0.0
    _on_the_wire = 0.0
    # Of the requests that overlap now: their number, and when their commands would have ended with no wire.
    _under_way = 0
    _commands_ended = 0.0

    @property
    def seconds(self) -> float:
        return max(0.0, self.ran - self._on_the_wire)

    async def without_the_wire(self, request: Awaitable[Answer]) -> Answer:
        """Awaits a request to the sandbox, of which only the time that a command runs there counts."""
        sent = monotonic()
        if not self._under_way:
            self._commands_ended = sent
        self._under_way += 1
        worked: float | None = None
        try:
            answer = await request
            worked = answer.command.duration
            return answer
        finally:
            now = monotonic()
            # A command that the agent gave up on ran until then.
            self._commands_ended = max(self._commands_ended, now if worked is None else sent + worked)
            self._under_way -= 1
            if not self._under_way:
                self._on_the_wire += max(0.0, now - self._commands_ended)


class _Attempt(Protocol):
    """What a call needs of the attempt that it is for."""

    id: int

    def take_output(self, printed: bytes) -> None: ...


class Call(Generic[_A]):
    """One run of an eval, a hook, an agent's turn or a reporter. It gets exactly one result."""

    # What its code's context starts from, free of the user's own variables.
    base_context: contextvars.Context
    # Set once it has begun.
    task: "asyncio.Task[None] | None" = None
    thread: threading.Thread | None = None
    # That thread once it has been interrupted, which its code may have caught.
    interrupted: threading.Thread | None = None
    # Set for an eval only: the tasks of hooks and agents may be serving other attempts too.
    children: "set[asyncio.Task[Any]] | None" = None
    # Set while an eval runs.
    side_work: SideWork | None = None
    # Set once its code has started one.
    processes: Children | None = None
    cancelled_at: float | None = None
    # Its stack when it was cancelled.
    stood: Sequence[Position] = ()
    answered = False
    # The eval has ended, so whatever it left running no longer counts.
    eval_is_over = False
    # Kept here, so that it holds even if the user's code swallows it.
    stop: Stop | None = None
    # The first thing found to have been left without await.
    forgotten: tuple[str, SourceLine] | None = None

    def __init__(self, number: int, kind: str, attempt: _A | None, user_code: UserCode) -> None:
        self.kind = kind
        self.number = number
        self.attempt = attempt
        self.attempt_id = attempt.id if attempt else 0
        self.stopwatch = Stopwatch()
        self._user_code = user_code
        self.waiting: set[asyncio.Future[Any]] = set()
        self._unfinished: dict[Operation[Any], Coroutine[Any, Any, Any]] = {}

    def new_context(self) -> contextvars.Context:
        context = self.base_context.copy()
        context.run(containment.CURRENT_CALL.set, self)
        return context

    def track(self, operation: Operation[_T]) -> Coroutine[Any, Any, _T]:
        """The coroutine for the user's code to await. `not_awaited` reports it if that never happens."""
        coroutine = self._unfinished[operation] = operation.run(self._unfinished)
        return coroutine

    def is_held_by(self, frame: FrameType) -> bool:
        """Whether the frame has this attempt's `t`, or something else of the SDK that belongs to it."""
        return self.attempt is not None and any(
            issubclass(type(value), _OF_AN_ATTEMPT) and value._runtime is self.attempt
            for value in frame.f_locals.values()
        )

    # What the patches report. `containment.Call` says when.

    def take_output(self, printed: bytes) -> bool:
        if self.attempt is not None:
            self.attempt.take_output(printed)
        return self.attempt is not None

    def exit(self, status: int) -> NoReturn:
        stop = self.stop = Stop(error=exit_error(f"os._exit({status!r})", self._user_code.locate()))
        if (task := self.task) is not None:
            # It may have been called in a thread that nobody waits for.
            task.get_loop().call_soon_threadsafe(task.cancel)
        raise stop

    def note_dropped(self, frame: FrameType, *, by_collector: bool) -> None:
        """What the collector drops may be another attempt's garbage, unless it holds this attempt's `t`."""
        code = self._user_code
        is_own = (
            self.side_work is not None and not by_collector and code.helper_path(frame.f_code.co_filename)
        )
        if self.forgotten is None and (is_own or self.is_held_by(frame)):
            source = code.locate()
            self.forgotten = (frame.f_code.co_name, source if source.file else code.definition(frame))

    def adopt(self, task: "asyncio.Task[Any]") -> None:
        if self.children is not None:
            if self.eval_is_over:
                task.cancel()
            self.children.add(task)
        task.add_done_callback(self._child_ended)

    def adopt_process(self, process: "subprocess.Popen[Any]") -> None:
        # In one step, since its threads may start their first processes together.
        vars(self).setdefault("processes", Children()).add(process)

    def _child_ended(self, task: "asyncio.Task[Any]") -> None:
        # Task.exception() would mark the exception as retrieved.
        exception = getattr(task, "_exception", None)
        if exception is None and self.children is not None:
            self.children.discard(task)
        if isinstance(exception, Exception) and self.side_work is not None and _is_unretrieved(task):
            self.side_work.note_task(exception)
        if task.cancelled():
            # Cancelled before its first step, an operation cannot cross itself off.
            for operation, coroutine in list(self._unfinished.items()):
                if coroutine is task.get_coro():
                    self._unfinished.pop(operation, None)
        if isinstance(exception, Stop) and self.task is not None:
            self.task.cancel()

    # When it ends.

    def not_awaited(self, *, returned: bool) -> tuple[str, SourceLine] | None:
        """What was never awaited and where, now that the user's function has ended."""
        found = self.forgotten
        if (
            returned
            and not found
            and self.side_work is not None
            and (self.children or self.side_work.has_any)
        ):
            found = self._never_begun() or self.side_work.never_awaited(self.children or ())
        if not self._unfinished:
            return found
        in_tasks: dict[object, asyncio.Task[Any]] = {
            frame: task for task in self.children or () for frame, _ in stack_of_coroutine(task.get_coro())
        }
        for operation, coroutine in list(self._unfinished.items()):
            if (task := in_tasks.get(getattr(coroutine, "cr_frame", None))) is not None:
                # An eval that is cut short, or cancels the task, has not forgotten it.
                forgot = (
                    returned and not task.cancelling() and (operation.must_finish or not operation.started)
                )
            elif not operation.started:
                coroutine.close()
                forgot = True
            else:
                forgot = returned and operation.must_finish
            if forgot:
                found = found or (operation.name, operation.source)
        self._unfinished.clear()
        return found

    def _never_begun(self) -> tuple[str, SourceLine] | None:
        """Finds a task of a function that was given `t`, and had not begun when the eval returned."""
        for task in self.children or ():
            coroutine = task.get_coro()
            if (
                inspect.iscoroutine(coroutine)
                and inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED
                and not task.cancelling()
                and (frame := coroutine.cr_frame) is not None
                and self.is_held_by(frame)
            ):
                return frame.f_code.co_name, self._user_code.definition(frame)
        return None

    def unheard_exceptions(self) -> list[BaseException]:
        """What the eval's tasks, threads and pools raised that nobody was waiting to hear."""
        if self.side_work is None or not (self.children or self.side_work.has_any):
            return []
        in_tasks = (task.exception() for task in self.children or () if _is_unretrieved(task))
        raised = [leaf for exception in in_tasks if exception is not None for leaf in leaves(exception)]
        return list({id(one): one for one in (*raised, *self.side_work.unheard())}.values())

    def end_eval(self) -> None:
        """Cancels the tasks that the eval has left running."""
        self.eval_is_over, self.side_work = True, None
        if self.children:
            for task in self.children:
                task.cancel()
            self.children.clear()

    def cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()
        for future in self.waiting:
            future.cancel()

    def cancelled_result(self) -> Result:
        """The result of a cancelled call, which says where its code stood."""
        source, traceback = self._user_code.first_line(self.stood), self._user_code.traceback(self.stood)
        message = N_("The call was cancelled.")
        return Result(error=new_error("cancelled", message, source=source, traceback=traceback))

    def stack(self) -> list[Position]:
        """Where its code stands, innermost first."""
        if (thread := self.thread) is not None:
            return list(stack_from(frame_of(thread)))
        task = self.task
        return stack_of_coroutine(task.get_coro()) if task else []


def _is_unretrieved(task: "asyncio.Task[Any]") -> bool:
    return getattr(task, "_log_traceback", False)
