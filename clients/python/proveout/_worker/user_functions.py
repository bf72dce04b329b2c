"""Runs one of the user's functions: an async one on the loop, and a plain one in a thread of its own."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from proveout._worker.calls import Call, Interrupted


class UserFunction(NamedTuple):
    function: Callable[..., Any]
    is_async: bool
    # How many positional arguments it takes. None for any number.
    arity: int | None

    async def run(self, call: Call, *arguments: object) -> Any:
        """Calls it with as many of the arguments as it takes."""
        if self.is_async:
            value = self.function(*arguments[: self.arity])
        else:
            value = await _in_thread(call, self.function, arguments[: self.arity])
            if not inspect.isawaitable(value):
                return value
        began = monotonic()
        value = await value
        call.stopwatch.ran += monotonic() - began
        return value


# By id, since a callable need not be hashable. Each entry keeps its function alive.
_known: dict[int, UserFunction] = {}


def user_function(function: Callable[..., Any]) -> UserFunction:
    if (known := _known.get(id(function))) is None:
        known = _known[id(function)] = UserFunction(function, is_async(function), _arity(function))
    return known


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _arity(function: Callable[..., Any]) -> int | None:
    try:
        # A decorator may take other arguments than what it wraps, unless it passes everything on.
        for follow_wrapped in (False, True):
            signature = inspect.signature(function, follow_wrapped=follow_wrapped)
            kinds = [parameter.kind for parameter in signature.parameters.values()]
            if inspect.Parameter.VAR_POSITIONAL not in kinds:
                return sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    except (TypeError, ValueError):
        pass
    return None


async def _in_thread(call: Call, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    loop = asyncio.get_running_loop()
    # The exception travels as a value, since a future refuses to hold StopIteration.
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(value: object, exception: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((value, exception))

    def run() -> None:
        try:
            began = monotonic()
            value = function(*arguments)
            call.stopwatch.ran += monotonic() - began
        except BaseException as exception:
            loop.call_soon_threadsafe(deliver, None, exception)
        else:
            loop.call_soon_threadsafe(deliver, value, None)

    thread = call.thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    try:
        value, exception = await outcome
    except asyncio.CancelledError:
        _interrupt(thread)
        raise
    finally:
        call.thread = None
    if exception is not None:
        raise exception
    return value


def _interrupt(thread: threading.Thread) -> None:
    """It takes effect when the thread next runs Python code, so a call that blocks ends first."""
    import ctypes

    if thread.is_alive() and thread.ident is not None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident), ctypes.py_object(Interrupted)
        )
