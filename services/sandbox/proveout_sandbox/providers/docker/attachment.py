"""A container's attached stdin and stdout, as a guest's stream."""

import asyncio
import contextlib
import select
import socket
import ssl
import threading
from typing import Any

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_sandbox import faults
from proveout_sandbox.channel import SocketStream
from proveout_sandbox.providers.docker.engine import Engine
from proveout_sandbox.threads import in_daemon_thread

_STDOUT = 1
_PIECE = 64 * 1024
_WOULD_BLOCK = (BlockingIOError, TimeoutError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_DEATH_WAIT = 5.0
# A process that the kernel killed earlier than this did not bring the container down.
_OOM_RECENCY_NS = 3 * 10**9


class Attachment(SocketStream):
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, engine: Engine, container: str
    ) -> None:
        super().__init__(reader, writer)
        self._engine = engine
        self._container = container
        self._stderr = b""
        self._source = _STDOUT
        self._left = 0

    async def read(self) -> bytes:
        """The guest's next output.

        The engine puts 8 bytes before each piece of output: its stream, padding and its length.
        """
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                while not self._left:
                    header = await self._reader.readexactly(8)
                    self._source, self._left = header[0], int.from_bytes(header[4:])
                data = await self._reader.read(self._left)
                self._left -= len(data)
                if self._source == _STDOUT or not data:
                    return data
                self._stderr = (self._stderr + data)[-1000:]
        return b""

    async def cause_of_end(self) -> Fault:
        try:
            async with asyncio.timeout(2 * _DEATH_WAIT):
                events = await in_daemon_thread(self._last_events)
        except Exception:
            events = {}
        if "die" not in events:
            message = N_("The connection to the sandbox broke. Check that the Docker engine still runs.")
            return faults.lost(message)
        status = int(events["die"]["Actor"]["Attributes"].get("exitCode", 0))
        starved = "oom" in events and events["die"]["timeNano"] - events["oom"]["timeNano"] < _OOM_RECENCY_NS
        if starved and "kill" not in events:
            return faults.out_of_memory()
        return faults.guest_exited(status, self._stderr.decode(errors="replace"))

    def _last_events(self) -> dict[str, Any]:
        """How the container ended, from the engine's history: a removed one cannot be inspected."""
        wanted = {"container": self._container, "event": ["oom", "kill", "die", "destroy"]}
        stream = self._engine.api.events(since=1, filters=wanted, decode=True)
        deadline = threading.Timer(_DEATH_WAIT, _close_quietly, [stream])
        deadline.daemon = True
        deadline.start()
        events = {}
        try:
            for event in stream:
                events[event["Action"]] = event
                if "die" in events and not _may_yet_be_oom(events):
                    break
        finally:
            deadline.cancel()
            _close_quietly(stream)
        return events


def _may_yet_be_oom(events: dict[str, Any]) -> bool:
    """Whether to look again: the engine may report a SIGKILL before the lack of memory behind it."""
    was_killed = events["die"]["Actor"]["Attributes"].get("exitCode") == "137"
    return was_killed and not events.keys() & {"oom", "kill", "destroy"}


def attach(engine: Engine, container: str) -> socket.socket:
    """Attaches to a container. Returns a plain socket, however the engine is reached. Blocks."""
    streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
    attached = engine.api.attach_socket(container, params=streams)
    if isinstance(attached, socket.SocketIO):
        try:
            return socket.socket(fileno=socket.dup(attached.fileno()))
        finally:
            _close_attached(attached)
    ours, theirs = socket.socketpair()
    threading.Thread(target=_bridge, args=(attached, theirs), name="proveout-sandbox", daemon=True).start()
    return ours


def _bridge(remote: Any, local: socket.socket) -> None:
    """Copies both ways for TLS and SSH, which asyncio cannot take over and two threads cannot share."""
    remote.setblocking(False)
    local.setblocking(False)
    outward = inward = b""
    with contextlib.suppress(OSError, EOFError), local:
        while True:
            outward, moved_out = _copy(local, remote, outward)
            inward, moved_in = _copy(remote, local, inward)
            if not (moved_out or moved_in):
                poller = select.poll()
                for source, pending in ((local, outward), (remote, inward)):
                    if not pending:
                        poller.register(source, select.POLLIN)
                # An SSH channel cannot say when it is writable.
                poller.poll(2 if outward or inward else None)
    _close_attached(remote)


def _copy(source: Any, target: Any, pending: bytes) -> tuple[bytes, bool]:
    """Moves what it can without waiting. Returns what is left to send, and whether anything was sent."""
    with contextlib.suppress(*_WOULD_BLOCK):
        pending = pending or source.recv(_PIECE)
        if not pending or not (sent := target.send(pending)):
            raise EOFError
        return pending[sent:], True
    return pending, False


def _close_attached(attached: Any) -> None:
    """Closes the socket and its HTTP response: the connection stays open while either does."""
    if (response := getattr(attached, "_response", None)) is not None:
        _close_quietly(response)
    _close_quietly(attached)


def _close_quietly(closable: Any) -> None:
    with contextlib.suppress(Exception):
        closable.close()
