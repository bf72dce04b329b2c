"""What one eval runs beside its own function: threads, jobs in pools, tasks, callbacks and coroutines.

A check there can fail unheard, or be left before it has run. Neither may pass for a success.
"""

import asyncio
import concurrent.futures
import functools
import inspect
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, CoroutineType, FrameType, TracebackType
from typing import Any, NamedTuple

from proveout._worker.patches.asserts import ASSERT_LINES
from proveout._worker.reuse.callers import frame_of
from proveout._worker.running.failures import leaves
from proveout._worker.running.user_code import (
    UserCode,
    is_foreign,
    stack_from,
    stack_of_coroutine,
    stack_of_traceback,
)
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import SourceLine

# How long the eval's threads and pools get to finish after it has returned.
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.005
_FEWEST_TO_PRUNE = 64


class _Escape(NamedTuple):
    """An exception that ended a thread, a job, a task or a callback."""

    exception: BaseException
    # As it was then.
    traceback: TracebackType | None
    # Whether it may have been dealt with as a value, as when a future holds it.
    is_held: bool

    @property
    def was_raised_again(self) -> bool:
        """Whether the user's code or a library raised it again, and so has caught it or ended with it."""
        link = self.exception.__traceback__
        while link is not None and link is not self.traceback:
            if is_foreign(link.tb_frame):
                return True
            link = link.tb_next
        return False


class Job:
    """A function that is to run in another thread or process. A thread enters this around it."""

    thread: threading.Thread | None = None

    def __init__(self, work: "SideWork", function: object, is_held: bool) -> None:
        self._work, self._code, self._is_held = work, _code_of(function), is_held

    def __enter__(self) -> None:
        self.thread = threading.current_thread()

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        if isinstance(exception, Exception):
            self._work.note_escape(exception, is_held=self._is_held)
        self.forget()

    def forget(self) -> None:
        self._work._jobs.discard(self)

    def codes(self) -> list[CodeType]:
        """Its function's code, and all that its thread is running now."""
        stack = stack_from(frame_of(self.thread)) if self.thread else ()
        return [frame.f_code for frame, _ in stack] + ([self._code] if self._code else [])


