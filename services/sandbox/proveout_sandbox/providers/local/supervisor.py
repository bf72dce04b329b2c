"""The process that runs a local guest and removes its folder afterwards.

It is started before the folder is made and outlives the broker, so nothing is left however the
guest or the broker ends, and a kept sandbox is cleared away when it expires.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from proveout_common.host.processes import with_variable
from proveout_core import GUEST_BINARY

# Every process of a sandbox has its id in this variable, unless it cleared its environment.
MARK = "PROVEOUT_SANDBOX"

_REMOVE = 'rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
_GRACE = 5.0


class Supervisor:
    """The process that runs one guest and then removes its folder. Its constructor and `stop` block."""

    def __init__(
        self, folder: Path, command: Sequence[str], env: Mapping[str, str], inherited: Sequence[int]
    ) -> None:
        self._socket, theirs = socket.socketpair()
        try:
            self._process = subprocess.Popen(
                [GUEST_BINARY, "supervise", folder, *command],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                cwd="/",
                env=env,
                pass_fds=inherited,
                start_new_session=True,
            )
        except BaseException:
            self._socket.close()
            raise
        finally:
            theirs.close()
        assert self._process.stderr
        self.pid = self._process.pid
        self._stderr = self._process.stderr
        self._said = b""
        os.set_blocking(self._stderr.fileno(), False)

    def hand_over_socket(self) -> socket.socket:
        """The guest's stdin and stdout, now the caller's to close. A newline on it starts the guest."""
        return socket.socket(fileno=self._socket.detach())

    def last_words(self) -> tuple[int | None, str]:
        """The guest's exit status, if it is known, and what was written to stderr."""
        self._listen()
        text = self._said.decode(errors="replace").strip()
        before, _, status = text.rpartition("\n")
        return (int(status), before) if status.isdecimal() and len(status) < 4 else (None, text)

    def stop(self) -> bool:
        """Waits for the end that closing the socket began. Returns whether it was an orderly one."""
        self._socket.close()
        poller = select.poll()
        poller.register(self._stderr, select.POLLIN)
        deadline = time.monotonic() + _GRACE
        while self._listen():
            if not poller.poll(max(0, deadline - time.monotonic()) * 1000) or time.monotonic() > deadline:
                _signal_group(self.pid, signal.SIGKILL)
                break
        status, _ = self.last_words()
        self._stderr.close()
        return self._process.wait() == 0 and status == 0

    def detach(self) -> None:
        self._stderr.close()
        threading.Thread(target=self._process.wait, name="proveout-sandbox", daemon=True).start()

    def _listen(self) -> bool:
        """Reads what stderr holds. Returns whether more may come."""
        if self._stderr.closed:
            return False
        try:
            data = os.read(self._stderr.fileno(), 65536)
        except BlockingIOError:
            return True
        self._said = (self._said + data)[-1000:]
        return bool(data)


def is_supervising(pid: int, folder: Path) -> bool:
    """Whether that process is the folder's supervisor, and not a later one with its number."""
    if os.path.isdir("/proc/self"):
        try:
            command = Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return False
    else:
        command = subprocess.run(["ps", "-ww", "-o", "command=", "-p", str(pid)], capture_output=True).stdout
    return os.fsencode(folder) in command and b"supervise" in command


def stop_detached(pid: int, folder: Path) -> None:
    """Ends a supervisor whose socket this process does not hold."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if is_supervising(pid, folder):
            _signal_group(pid, number)
        deadline = time.monotonic() + _GRACE
        while is_supervising(pid, folder) and time.monotonic() < deadline:
            time.sleep(0.01)


def clear_remains(sandbox_id: str, folder: Path) -> None:
    """Does what a guest or a supervisor that was killed could not."""
    deadline = time.monotonic() + _GRACE
    while (strays := with_variable(MARK, sandbox_id)) and time.monotonic() < deadline:
        for pid in strays:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    if folder.exists():
        command = ["/bin/sh", "-c", _REMOVE, str(folder)]
        removed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if folder.exists():
            raise OSError(f"{folder} could not be removed: {removed.stderr.decode(errors='replace')[-300:]}")


def _signal_group(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, number)
