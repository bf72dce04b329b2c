"""The machines of a stand-in cloud: a folder each, and real processes that bubblewrap confines to it."""

import asyncio
import contextlib
import fcntl
import os
import secrets
import shutil
import struct
import subprocess
import tempfile
import termios
import time

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib64", "etc/alternatives", "etc/ld.so.cache")
_VARIABLES = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/root"}


class Command:
    """All that it prints is kept, in a file, so that a service may replay it."""

    def __init__(self, process, terminal=None):
        self.process, self.terminal = process, terminal
        self.id = process.pid
        self.pieces, self.written, self.code = [], 0, None
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._changed = asyncio.Event()
        self.finished = asyncio.create_task(self._collect())

    async def follow(self, index):
        """Yields (stream, bytes) from that piece on, until it has exited."""
        while index < len(self.pieces) or self.code is None:
            if index == len(self.pieces):
                await self._changed.wait()
                continue
            stream, offset, size = self.pieces[index]
            index += 1
            yield stream, os.pread(self._spool.fileno(), size, offset)

    async def send(self, data):
        self.written += len(data)
        if self.terminal is not None:
            os.write(self.terminal, data)
        else:
            self.process.stdin.write(data)
            await self.process.stdin.drain()

    def resize(self, rows, columns):
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()

    async def _collect(self):
        readers = {"stdout": self.process.stdout, "stderr": self.process.stderr}
        if self.terminal is not None:
            readers = {"pty": asyncio.StreamReader()}
            protocol = asyncio.StreamReaderProtocol(readers["pty"])
            await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, os.fdopen(self.terminal))
        await asyncio.gather(*(self._pump(stream, reader) for stream, reader in readers.items()))
        self.code = await self.process.wait()
        self._wake()

    async def _pump(self, stream, reader):
        # A terminal ends with an error.
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 18):
                self.pieces.append((stream, self._spool.tell(), len(data)))
                self._spool.write(data)
                self._wake()

    def _wake(self):
        self._changed.set()
        self._changed = asyncio.Event()


class Machine:
    """It has one user, who is root of a user namespace, and no network."""

    def __init__(self, parent, asked):
        self.id = secrets.token_hex(8)
        # The request that made it.
        self.asked = asked
        self.started_at = self.ends_at = time.time()
        self.running = True
        self.commands = {}
        self.root = parent / self.id
        self._timer = self._stopping = None
        for folder in ("etc", "root", "tmp"):
            (self.root / folder).mkdir(parents=True)
        (self.root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        self.set_memory_kills(0)

    def set_memory_kills(self, count):
        """The host's own count would rise with other tests."""
        (self.root / "etc/vmstat").write_text(f"pgfault 7\noom_kill {count}\n")

    def end_at(self, moment):
        if self._timer:
            self._timer.cancel()
        self.ends_at = moment
        self._timer = asyncio.get_running_loop().call_later(moment - time.time(), self.stop)

    def write(self, path, data, mode=0o644):
        file = self.root / os.path.normpath("/" + path).lstrip("/")
        file.write_bytes(data)
        file.chmod(mode)

    async def start(self, argv, cwd, *, on_terminal=False):
        confined = ["bwrap", "--unshare-all", "--die-with-parent", "--uid", "0", "--gid", "0"]
        confined += ["--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_DAC_OVERRIDE", "--bind", self.root, "/"]
        for name in _SYSTEM:
            confined += ["--ro-bind-try", f"/{name}", f"/{name}"]
        confined += ["--proc", "/proc", "--ro-bind", self.root / "etc/vmstat", "/proc/vmstat"]
        confined += ["--dev", "/dev", "--chdir", cwd or "/", *(["setsid", "--ctty"] if on_terminal else [])]
        ours, theirs = os.openpty() if on_terminal else (None, subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *confined, *argv, stdin=theirs, stdout=theirs, stderr=theirs, env=_VARIABLES, limit=1 << 20
        )
        if on_terminal:
            os.close(theirs)
        command = self.commands[process.pid] = Command(process, ours)
        if not self.running:
            command.kill()
        return command

    def stop(self):
        """Returns what to await for its processes and files to be gone."""
        if not self._stopping:
            self.running = False
            self._timer.cancel()
            self._stopping = asyncio.create_task(self._clear())
        return asyncio.shield(self._stopping)

    async def _clear(self):
        for command in self.commands.values():
            command.kill()
        await asyncio.gather(*(command.finished for command in self.commands.values()))
        self.commands.clear()
        await asyncio.to_thread(_remove, self.root)


def _remove(folder):
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)
        shutil.rmtree(folder)
