"""What both ends of the sandbox service's Batch share: its frames, and one call's flow of messages."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from proveout_protos.sandbox_pb2 import BatchRequest, BatchResponse, CallPart

WINDOW = 1024 * 1024
# What a message costs beyond its bytes, so that empty ones are bounded too.
_OVERHEAD = 256
_CREDIT_STEP = WINDOW // 4
_FRAME_BYTES = 2 * 1024 * 1024
_MOST_UNSENT_FRAMES = 16

_Frame = TypeVar("_Frame", BatchRequest, BatchResponse)


class Outbox(Generic[_Frame]):
    """Puts all that is ready into one frame. Each call's credit bounds its share."""

    def __init__(self, frame: type[_Frame]) -> None:
        self._frame: type[_Frame] = frame
        self._frames: deque[_Frame] = deque()
        self._bytes = 0
        self._wake = asyncio.Event()
        self._sent = asyncio.Event()

    def post(self, call: int, size: int = 0) -> CallPart:
        """A part in the next frame, for the caller to fill in before it next awaits."""
        size += _OVERHEAD
        self._bytes += size
        if not self._frames or self._bytes > _FRAME_BYTES:
            self._frames.append(self._frame())
            self._bytes = size
            self._wake.set()
        return self._frames[-1].parts.add(call=call)

    async def send(self, write: Callable[[_Frame], Awaitable[object]]) -> None:
        """Until it is cancelled, or `write` fails."""
        while True:
            await self._wake.wait()
            # Lets the tasks that this tick woke add to the frame.
            await asyncio.sleep(0)
            self._wake.clear()
            while self._frames:
                await write(self._frames.popleft())
                self._sent.set()

    async def room(self) -> None:
        """Waits while the other side is far behind in its reading."""
        while len(self._frames) > _MOST_UNSENT_FRAMES:
            self._sent.clear()
            await self._sent.wait()


class Flow:
    """One end of one call. One task may receive while another sends."""

    def __init__(self, post: Callable[[int], CallPart]) -> None:
        """`post` gives the call's next part, with room for so many bytes."""
        self._post = post
        self._inbox: deque[bytes] = deque()
        self._ended = False
        self._credit = WINDOW
        self._uncredited = 0
        self._consumed = 0
        self._arrived = asyncio.Event()
        self._credited = asyncio.Event()

    async def send(self, message: bytes) -> None:
        while self._credit <= 0:
            self._credited.clear()
            await self._credited.wait()
        self._credit -= len(message) + _OVERHEAD
        self._post(len(message)).message = message

    async def receive(self) -> bytes | None:
        """None once the other side has no more."""
        while not self._inbox:
            if self._ended:
                return None
            self._arrived.clear()
            await self._arrived.wait()
        message = self._inbox.popleft()
        self._consumed += len(message) + _OVERHEAD
        if self._consumed >= _CREDIT_STEP and not self._ended:
            self._post(0).credit = self._consumed
            self._uncredited -= self._consumed
            self._consumed = 0
        return message

    def deliver(self, part: CallPart) -> bool:
        """Returns whether the other side kept to its credit."""
        if part.credit:
            self._credit = min(WINDOW, self._credit + part.credit)
            self._credited.set()
        if part.HasField("message") and not self._ended:
            if self._uncredited >= WINDOW:
                return False
            self._inbox.append(message := part.message)
            self._uncredited += len(message) + _OVERHEAD
            self._arrived.set()
        if part.end:
            self.end()
        return True

    def end(self) -> None:
        """Nothing more will arrive."""
        self._ended = True
        self._arrived.set()
