"""The worker's one stream to the runner, and the secrets that a remote runner must be told of."""

import asyncio
import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from queue import SimpleQueue

import grpc

from proveout._worker.running.lifetime import give_up
from proveout_common.rpc.transport import GRPC_OPTIONS
from proveout_common.text.secrets import MASK, Finder, secrets_in, spellings
from proveout_protos.model_pb2 import Check, Reply
from proveout_protos.worker_pb2 import AttachRequest, Hello, RunnerMessage, WorkerMessage
from proveout_protos.worker_pb2_grpc import WorkerStub

_FRAME_BYTES = 1024 * 1024

# An attempt's check or partial reply. It may change until it is sent, and is sent as it is then.
_Draft = tuple[int, Check | Reply]


def _channel(address: str) -> grpc.Channel:
    """Connects to the runner. The launcher puts a remote one's token and authorities into the environment."""
    if not address.startswith("unix:"):
        from proveout_common.rpc.peer import find_peer

        if runner := find_peer("runner", os.environ, address):
            return runner.channel(runner.addresses[0])
    return grpc.insecure_channel(address, GRPC_OPTIONS)


def _return_free_memory() -> None:
    """Gives back what a large catalog's copies took. glibc would keep it, just when the runner needs most."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


class Stream:
    """Batches messages into frames. Any thread may send. It takes no lock, as a sender may be interrupted."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._outbox: deque[WorkerMessage | _Draft] = deque()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._flush_is_due = False

    def open(
        self,
        address: str,
        hello: Hello,
        receive: Callable[[Iterable[RunnerMessage]], None],
        ended: Callable[[], None],
    ) -> None:
        """Calls `receive` with each frame and `ended` after the last, in a thread."""

        def read() -> None:
            try:
                with contextlib.suppress(grpc.RpcError):
                    stub = WorkerStub(_channel(address))
                    frames = self._frames()
                    if not address.startswith("unix:"):
                        frames = map(OwnSecrets(os.environ).flag, frames)
                    for frame in stub.Attach(frames, wait_for_ready=True):
                        receive(frame.messages)
                ended()
            except BaseException as error:
                give_up(f"The worker's stream failed: {error!r}")

        self.send(WorkerMessage(hello=hello))
        threading.Thread(target=read, name="proveout-stream", daemon=True).start()

    def send(self, message: WorkerMessage | _Draft) -> None:
        """Queues it. On the loop, all that one tick sends goes in one frame. Elsewhere it goes at once."""
        self._outbox.append(message)
        if asyncio._get_running_loop() is not self._loop:
            self._wakeups.put(None)
        elif not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self.flush)

    def send_now(self, message: WorkerMessage) -> None:
        """Sends it at once, even from the loop."""
        self._outbox.append(message)
        self._wakeups.put(None)

    def send_draft(self, attempt: int, draft: Check | Reply) -> None:
        """Queues a check or a partial reply, unless it is the last in the queue already."""
        try:
            last = self._outbox[-1]
            if type(last) is tuple and last[1] is draft:
                return
        except IndexError:
            pass
        self.send((attempt, draft))

    def flush(self) -> None:
        self._flush_is_due = False
        if self._outbox:
            self._wakeups.put(None)

    def _frames(self) -> Iterator[AttachRequest]:
        outbox = self._outbox
        while True:
            self._wakeups.get()
            while outbox:
                frame = AttachRequest()
                messages, size = frame.messages, 0
                while outbox and size < _FRAME_BYTES:
                    message = outbox.popleft()
                    if isinstance(message, tuple):
                        attempt, draft = message
                        if isinstance(draft, Check):
                            message = WorkerMessage(attempt=attempt, check=draft)
                        else:
                            message = WorkerMessage(attempt=attempt, partial_reply=draft)
                    size += message.ByteSize()
                    messages.append(message)
                del message
                yield frame
                if size > 2 * _FRAME_BYTES:
                    # gRPC keeps a frame and its bytes until it is given the next.
                    del frame, messages
                    yield AttachRequest()
                    _return_free_memory()


class OwnSecrets:
    """The secrets of this host, which a runner on another one cannot mask unless it is told of them.

    It is told only of what a frame holds anyway, so no secret is sent that would have stayed here.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        # Bytes are searched as Latin-1 text, where each character is one byte.
        self._finder = Finder()
        for secret in {secret for name, value in environ.items() for secret in secrets_in(name, value)}:
            for spelling in spellings(secret):
                self._finder.add(spelling.encode().decode("latin-1"))
        self._told: set[str] = set()

    def flag(self, frame: AttachRequest) -> AttachRequest:
        found = self._found_in(frame.SerializeToString()) - self._told
        frame.secrets.extend(sorted(found))
        self._told |= found
        return frame

    def mask(self, text: str) -> str:
        for found in sorted(self._found_in(text.encode(errors="replace")), key=len, reverse=True):
            text = text.replace(found, MASK)
        return text

    def _found_in(self, data: bytes) -> set[str]:
        spans = self._finder.spans(data.decode("latin-1"))
        return {data[start:end].decode(errors="ignore") for start, end in spans}
