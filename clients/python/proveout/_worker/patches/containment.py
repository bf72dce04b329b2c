"""Confines what the user's code does to the whole process (prints, exits, tasks, threads) to its own call.

Many attempts share a worker. Each patch here looks up `CURRENT_CALL`, and tells it what happened. What that
means for a verdict is decided in `running/`, which implements these protocols.
"""

import asyncio
import functools
import gc
import io
import os
import socketserver
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import Context, ContextVar
from types import CoroutineType, FrameType
from typing import Any, NoReturn, Protocol

# asyncio.to_thread is the advice for blocking calls, so its pool must not be what limits concurrency.
_MOST_POOL_THREADS = 4096

_worker_pid = os.getpid()
_stock_exit = os._exit


class Job(AbstractContextManager[None], Protocol):
    """A function that is to run in another thread, which enters this around it."""

    def forget(self) -> None:
        """It has run, or never will."""


class SideWork(Protocol):
    """Hears of all that an eval runs beside its own function, and of its asserts. Any thread may call it.

    An exception `is_held` if it may have been dealt with as a value, as when a future holds it.
    """

    def expect(self, function: object, *, is_held: bool) -> Job:
        """A function has been given to a thread or a thread pool."""

    def watch(self, future: "Future[Any]", function: object) -> None:
        """A function has been given to a pool of processes or of interpreters."""

    def note_process(self, process: object, function: object) -> None:
        """A `multiprocessing.Process` has started."""

    def forget_process(self, process: object) -> None:
        """The eval has read a process's exit code, and so has seen that it failed."""

    def note_escape(self, exception: BaseException, *, is_held: bool) -> None:
        """An exception has ended a callback or a server's handler."""

    def note_held(self, frame: FrameType) -> None:
        """The assert on this frame's line has held."""

    def note_caught(self, exception: BaseException | None) -> None:
        """The user's code has entered an `except` block."""

    def note_coroutine(self, coroutine: "CoroutineType[Any, Any, Any]", caller: FrameType) -> None:
        """The user's code has made a coroutine, and keeps it for later."""


class Call(Protocol):
    """The run of an eval, a hook or an agent's turn on whose behalf some code runs."""

    @property
    def thread(self) -> threading.Thread | None:
        """The one that runs its function, if that is a plain `def`."""

    @property
    def side_work(self) -> SideWork | None:
        """None unless it is an eval that is still running."""

    def new_context(self) -> Context:
        """A context in which this is the current call."""

    def take_output(self, printed: bytes) -> bool:
        """Its code has printed. False leaves that to the real file."""

    def exit(self, status: int) -> NoReturn:
        """Its code has called `os._exit`."""

    def adopt(self, task: "asyncio.Task[Any]") -> None:
        """Its code has started a task."""

    def adopt_process(self, process: "subprocess.Popen[Any]") -> None:
        """Its code is about to start a process."""

    def note_dropped(self, frame: FrameType, *, by_collector: bool) -> None:
        """The coroutine with this frame is being freed, and was never awaited."""


CURRENT_CALL: ContextVar[Call | None] = ContextVar("proveout_call", default=None)
# The thread that this context was made for, when a call's code started it. A job in a pool has none.
OWN_THREAD: ContextVar[threading.Thread | None] = ContextVar("proveout_thread", default=None)


def contain(loop: asyncio.AbstractEventLoop) -> None:
    """Puts the patches in place, for good. A worker calls it once, before it loads the project."""
    sys.stdout, sys.stderr = _printed_to(1), _printed_to(2)
    _adopt_tasks(loop)
    loop.set_default_executor(ThreadPoolExecutor(_MOST_POOL_THREADS))
    os._exit = _exit
    _follow_into_threads()
    _watch_process_pools()
    _hear_loops()
    _hear_servers()
    gc.callbacks.append(_Collector.note)
    _note_processes()
    _catch_forgotten_coroutines()


class _Printed(io.BufferedIOBase):
    """Goes to the log of the attempt that writes it. Outside an attempt it goes to the real file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.name = "<stdout>" if descriptor == 1 else "<stderr>"

    def write(self, data: Any) -> int:
        data = bytes(data)
        call = CURRENT_CALL.get()
        if call is None or os.getpid() != _worker_pid or not call.take_output(data):
            os.write(self._descriptor, data)
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        """Every attempt shares it, so none may close it."""


def _printed_to(descriptor: int) -> io.TextIOWrapper:
    return io.TextIOWrapper(_Printed(descriptor), "utf-8", "backslashreplace", write_through=True)


def _adopt_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Hears of each task. A factory of the user's, such as the eager one, is called from ours."""
    set_factory = loop.set_task_factory

    def set_within_ours(factory: Any) -> None:
        def make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
            task = (
                factory(loop, coroutine, **options)
                if factory
                else asyncio.Task(coroutine, loop=loop, **options)
            )
            if (call := CURRENT_CALL.get()) is not None:
                call.adopt(task)
            return task

        set_factory(make_task)

    loop.set_task_factory = set_within_ours  # type: ignore[method-assign]
    set_within_ours(None)


def _exit(status: int) -> NoReturn:
    """Ends only the call. A forked child does exit."""
    if os.getpid() != _worker_pid:
        _stock_exit(status)
    if (call := CURRENT_CALL.get()) is None:
        raise SystemExit(status)
    call.exit(status)


def _run_job(job: Job, function: Callable[[], Any]) -> Any:
    with job:
        return function()


def _follow_into_threads() -> None:
    """Carries the call into threads and thread pools. Python starts them with an empty context."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_call(self: threading.Thread) -> None:
        if "multiprocessing.pool" in sys.modules:
            _follow_into_thread_pools()
        if (call := CURRENT_CALL.get()) is None or self is call.thread:
            start(self)
            return
        run, context, work = self.run, call.new_context(), call.side_work
        context.run(OWN_THREAD.set, self)
        if work is not None:
            target = getattr(self, "_target", None) or getattr(self, "function", run)
            run = functools.partial(_run_job, work.expect(target, is_held=False), run)
        self.run = lambda: context.run(run)  # type: ignore[method-assign]
        start(self)

    def submit_in_call(
        self: ThreadPoolExecutor, function: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> "Future[Any]":
        if (call := CURRENT_CALL.get()) is None:
            return submit(self, function, *arguments, **options)
        run = functools.partial(function, *arguments, **options)
        if any(kind.__name__ == "InterpreterPoolExecutor" for kind in type(self).__mro__):
            # A context cannot go to another interpreter, any more than to another process.
            future = submit(self, function, *arguments, **options)
            if call.side_work is not None:
                call.side_work.watch(future, function)
            return future
        if (work := call.side_work) is None:
            return submit(self, call.new_context().run, run)
        job = work.expect(function, is_held=True)
        future = submit(self, call.new_context().run, _run_job, job, run)
        future.add_done_callback(lambda _: job.forget())
        return future

    threading.Thread.start = start_in_call  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_in_call  # type: ignore[method-assign, assignment]


@functools.cache
def _follow_into_thread_pools() -> None:
    """The same for `multiprocessing`'s ThreadPool. It is slow to import, so this waits until one starts."""
    from multiprocessing.pool import ThreadPool

    def following(method: Callable[..., Any]) -> Callable[..., Any]:
        def in_call(self: ThreadPool, func: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            call = CURRENT_CALL.get()
            if call is not None:
                func = _as_jobs(call, func, is_one=method.__name__ == "apply_async")
            return method(self, func, *arguments, **options)

        return in_call

    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        setattr(ThreadPool, name, following(getattr(ThreadPool, name)))


def _as_jobs(call: Call, function: Callable[..., Any], *, is_one: bool) -> Callable[..., Any]:
    queued = call.side_work.expect(function, is_held=True) if is_one and call.side_work else None

    def run_job(*arguments: Any, **options: Any) -> Any:
        run, context = functools.partial(function, *arguments, **options), call.new_context()
        if (work := call.side_work) is None:
            return context.run(run)
        return context.run(_run_job, queued or work.expect(function, is_held=True), run)

    return run_job


def _watch_process_pools() -> None:
    """Hears of a process pool's jobs where it makes their Futures, since its module is slow to import."""
    init = Future.__init__

    def init_in_call(self: "Future[Any]") -> None:
        init(self)
        call, maker = CURRENT_CALL.get(), sys._getframe(1)
        if call and call.side_work and maker.f_globals.get("__name__") == "concurrent.futures.process":
            call.side_work.watch(self, maker.f_locals.get("fn"))

    Future.__init__ = init_in_call  # type: ignore[method-assign, assignment]


def watch_processes() -> None:
    """Hears of each `multiprocessing.Process`, if that module is loaded by now. Called before each eval.

    The module is never imported here, since reuse takes its import as a sign of child processes.
    """
    if "multiprocessing.context" in sys.modules:
        _hear_exit_codes()


@functools.cache
def _hear_exit_codes() -> None:
    """Hears when a process starts, and when its exit code is read. Nothing else of its end comes back."""
    from multiprocessing.process import BaseProcess

    start, exit_code = BaseProcess.start, vars(BaseProcess)["exitcode"].fget

    def start_in_call(self: BaseProcess) -> None:
        function = getattr(self, "_target", None) or self.run
        start(self)
        if (call := CURRENT_CALL.get()) and call.side_work:
            call.side_work.note_process(self, function)

    def read_exit_code(self: BaseProcess) -> int | None:
        code: int | None = exit_code(self)
        if code and (call := CURRENT_CALL.get()) and call.side_work:
            call.side_work.forget_process(self)
        return code

    BaseProcess.start = start_in_call  # type: ignore[method-assign]
    BaseProcess.exitcode = property(read_exit_code)  # type: ignore[method-assign, assignment]


def _hear_loops() -> None:
    """Hears what a loop's callback raises, and what a dropped future held. The loop only logs them."""
    report = asyncio.BaseEventLoop.call_exception_handler

    def report_to_call(self: asyncio.BaseEventLoop, context: dict[str, Any]) -> None:
        variables = getattr(context.get("handle"), "_context", None)
        if variables is None and (of_task := getattr(context.get("future"), "get_context", None)):
            # From Python 3.12 on, even a task that no factory made says whose it was.
            variables = of_task()
        if variables is not None:
            call = variables.get(CURRENT_CALL)
        else:
            # The worker's own loop serves all attempts, and another is one call's.
            is_own = threading.current_thread() is not threading.main_thread() and not _Collector.is_running
            call = CURRENT_CALL.get() if is_own else None
        if call is not None and call.side_work is not None and "exception" in context:
            call.side_work.note_escape(context["exception"], is_held=False)
        report(self, context)

    asyncio.BaseEventLoop.call_exception_handler = report_to_call  # type: ignore[method-assign]


def _hear_servers() -> None:
    """Hears what the handler of a server that the eval started raises. The server only prints it."""
    report = socketserver.BaseServer.handle_error

    def report_to_call(self: socketserver.BaseServer, request: Any, client_address: Any) -> None:
        call, exception = CURRENT_CALL.get(), sys.exception()
        if call is not None and call.side_work is not None and exception is not None:
            call.side_work.note_escape(exception, is_held=True)
        report(self, request, client_address)

    socketserver.BaseServer.handle_error = report_to_call  # type: ignore[method-assign]


class _Collector:
    """Knows whether the garbage collector is running. What it finalises may be any attempt's."""

    is_running = False

    @classmethod
    def note(cls, phase: str, _: object) -> None:
        cls.is_running = phase == "start"


def _note_processes() -> None:
    """Hears of each Popen, asyncio's too. Patching __new__ leaves no frame of ours on their stacks."""

    def new(cls: "type[subprocess.Popen[Any]]", /, *_: object, **__: object) -> "subprocess.Popen[Any]":
        process = object.__new__(cls)
        if (call := CURRENT_CALL.get()) is not None:
            call.adopt_process(process)
        return process

    subprocess.Popen.__new__ = staticmethod(new)  # type: ignore[method-assign, assignment]


def _catch_forgotten_coroutines() -> None:
    """Hears of coroutines that were never awaited. An eval that forgets one has skipped the checks in it."""
    warn = vars(warnings)["_warn_unawaited_coroutine"]

    def never_awaited(coroutine: Coroutine[Any, Any, Any]) -> None:
        if (call := CURRENT_CALL.get()) is not None and (frame := getattr(coroutine, "cr_frame", None)):
            call.note_dropped(frame, by_collector=_Collector.is_running)
        warn(coroutine)

    warnings._warn_unawaited_coroutine = never_awaited  # type: ignore[attr-defined]
