"""The processes that one call's code has started on this machine, so that they can end with it."""

import contextlib
import os
import signal
import subprocess
from typing import Any

from proveout_common.host.processes import children_by_parent


class Children:
    def __init__(self) -> None:
        self._started: list[subprocess.Popen[Any]] = []
        self._marked: set[int] = set()

    def add(self, process: "subprocess.Popen[Any]") -> None:
        """It need not have been initialised yet."""
        self._started.append(process)
        for ended in [one for one in self._started if getattr(one, "returncode", None) is not None]:
            with contextlib.suppress(ValueError):
                self._started.remove(ended)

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
    """Its id, unless it has ended or was given a session of its own in order to live on."""
    pid: int | None = getattr(process, "pid", None)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if pid and getattr(process, "returncode", None) is None and os.getsid(pid) == os.getsid(0):
            return pid
    return None
