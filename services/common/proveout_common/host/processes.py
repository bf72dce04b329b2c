"""Names a process so that another can tell, later and without doubt, that it is gone."""

import functools
import os
import socket
from pathlib import Path


def own_identity(*, across_hosts: bool = False) -> str:
    """This process, as text that no other has had. Two hosts may have one name, so a text that other hosts
    will read also names this boot of the kernel. After a restart, its own host is a stranger."""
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
    """Containers can share a host name and still number their processes apart."""
    try:
        return f"{socket.gethostname()}:{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()


@functools.cache
def _booted_host() -> str:
    """Where the kernel has no name for its boot, every other process is a stranger."""
    try:
        return f"{_host()}:{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"
    except OSError:
        return f"{_host()}:{os.urandom(16).hex()}"


def _start_time(pid: int) -> str:
    """Tells a process from a later one with its number. Empty for a dead one, and where there is no /proc."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if not fields or fields[0] == b"Z" else fields[19].decode()
