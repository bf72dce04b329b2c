"""A command in the sandbox that is spoken to while it runs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import Command

_QUEUED_WRITES = 16
_LEAVING_TIME = 2.0


class Process:
    def __init__(self, run: Callable[[AsyncIterator[bytes]], Coroutine[Any, Any, Command]]) -> None:
        # None ends stdin.
        self._stdin: asyncio.Queue[bytes | None] = asyncio.Queue(_QUEUED_WRITES)
        self.task = asyncio.create_task(run(self._writes()))
        self.task.add_done_callback(self._on_end)

    async def write(self, data: bytes) -> None:
        """Waits while the command is far behind with reading. What is written after its end is dropped."""
        await self._put(data)

    async def close_stdin(self) -> None:
        await self._put(None)

    async def wait(self) -> Command:
        """Raises Fault if it was killed or the sandbox was lost. Cancelling this leaves it running."""
        await asyncio.wait([self.task])
        if self.task.cancelled():
            raise Fault("agent-exited", "The agent's process was ended before it had answered.")
        return self.task.result()

    async def end(self) -> None:
        """Closes its stdin, and kills it unless it soon leaves by itself, having flushed what it holds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LEAVING_TIME):
                await self.close_stdin()
                await asyncio.wait([self.task])
        await self.kill()

    async def kill(self) -> None:
        """Ends its whole tree, and returns when it is recorded."""
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _put(self, data: bytes | None) -> None:
        if not self.task.done():
            await self._stdin.put(data)
        if self.task.done():
            self._discard_writes()

    async def _writes(self) -> AsyncIterator[bytes]:
        while not self.task.done() and (data := await self._stdin.get()) is not None:
            yield data

    def _on_end(self, task: "asyncio.Task[Command]") -> None:
        if not task.cancelled():
            # Marks a failure as seen, since nobody need be waiting.
            task.exception()
        if self._stdin.empty():
            self._stdin.put_nowait(None)
        else:
            self._discard_writes()

    def _discard_writes(self) -> None:
        """Lets writers that wait for room go on."""
        while not self._stdin.empty():
            self._stdin.get_nowait()