class SideWork:
    """The record of one eval's side work, and of the asserts that held.

    Any of the eval's threads may call it. Each change is one step of a dict or a set, with no lock.
    """

    def __init__(self, has_t: Callable[[FrameType], bool], user_code: UserCode) -> None:
        # The file and line of each assert that held.
        self.held: set[tuple[str, int]] = set()
        # Each process that runs a function of the user's, until the eval has seen that it failed.
        self._processes: dict[object, tuple[str, Callable[[], int | None]]] = {}
        # Whether a frame holds the attempt's `t`, and so could make a check.
        self._has_t = has_t
        self._user_code = user_code
        self._jobs: set[Job] = set()
        self._escapes: dict[int, _Escape] = {}
        self._coroutines: dict[CoroutineType[Any, Any, Any], tuple[str, int]] = {}
        self._prune_at = _FEWEST_TO_PRUNE

    # As the eval runs. `containment.SideWork` says when each is called.

    def expect(self, function: object, *, is_held: bool) -> Job:
        self._jobs.add(job := Job(self, function, is_held))
        return job

    def watch(self, future: "concurrent.futures.Future[Any]", function: object) -> None:
        def ended(_: object) -> None:
            if not future.cancelled() and (exception := future.exception()) is not None:
                self._escapes.setdefault(id(exception), _Escape(exception, None, is_held=True))
            job.forget()

        job = self.expect(function, is_held=True)
        future.add_done_callback(ended)

    def note_process(self, process: object, function: object) -> None:
        if (code := _code_of(function)) and self._user_code.helper_path(code.co_filename):
            # The process itself refuses to tell once it is closed.
            self._processes[process] = code.co_name, vars(process)["_popen"].poll

    def forget_process(self, process: object) -> None:
        self._processes.pop(process, None)

    def note_held(self, frame: FrameType) -> None:
        self.held.add((frame.f_code.co_filename, frame.f_lineno))

    def note_escape(self, exception: BaseException, *, is_held: bool) -> None:
        for leaf in leaves(exception):
            self._escapes[id(leaf)] = _Escape(leaf, leaf.__traceback__, is_held)
        self._prune()

    def note_task(self, exception: BaseException) -> None:
        """Notes a task's failed asserts. asyncio itself knows whether any other exception was looked at."""
        for leaf in leaves(exception):
            if isinstance(leaf, AssertionError):
                self.note_escape(leaf, is_held=True)

    def note_caught(self, exception: BaseException | None) -> None:
        # What a task group gathers is caught without being raised again.
        if self._escapes and exception is not None:
            for leaf in leaves(exception):
                self._escapes.pop(id(leaf), None)

    def note_coroutine(self, coroutine: "CoroutineType[Any, Any, Any]", caller: FrameType) -> None:
        if self._user_code.helper_path(coroutine.cr_code.co_filename):
            self._coroutines.setdefault(coroutine, (caller.f_code.co_filename, caller.f_lineno))
            self._prune()

    def _prune(self) -> None:
        """Forgets what is settled, once there is twice as much as last time, which keeps the time linear."""
        if len(self._escapes) + len(self._coroutines) < self._prune_at:
            return
        for key, escape in self._escapes.copy().items():
            if escape.was_raised_again:
                self._escapes.pop(key, None)
        for coroutine in self._coroutines.copy():
            if not _is_unbegun(coroutine):
                self._coroutines.pop(coroutine, None)
        self._prune_at = _FEWEST_TO_PRUNE + 2 * (len(self._escapes) + len(self._coroutines))

    # Once it has returned.

    async def wait(self) -> None:
        """Gives the user's code in threads and pools a little time to end."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(self._is_the_users, self._jobs.copy())) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)

    @property
    def has_any(self) -> bool:
        """Whether there is anything to search. Most evals start nothing."""
        return bool(self._processes or self._escapes or self._coroutines)

    def unheard(self) -> list[BaseException]:
        """What was raised beside the eval, and caught by nobody."""
        message = N_(
            "The process that ran {function} ended in an error, such as a failed assert. "
            "Check its exitcode, or have it send back its result."
        )
        ended = [name for name, poll in self._processes.copy().values() if poll() == 1]
        return [
            *(one.exception for one in self._escapes.copy().values() if self._is_unheard(one)),
            *(RuntimeError(message.format(function=name)) for name in ended),
        ]

    def never_awaited(self, tasks: "Iterable[asyncio.Task[Any]]") -> tuple[str, SourceLine] | None:
        """A coroutine of the user's that has not begun, or a task that has an assert still to run."""
        cancelled = {task.get_coro() for task in tasks if task.cancelling()}
        for coroutine, (file, line) in self._coroutines.copy().items():
            if _is_unbegun(coroutine) and coroutine not in cancelled:
                return coroutine.__name__, SourceLine(file=self._user_code.helper_path(file), line=line)
        for task in tasks:
            if not task.cancelling():
                codes = (frame.f_code for frame, _ in stack_of_coroutine(task.get_coro()))
                if found := next(self._asserts_not_held(codes), None):
                    return found
        return None

    def never_joined(self) -> tuple[str, SourceLine] | None:
        """A function in a thread or a pool that has an assert still to run."""
        codes = (code for job in self._jobs.copy() for code in job.codes())
        return next(self._asserts_not_held(codes), None)

    def _is_unheard(self, escape: _Escape) -> bool:
        """Whether nobody dealt with an exception.

        A failed assert must be caught. Another exception may also have been looked at in its future, so
        there it counts only if it kept a check from running.
        """
        if escape.was_raised_again:
            return False
        stack = stack_of_traceback(escape.traceback)
        frames = [frame for frame, _ in stack if self._user_code.helper_path(frame.f_code.co_filename)]
        if isinstance(escape.exception, AssertionError):
            # One from another process has no stack.
            return bool(frames) or not stack
        if not escape.is_held:
            return bool(frames)
        return any(self._asserts_not_held(frame.f_code for frame in frames)) or any(map(self._has_t, frames))

    def _asserts_not_held(self, codes: Iterable[CodeType]) -> Iterator[tuple[str, SourceLine]]:
        for code in codes:
            file = code.co_filename
            lines = ASSERT_LINES.get(file, set()).intersection(line for *_, line in code.co_lines())
            for line in sorted(lines):
                if (file, line) not in self.held:
                    yield code.co_name, SourceLine(file=self._user_code.helper_path(file), line=line)

    def _is_the_users(self, job: Job) -> bool:
        return any(self._user_code.helper_path(code.co_filename) for code in job.codes())


def _code_of(function: object) -> CodeType | None:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__code__", None)


def _is_unbegun(coroutine: "CoroutineType[Any, Any, Any]") -> bool:
    return inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED
