"""Confines what the user's code does to the whole process (prints, exits, tasks, threads) to its own call."""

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
from types import FrameType
from typing import Any, NoReturn

from proveout._worker.running.calls import CURRENT_CALL, Call, Stop
from proveout._worker.running.failures import exit_error
from proveout._worker.running.lifetime import exit_now
from proveout._worker.running.user_code import UserCode

# asyncio.to_thread is the advice for blocking calls, so its pool must not be what limits concurrency.
_MOST_POOL_THREADS = 4096

_worker_pid = os.getpid()


def contain(loop: asyncio.AbstractEventLoop, user_code: UserCode) -> None:
    sys.stdout, sys.stderr = _printed_to(1), _printed_to(2)
    loop.set_task_factory(_make_task)
    loop.set_default_executor(ThreadPoolExecutor(_MOST_POOL_THREADS))
    _catch_exits(user_code)
    _follow_into_threads()
    _watch_process_pools()
    _hear_loops()
    _hear_servers()
    gc.callbacks.append(_Collector.note)
    _note_processes()
    _catch_forgotten_coroutines(user_code)


class _Printed(io.BufferedIOBase):
    """Goes to the log of the attempt that writes it. Outside an attempt it goes to the real file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.name = "<stdout>" if descriptor == 1 else "<stderr>"

    def write(self, data: Any) -> int:
        data = bytes(data)
        call = CURRENT_CALL.get()
        if call is None or call.attempt is None or os.getpid() != _worker_pid:
            os.write(self._descriptor, data)
        elif not call.attempt.ended:
            call.attempt.log.write(data)
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        """Every attempt shares it, so none may close it."""


def _printed_to(descriptor: int) -> io.TextIOWrapper:
    return io.TextIOWrapper(_Printed(descriptor), "utf-8", "backslashreplace", write_through=True)


def _make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> "asyncio.Task[Any]":
    task = asyncio.Task(coroutine, loop=loop, **options)
    if (call := CURRENT_CALL.get()) is not None:
        call.adopt(task)
    return task


def _catch_exits(user_code: UserCode) -> None:
    def _exit(status: int) -> NoReturn:
        if os.getpid() != _worker_pid:
            exit_now(status)
        call = CURRENT_CALL.get()
        if call is None:
            raise SystemExit(status)
        stop = call.stop = Stop(error=exit_error(f"os._exit({status!r})", user_code.locate()))
        task = call.task
        if task is not None:
            # It may have been called in a thread that nobody waits for.
            task.get_loop().call_soon_threadsafe(task.cancel)
        raise stop

    os._exit = _exit


def _follow_into_threads() -> None:
    """A new thread starts with an empty context, so its prints, reads and asserts would be no attempt's."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_call(self: threading.Thread) -> None:
        if "multiprocessing.pool" in sys.modules:
            _follow_into_thread_pools()
        if (call := CURRENT_CALL.get()) is None or self is call.thread:
            start(self)
            return
        run, context, work = self.run, call.new_context(), call.side_work
        if work is not None:
            target = getattr(self, "_target", None) or getattr(self, "function", run)
            run = functools.partial(work.run, work.expect(target), run, is_held=False)
        self.run = lambda: context.run(run)  # type: ignore[method-assign]
        start(self)

    def submit_in_call(
        self: ThreadPoolExecutor, function: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> "Future[Any]":
        if (call := CURRENT_CALL.get()) is None:
            return submit(self, function, *arguments, **options)
        run = functools.partial(function, *arguments, **options)
        if (work := call.side_work) is None:
            return submit(self, call.new_context().run, run)
        job = work.expect(function)
        future = submit(self, call.new_context().run, work.run, job, run, is_held=True)
        future.add_done_callback(lambda _: work.forget(job))
        return future

    threading.Thread.start = start_in_call  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_in_call  # type: ignore[method-assign, assignment]


@functools.cache
def _follow_into_thread_pools() -> None:
    """Its module is slow to import, so this waits until such a pool starts its first thread."""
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
    queued = call.side_work.expect(function) if is_one and call.side_work else None

    def run_job(*arguments: Any, **options: Any) -> Any:
        run, context = functools.partial(function, *arguments, **options), call.new_context()
        if (work := call.side_work) is None:
            return context.run(run)
        return context.run(work.run, queued or work.expect(function), run, is_held=True)

    return run_job


def _watch_process_pools() -> None:
    """A process pool is met where it makes a Future, since its module is slow to import."""
    init = Future.__init__

    def init_in_call(self: "Future[Any]") -> None:
        init(self)
        call, maker = CURRENT_CALL.get(), sys._getframe(1)
        if call and call.side_work and maker.f_globals.get("__name__") == "concurrent.futures.process":
            call.side_work.watch(self, maker.f_locals.get("fn"))

    Future.__init__ = init_in_call  # type: ignore[method-assign, assignment]


def watch_processes() -> None:
    """Before each eval. The module is never imported here, since reuse takes that as a sign of children."""
    if "multiprocessing.context" in sys.modules:
        _hear_exit_codes()


@functools.cache
def _hear_exit_codes() -> None:
    """Of what ends a `multiprocessing.Process`, only the exit code comes back."""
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
            call.side_work.processes.pop(self, None)
        return code

    BaseProcess.start = start_in_call  # type: ignore[method-assign]
    BaseProcess.exitcode = property(read_exit_code)  # type: ignore[method-assign, assignment]


def _hear_loops() -> None:
    """A loop only logs what its callbacks raise, and what a future held when it was dropped."""
    report = asyncio.BaseEventLoop.call_exception_handler

    def report_to_call(self: asyncio.BaseEventLoop, context: dict[str, Any]) -> None:
        variables = getattr(context.get("handle"), "_context", None)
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
    """One that the eval has started, to stand in for a service, only prints what its handler raises."""
    report = socketserver.BaseServer.handle_error

    def report_to_call(self: socketserver.BaseServer, request: Any, client_address: Any) -> None:
        call, exception = CURRENT_CALL.get(), sys.exception()
        if call is not None and call.side_work is not None and exception is not None:
            call.side_work.note_escape(exception, is_held=True)
        report(self, request, client_address)

    socketserver.BaseServer.handle_error = report_to_call  # type: ignore[method-assign]


class _Collector:
    """While the garbage collector runs, what is finalised may be any attempt's."""

    is_running = False

    @classmethod
    def note(cls, phase: str, _: object) -> None:
        cls.is_running = phase == "start"


def _note_processes() -> None:
    """asyncio starts its processes through Popen too. __new__ leaves no frame of ours on their stacks."""

    def new(cls: "type[subprocess.Popen[Any]]", /, *_: object, **__: object) -> "subprocess.Popen[Any]":
        process = object.__new__(cls)
        if (call := CURRENT_CALL.get()) is not None:
            call.adopt_process(process)
        return process

    subprocess.Popen.__new__ = staticmethod(new)  # type: ignore[method-assign, assignment]


def _catch_forgotten_coroutines(user_code: UserCode) -> None:
    """An eval that calls its own async helper without await has skipped that helper's checks."""
    warn = getattr(warnings, "_warn_unawaited_coroutine", None)

    def is_of(call: Call, frame: FrameType) -> bool:
        """Holding this attempt's own `t` proves that it is not another attempt's garbage."""
        is_dropped_here = call.side_work is not None and not _Collector.is_running
        return bool(is_dropped_here and user_code.helper_path(frame.f_code.co_filename)) or call.is_held_by(
            frame
        )

    def never_awaited(coroutine: Coroutine[Any, Any, Any]) -> None:
        call = CURRENT_CALL.get()
        frame = getattr(coroutine, "cr_frame", None)
        if call is not None and call.forgotten is None and frame is not None and is_of(call, frame):
            source = user_code.locate()
            call.forgotten = (frame.f_code.co_name, source if source.file else user_code.definition(frame))
        if warn is not None:
            warn(coroutine)

    warnings._warn_unawaited_coroutine = never_awaited  # type: ignore[attr-defined]
