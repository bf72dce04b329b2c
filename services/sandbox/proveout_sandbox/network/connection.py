"""A TCP connection from a program in a sandbox, carried over the guest's stream with flow control."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TypeAlias

from proveout_protos.guest_pb2 import HostFrame
from proveout_protos.model_pb2 import TunnelFrame
from proveout_sandbox.channel import Call

_WINDOW = 256 * 1024
_PIECE = 64 * 1024

Streams: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Connection:
    """One connection to a port that the broker serves."""

    def __init__(self, call: Call, number: int) -> None:
        self._call = call
        self._number = number
        self._inbox = bytearray()
        self._credit = _WINDOW
        self._has_ended = self._is_closed = False
        self._arrived = asyncio.Event()
        self._credited = asyncio.Event()

    def deliver(self, frame: TunnelFrame) -> bool:
        """Takes a frame from the sandbox. Returns whether it kept to its credit."""
        self._inbox += frame.data
        self._credit = min(_WINDOW, self._credit + frame.credit)
        self._has_ended |= frame.end
        self._is_closed |= frame.closed
        self._arrived.set()
        self._credited.set()
        return len(self._inbox) <= 2 * _WINDOW

    async def read(self) -> bytes:
        """The next bytes from the program. Empty at the end."""
        while not (self._inbox or self._has_ended):
            self._arrived.clear()
            await self._arrived.wait()
        data = bytes(self._inbox)
        self._inbox.clear()
        if not self._has_ended:
            await self._send(TunnelFrame(credit=len(data)))
        return data

    async def write(self, data: bytes) -> None:
        """Sends bytes to the program, and waits while it is far behind with reading."""
        while self._credit <= 0 and not self._is_closed:
            self._credited.clear()
            await self._credited.wait()
        if self._is_closed:
            raise ConnectionResetError
        self._credit -= len(data)
        await self._send(TunnelFrame(data=data))

    async def close(self) -> None:
        await self._send(TunnelFrame(end=True, closed=True))

    async def send_to(self, writer: asyncio.StreamWriter) -> None:
        while data := await self.read():
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()

    async def join(self, reader: asyncio.StreamReader, sending: Awaitable[None]) -> None:
        """Passes on all that a server says, while `sending` passes on what the program says."""

        async def send() -> None:
            # A server may answer and hang up before it has read everything.
            with contextlib.suppress(OSError):
                await sending

        async with asyncio.TaskGroup() as group:
            group.create_task(send())
            while data := await reader.read(_PIECE):
                await self.write(data)
            await self._send(TunnelFrame(end=True))

    async def _send(self, frame: TunnelFrame) -> None:
        frame.connection = self._number
        await self._call.send_data(HostFrame(tunnel=frame), len(frame.data))
