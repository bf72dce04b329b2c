"""The stdin and stdout of an exec session. The first byte of each WebSocket message names its stream."""

import asyncio
import contextlib

import aiohttp

_STDIN, _STDOUT = b"\x00", b"\x01"
_PIECE = 256 * 1024
_GOODBYE_SECONDS = 2.0


class ExecStream:
    """All of a GuestStream but the cause of its end."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._unsent = bytearray()
        self._queued, self._drained = asyncio.Event(), asyncio.Event()
        self._drained.set()
        self._sending = asyncio.create_task(self._send())
        # Never cancelled. It ends when the connection has.
        self.closed = asyncio.create_task(self._hang_up_in_the_end())

    async def read(self) -> bytes:
        while (message := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
            if message.data[:1] == _STDOUT and len(message.data) > 1:
                return bytes(message.data[1:])
        self.close()
        return b""

    def write(self, data: bytes) -> None:
        if not self._sending.done():
            self._unsent += data
            self._queued.set()
            if len(self._unsent) > _PIECE:
                self._drained.clear()

    async def drain(self) -> None:
        await self._drained.wait()

    def close(self) -> None:
        self._sending.cancel()

    async def _send(self) -> None:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            while await self._queued.wait():
                self._queued.clear()
                while piece := self._unsent[:_PIECE]:
                    del self._unsent[:_PIECE]
                    await self._socket.send_bytes(_STDIN + piece)
                    if len(self._unsent) <= _PIECE:
                        self._drained.set()

    async def _hang_up_in_the_end(self) -> None:
        await asyncio.wait([self._sending])
        self._unsent.clear()
        self._drained.set()
        # Cancelled, it drops the connection.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await self._socket.close()
