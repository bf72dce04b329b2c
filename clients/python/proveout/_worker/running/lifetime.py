"""How a worker's process ends: gently when its work is done, and at once when its launcher is gone."""

import atexit
import contextlib
import fcntl
import gc
import io
import os
import select
import signal
import subprocess
import sys
from typing import NoReturn

# os._exit itself is replaced, to keep the user's code from ending the worker.
exit_now = os._exit

# A thread would need the GIL. This is in the worker's group, but is no child that the user's code could reap.
_SENTRY = 'trap "" HUP INT TERM; exec 3<&0; { read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 &'

_ending = False


def hold_lifeline(pipe: int) -> None:
    """Kills this process's group as soon as the pipe's other end closes."""
    os.set_inheritable(pipe, False)
    if sys.platform == "linux":
        # The kernel sends the signal, so it works even while the user's code holds the GIL.
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
        already_closed = select.poll()
        already_closed.register(pipe)
        if already_closed.poll(0):
            os.killpg(0, signal.SIGKILL)
    else:
        subprocess.run(["/bin/sh", "-c", _SENTRY], stdin=pipe, env={}, check=True)


def end_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, lambda *_: end_gently())
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def end_gently() -> None:
    """Runs atexit handlers and closes the files that were left open, then exits.

    Python's own shutdown would also wait for every thread that the user's code left running.
    """
    global _ending
    if _ending:
        return
    _ending = True
    try:
        atexit._run_exitfuncs()
        _close_files()
    finally:
        exit_now(0)


def _close_files() -> None:
    # The concrete base class: a check against the abstract one is ten times as slow.
    base = io.IOBase.__base__
    assert base is not None
    files: list[io.IOBase] = [file for file in gc.get_objects() if issubclass(type(file), base)]
    # Outer layers go first, since they write into the inner ones as they close.
    layers: dict[type, int] = {io.TextIOWrapper: 0, io.BufferedWriter: 2, io.BufferedRandom: 2, io.FileIO: 3}
    for file in sorted(files, key=lambda file: layers.get(type(file), 1)):
        with contextlib.suppress(Exception):
            if file.writable():
                file.close()


def give_up(why: str) -> NoReturn:
    """Ends a worker that can no longer serve. The runner starts another, and shows this if that fails too."""
    with contextlib.suppress(OSError):
        os.write(2, f"{why}\n".encode(errors="replace"))
    exit_now(70)
