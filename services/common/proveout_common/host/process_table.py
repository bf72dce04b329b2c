"""Looks through this machine's processes: in /proc, or with psutil where there is none."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_HAS_PROC = sys.platform == "linux"


def children_by_parent() -> dict[int, list[int]]:
    table = defaultdict(list)
    for pid, parent in _parents() if _HAS_PROC else _asked("ppid"):
        table[parent].append(pid)
    return table


def with_variable(name: str, value: str) -> list[int]:
    """The processes that were started with this in their environment, of those that may be read."""
    if not _HAS_PROC:
        return [pid for pid, environ in _asked("environ") if environ.get(name) == value]
    wanted = f"{name}={value}".encode()
    return [pid for pid, environ in _read("environ") if wanted in environ.split(b"\0")]


def _parents() -> Iterator[tuple[int, int]]:
    for pid, status in _read("stat"):
        if fields := status.rpartition(b")")[2].split():
            yield pid, int(fields[1])


def _read(name: str) -> Iterator[tuple[int, bytes]]:
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            yield int(folder.name), (folder / name).read_bytes()


def _asked(method: str) -> Iterator[tuple[int, Any]]:
    import psutil

    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            yield pid, getattr(psutil.Process(pid), method)()
