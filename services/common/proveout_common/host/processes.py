"""This machine's processes: names for them, searches among them, and this one's limits.

A name lets another process tell, later and without doubt, that the named one is gone. A search reads /proc,
or asks psutil where there is none.
"""

import contextlib
import functools
import os
import resource
import socket
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_HAS_PROC = sys.platform == "linux"


def allow_open_files(wanted: int) -> int:
    """Raises this process's limit on open files to `wanted`, if it may. Returns how many of them it has."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not 0 <= soft < wanted:
        return wanted
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < wanted else wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def own_identity(*, across_hosts: bool = False) -> str:
    """A name for this process that no other has had.

    Two hosts may have one name, so with `across_hosts` it also names this boot of the kernel. After a
    restart, its own host is then a stranger.
    """
    return f"{_booted_host() if across_hosts else _host()}/{os.getpid()}/{_start_time(os.getpid())}"


def is_gone(identity: str) -> bool:
    """True only if that process ran on this host and has ended. A process elsewhere may well be alive."""
    host, _, rest = identity.partition("/")
    pid, _, started = rest.partition("/")
    if host not in (_host(), _booted_host()) or not pid.isdigit():
        return False
    # /proc may hide the processes of other users.
    if started and os.access(f"/proc/{pid}/stat", os.R_OK):
        return _start_time(int(pid)) != started
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@functools.cache
def _host() -> str:
    """A name for this host and its space of process ids, since containers can share a host name."""
    try:
        return f"{socket.gethostname()}:{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()


@functools.cache
def _booted_host() -> str:
    """The host with this boot of its kernel. If a boot has no name, every other process is a stranger."""
    try:
        return f"{_host()}:{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"
    except OSError:
        return f"{_host()}:{os.urandom(16).hex()}"


def _start_time(pid: int) -> str:
    """When a process started, which tells it from a later one with its number.

    Empty for a dead one, and where there is no /proc.
    """
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if not fields or fields[0] == b"Z" else fields[19].decode()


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
