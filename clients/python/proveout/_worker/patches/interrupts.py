"""Raises an exception inside code that is running, to stop a cancelled call that never waits on the loop."""

import asyncio
import sys
import threading
from collections.abc import Iterable
from types import FrameType
from typing import Any


class Interrupted(asyncio.CancelledError):
    """Raised into a cancelled call's code where it does not wait on the loop."""


def interrupt_thread(thread: threading.Thread) -> None:
    """Raises Interrupted in a thread when it next runs Python code, so a call that blocks ends first."""
    import ctypes

    if thread.is_alive() and thread.ident is not None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident), ctypes.py_object(Interrupted)
        )


def interrupt_on_next_line(frames: Iterable[FrameType]) -> None:
    """Makes these frames of the loop's running callback raise Interrupted at their next line.

    Raised on a handler's first line, it gets out of a `try` that catches everything.
    """
    for frame in frames:
        frame.f_trace = _raise_on_next_line
    sys.settrace(lambda *_: None)
    asyncio.get_running_loop().call_soon(sys.settrace, None)


def _raise_on_next_line(frame: FrameType, event: str, argument: object) -> Any:
    if event == "line":
        raise Interrupted
    return _raise_on_next_line
