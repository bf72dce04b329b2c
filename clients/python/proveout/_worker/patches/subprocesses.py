"""Makes each Python subprocess report what it uses, by putting `child/` on its PYTHONPATH."""

import ast
import functools
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from proveout._worker.patches import audit

_CHILD = os.path.join(os.path.dirname(__file__), "child")

# Our Popen.__init__ stands between a command and the code that ran it.
audit.HOOK_FILES.add(__file__)


class ChildLog:
    """The file that Python subprocesses report to, at any depth. Launch "0" is any that is not told apart."""

    def __init__(self) -> None:
        self._descriptor, self._path = _shared_file()
        self._offset = 0
        self._launches = itertools.count(1)
        stock = subprocess.Popen.__init__

        @functools.wraps(stock)
        def init(process: Any, *arguments: Any, **options: Any) -> None:
            if audit.current is not None and len(arguments) <= 10:
                options["env"] = self._environment(options.get("env"), next(self._launches))
            stock(process, *arguments, **options)

        subprocess.Popen.__init__ = init  # type: ignore[method-assign, assignment]
        os.register_at_fork(after_in_child=self._report_from_fork)

    def reach_all(self) -> None:
        """Reaches the processes that start without Popen too. os.environ does not show the change."""
        for name, value in self._additions(os.environ.get("PYTHONPATH", ""), 0).items():
            os.putenv(name, value)

    def news(self) -> Iterator[tuple[Any, ...]]:
        """The records since the last call, as audit.Log wrote them."""
        while data := os.pread(self._descriptor, 2**24, self._offset).rpartition(b"\n")[0]:
            self._offset += len(data) + 1
            yield from map(ast.literal_eval, data.decode().split("\n"))

    def _environment(self, given: Mapping[Any, Any] | None, launch: int) -> dict[str, Any]:
        with audit.muted:
            env = {
                os.fsdecode(name): value for name, value in (os.environ if given is None else given).items()
            }
        return env | self._additions(os.fsdecode(env.get("PYTHONPATH", "")), launch)

    def _additions(self, path: str, launch: int) -> dict[str, str]:
        return {
            "PYTHONPATH": f"{_CHILD}:{path}" if path else _CHILD,
            audit.LOG_VARIABLE: f"{self._path}:{launch}",
        }

    def _report_from_fork(self) -> None:
        if audit.current is not None and not isinstance(audit.current, audit.Log):
            audit.listen(audit.Log(f"{self._path}:0"))


def _shared_file() -> tuple[int, str]:
    """A new file, and the path by which other processes open it. On Linux it goes when this process does."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("proveout-reads")
    else:
        # conda's Python is built for a C library that has no memfd_create.
        import tempfile

        descriptor, path = tempfile.mkstemp(prefix="proveout-reads-")
        if sys.platform != "linux":
            return descriptor, path
        os.unlink(path)
    return descriptor, f"/proc/{os.getpid()}/fd/{descriptor}"


@functools.cache
def child_log() -> ChildLog:
    """The process's one log. The first call patches Popen."""
    return ChildLog()
