"""One worker's stream: calls in both directions, batched into frames."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Protocol

from proveout_protos.model_pb2 import Diagnostic
from proveout_protos.worker_pb2 import AttachResponse, Result, RunnerMessage, WorkerMessage

_FRAME_BYTES = 8 * 1024 * 1024


class WorkerLost(Exception):
    """The worker died or was killed before it gave a result."""

    def __init__(self, link: "WorkerLink") -> None:
        super().__init__("the worker was lost")
        self.link = link


class Listener(Protocol):
    """Gets the messages about one attempt."""

    def on_message(self, kind: str, message: WorkerMessage) -> None:
        """Takes a call or a notice. `kind` is the name of the message's body."""


class WorkerLink:
    """The runner's end of a worker's stream. Results go to their calls, other messages to their attempts."""

    def __init__(self, worker: str) -> None:
        self.worker = worker
        self.lost = False
        self._loop = asyncio.get_running_loop()
        # How it ended, in words, once that is known.
        self.fate: asyncio.Future[str] = self._loop.create_future()
        # Whether it was killed for one attempt's sake, which clears the others.
        self.culprit_known = False
        # By SIGKILL or SIGTERM, which no code brings on itself by a mistake.
        self.was_killed_from_outside = False
        # The attempts whose code it had been given when it was lost.
        self.attempts_at_loss = 0
        self.frames_received = 0
        # The time for which some attempt's code has held up all the others.
        self.blocked = 0.0
        self.on_warning: Callable[[Diagnostic], None] = lambda _: None
        self._numbers = itertools.count(1)
        self._calls: dict[int, asyncio.Future[Result]] = {}
        self._listeners: dict[int, Listener] = {}
        self._outbox: deque[AttachResponse] = deque()
        self._frame_bytes = 0
        self._wake = asyncio.Event()

    @property
    def is_shared_and_silent(self) -> bool:
        """Whether it was lost with several attempts on it, and without a word on whose fault that was."""
        return self.lost and not self.culprit_known and self.attempts_at_loss > 1

    def listen(self, listener: Listener) -> int:
        """Registers an attempt. Returns the number by which messages name it."""
        attempt = next(self._numbers)
        self._listeners[attempt] = listener
        return attempt

    def forget(self, attempt: int) -> None:
        """Tells the worker that the attempt is over."""
        del self._listeners[attempt]
        self.post(attempt).end.SetInParent()

    def post(self, attempt: int = 0, call: int = 0, size: int = 0) -> RunnerMessage:
        """Adds a message to the next frame, for the caller to fill in before it next awaits."""
        self._frame_bytes += size
        if not self._outbox or self._frame_bytes > _FRAME_BYTES:
            self._outbox.append(frame := AttachResponse())
            self._add_message = frame.messages.add
            self._frame_bytes = size
            self._wake.set()
        return self._add_message(attempt=attempt, call=call)

    def call(self, attempt: int = 0) -> tuple[RunnerMessage, asyncio.Future[Result]]:
        """Like post, with the result to come. Cancelling that future does not stop the call."""
        if self.lost:
            raise WorkerLost(self)
        number = next(self._numbers)
        self._calls[number] = result = self._loop.create_future()
        return self.post(attempt, number), result

    def cancel(self, attempt: int, call: int) -> asyncio.Future[Result] | None:
        """Tells the worker to stop a call. Returns its result to come, or None if it has ended."""
        if call not in self._calls:
            return None
        self._calls[call] = result = self._loop.create_future()
        self.post(attempt, call).cancel.SetInParent()
        self.post().ping.SetInParent()
        return result

    async def outgoing(self) -> AsyncIterator[AttachResponse]:
        while not self.lost:
            await self._wake.wait()
            # Lets the tasks that this tick woke add to the frame.
            await asyncio.sleep(0)
            self._wake.clear()
            while self._outbox and not self.lost:
                yield self._outbox.popleft()

    def receive(self, messages: Iterable[WorkerMessage]) -> None:
        self.frames_received += 1
        for message in messages:
            kind = message.WhichOneof("body")
            if kind == "result":
                result = self._calls.pop(message.call, None)
                if result is not None and not result.done():
                    result.set_result(message.result)
                continue
            if kind == "blocked":
                self.blocked += message.blocked
            if kind and (listener := self._listeners.get(message.attempt)):
                listener.on_message(kind, message)
            elif kind == "warning":
                self.on_warning(message.warning)

    def lose(self) -> None:
        """Marks the worker as gone, and fails every open call with WorkerLost."""
        if self.lost:
            return
        self.lost = True
        self.attempts_at_loss = len(self._listeners)
        self._wake.set()
        calls, self._calls = self._calls, {}
        for result in calls.values():
            if not result.done():
                result.set_exception(WorkerLost(self))
