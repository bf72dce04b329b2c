"""Blocking calls, off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

# The loop's own pool has a few threads a core, which would cap concurrency. These start only when needed.
_pool = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="proveout-sandbox")


async def in_thread(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    return await asyncio.get_running_loop().run_in_executor(_pool, function, *arguments)


async def in_daemon_thread(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Runs a call that may take minutes, in a thread that the process does not wait for at exit."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(*arguments))
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, name="proveout-sandbox", daemon=True).start()
    return await asyncio.wrap_future(outcome)
