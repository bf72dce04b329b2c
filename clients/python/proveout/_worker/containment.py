"""Confines what the user's code does to the whole process (prints, exits, tasks, threads) to its own call."""

import asyncio
import io
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

from proveout._worker.calls import CURRENT_CALL, Stop
from proveout._worker.failures import exit_error
from proveout._worker.lifetime import exit_now
from proveout._worker.user_code import UserCode

# asyncio.to_thread is the advice for blocking calls, so its pool must not be what limits concurrency.
_MOST_POOL_THREADS = 4096

_worker_pid = os.getpid()


def contain(loop: asyncio.AbstractEventLoop, user_code: UserCode) -> None:
    sys.stdout, sys.stderr = _printed_to(1), _printed_to(2)
    loop.set_task_factory(_make_task)
    loop.set_default_executor(ThreadPoolExecutor(_MOST_POOL_THREADS))
    _catch_exits(user_code)
    _follow_into_threads()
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
    """A new thread starts with an empty context, so its prints and reads would belong to no attempt."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_in_call(self: threading.Thread) -> None:
        if (call := CURRENT_CALL.get()) is not None and self is not call.thread:
            run, context = self.run, call.new_context()
            self.run = lambda: context.run(run)  # type: ignore[method-assign]
        start(self)

    def submit_in_call(
        self: ThreadPoolExecutor, function: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> "Future[Any]":
        if (call := CURRENT_CALL.get()) is None:
            return submit(self, function, *arguments, **options)
        return submit(self, call.new_context().run, function, *arguments, **options)

    threading.Thread.start = start_in_call  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_in_call  # type: ignore[method-assign, assignment]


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

    def never_awaited(coroutine: Coroutine[Any, Any, Any]) -> None:
        call = CURRENT_CALL.get()
        frame = getattr(coroutine, "cr_frame", None)
        # Holding this attempt's own `t` proves that it is not another attempt's garbage.
        if call is not None and call.forgotten is None and frame is not None and call.is_held_by(frame):
            source = user_code.locate()
            call.forgotten = (frame.f_code.co_name, source if source.file else user_code.definition(frame))
        if warn is not None:
            warn(coroutine)

    warnings._warn_unawaited_coroutine = never_awaited  # type: ignore[attr-defined]
