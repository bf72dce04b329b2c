"""The guest's byte stream, as numbered lines of text over a cloud's API. guest.proto describes them."""

import asyncio
import binascii
import contextlib
from collections.abc import Callable

from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_
from proveout_sandbox import faults
from proveout_sandbox.providers.cloud.service import Process

_BYTES_PER_LINE = 48 * 1024
_LONGEST_LINE = 2 * _BYTES_PER_LINE
# As text, this is within the 512 KiB of one request to Vercel.
_BYTES_PER_REQUEST = 7 * 48 * 1024
_SEND_TRIES = 5
# After this much silence the guest is asked how much it has sent, which shows a loss at the very end.
_QUIET = 15.0
_MOST_UNANSWERED = 4
_RESULT_TIMEOUT = 20.0


class Garbled(Exception):
    """Some of the text was lost, or is not such lines."""


class LineWriter:
    def __init__(self) -> None:
        self._sent = 0

    def encode(self, data: bytes) -> bytes:
        """The lines for some bytes. With no data, a line that asks the guest how much it has sent."""
        lines = []
        for offset in range(0, len(data) or 1, _BYTES_PER_LINE):
            piece = data[offset : offset + _BYTES_PER_LINE]
            start, self._sent = self._sent, self._sent + len(piece)
            lines.append(b"%d %s %d\n" % (start, binascii.b2a_base64(piece, newline=False), self._sent))
        return b"".join(lines)


class LineReader:
    """Decodes numbered lines, skipping those that it has had."""

    def __init__(self) -> None:
        self._received = 0
        self._rest = ""

    def decode(self, text: str) -> bytes:
        """The new bytes in the lines that this text completes."""
        *lines, self._rest = (self._rest + text).split("\n")
        if len(self._rest) > _LONGEST_LINE:
            raise Garbled
        return b"".join(map(self._decode, lines))

    def _decode(self, line: str) -> bytes:
        try:
            first, middle, last = line.split(" ")
            start, data, end = int(first), binascii.a2b_base64(middle, strict_mode=True), int(last)
        except ValueError:
            raise Garbled from None
        if end != start + len(data):
            raise Garbled
        if end <= self._received:
            return b""
        if start != self._received:
            raise Garbled
        self._received = end
        return data


class TextStream:
    """A GuestStream over a cloud's command. `broken` says what an SDK error means for the sandbox."""

    def __init__(self, process: Process, broken: Callable[[Exception], Fault]) -> None:
        self._process = process
        self._broken = broken
        self._unsent = bytearray()
        self._due = asyncio.Event()
        self._drained = asyncio.Event()
        self._drained.set()
        self._arrived: asyncio.Queue[bytes] = asyncio.Queue(4)
        self._silent_spells = 0
        self._cause: Fault | None = None
        self._tasks = [asyncio.create_task(job()) for job in (self._receive, self._send, self._watch)]
        # Done when the stream has ended, and holds no connection.
        self.finished = asyncio.create_task(self._finish())

    async def read(self) -> bytes:
        return b"" if self._cause and self._arrived.empty() else await self._arrived.get()

    def write(self, data: bytes) -> None:
        if not self._cause:
            self._unsent += data
            self._due.set()
            if len(self._unsent) > _BYTES_PER_REQUEST:
                self._drained.clear()

    async def drain(self) -> None:
        await self._drained.wait()

    def close(self) -> None:
        """Stops listening. The guest is not told: its machine is about to be destroyed, or is kept."""
        self._end(faults.lost(N_("The sandbox was closed during this call.")))

    async def cause_of_end(self) -> Fault:
        assert self._cause
        return self._cause

    def _end(self, cause: Fault) -> None:
        if self._cause:
            return
        self._cause = cause
        self._drained.set()
        if self._arrived.empty():
            self._arrived.put_nowait(b"")
        for task in self._tasks:
            task.cancel()

    async def _finish(self) -> None:
        await asyncio.wait(self._tasks)
        with contextlib.suppress(Exception):
            await self._process.detach()

    async def _receive(self) -> None:
        lines = LineReader()
        try:
            while text := await self._process.read():
                self._silent_spells = 0
                if data := lines.decode(text):
                    await self._arrived.put(data)
            async with asyncio.timeout(_RESULT_TIMEOUT):
                self._end(faults.guest_exited(*await self._process.result()))
        except Garbled:
            self._end(faults.lost(N_("Part of the sandbox's output was lost on its way here.")))
        except Exception as error:
            self._end(self._broken(error))

    async def _send(self) -> None:
        lines = LineWriter()
        try:
            while not self._cause:
                await self._due.wait()
                text = lines.encode(bytes(self._unsent[:_BYTES_PER_REQUEST]))
                del self._unsent[:_BYTES_PER_REQUEST]
                if len(self._unsent) <= _BYTES_PER_REQUEST:
                    self._drained.set()
                if not self._unsent:
                    self._due.clear()
                await self._deliver(text)
        except Exception as error:
            self._end(self._broken(error))

    async def _deliver(self, text: bytes) -> None:
        """Sends lines, with retries: the guest skips those that it has had.

        If it has exited, the waits let its own words come first.
        """
        for retry in range(_SEND_TRIES - 1):
            try:
                return await self._process.send(text)
            except Exception:
                if self._cause:
                    raise
            await asyncio.sleep(backoff(retry, first=0.5))
        return await self._process.send(text)

    async def _watch(self) -> None:
        while self._silent_spells <= _MOST_UNANSWERED:
            if self._silent_spells:
                self._due.set()
            self._silent_spells += 1
            await asyncio.sleep(_QUIET)
        self._end(faults.lost(N_("The sandbox stopped answering.")))
