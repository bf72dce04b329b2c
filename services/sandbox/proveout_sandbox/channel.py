"""The broker's end of guest.proto: many calls over one stream, with flow control.

What a sandbox sends is untrusted. Any breach of the protocol ends the channel, and what is held
for a call is bounded whatever arrives.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import start_of
from proveout_protos.guest_pb2 import Done, GuestFrame, HostFrame
from proveout_sandbox import faults
from proveout_sandbox.provider import GuestStream

_READ_SIZE = 256 * 1024
LEASE = 45.0
# On one host a dead broker's stream always ends, so silence only means that it is suspended.
NEARBY_LEASE = 24 * 3600.0
LARGEST_FRAME = 8 * 1024 * 1024
WINDOW = 1024 * 1024
_PING_INTERVAL = 10.0
_CREDIT_STEP = WINDOW // 4
# Credit counts only data, so this bounds frames that hold little or none. A window of 1-byte frames fits.
_LARGEST_BACKLOG = 4 * LARGEST_FRAME
_FRAMES_AT_ONCE = 512


class _Breach(Exception):
    """The sandbox broke the protocol."""


def _pop_frame(buffer: bytearray) -> bytes | None:
    """Takes the first frame off a buffer, if it is whole."""
    if len(buffer) < 4:
        return None
    end = 4 + int.from_bytes(buffer[:4])
    if end - 4 > LARGEST_FRAME:
        raise _Breach("a frame was larger than 8 MiB")
    if len(buffer) < end:
        return None
    encoded = bytes(buffer[4:end])
    del buffer[:end]
    return encoded


def _data_size(frame: GuestFrame) -> int:
    """What a frame costs in credit."""
    match frame.WhichOneof("body"):
        case "output":
            return len(frame.output.data)
        case "tunnel":
            return len(frame.tunnel.data)
        case "diff_part":
            return len(frame.diff_part.blob.data)
    return 0


class Call:
    """One call to the guest. One task may receive while another sends."""

    def __init__(self, channel: "Channel", call_id: int) -> None:
        self._channel = channel
        self._id = call_id
        # Encoded, because a decoded frame takes many times the memory.
        self._backlog = bytearray()
        self._arrived = asyncio.Event()
        self._credited = asyncio.Event()
        self._credit = WINDOW
        self._uncredited = 0
        self._consumed = 0
        self._answered = False
        self._abandoned = False

    async def send_data(self, frame: HostFrame, size: int) -> None:
        """Sends once the guest has room. Data for a call that has ended is dropped."""
        while self._credit <= 0 and not self._over():
            self._credited.clear()
            await self._credited.wait()
        if not self._over():
            self._credit -= size
            frame.id = self._id
            await self._channel.send(frame)

    async def receive(self) -> GuestFrame:
        """The next frame. Raises the guest's error, or the reason why the channel ended."""
        while (encoded := _pop_frame(self._backlog)) is None:
            if self._channel.fault:
                raise faults.again(self._channel.fault)
            self._arrived.clear()
            await self._arrived.wait()
        frame = GuestFrame.FromString(encoded)
        self._consume(_data_size(frame))
        if frame.HasField("error"):
            # Only the code and the words, so that a sandbox cannot halt an experiment.
            raise Fault(frame.error.code[:64], start_of(frame.error.message, 4000))
        return frame

    async def receive_batch(self, linger: float = 0) -> list[GuestFrame]:
        """The next frame and those that follow it within `linger`, since gRPC's cost is per message."""
        frames = [await self.receive()]
        if linger and not self._backlog and not self._over() and self._uncredited < 4096:
            self._arrived.clear()
            timer = asyncio.get_running_loop().call_later(linger, self._arrived.set)
            await self._arrived.wait()
            timer.cancel()
        while self._backlog and len(frames) < _FRAMES_AT_ONCE:
            frames.append(await self.receive())
        return frames

    def cancel(self) -> None:
        """Asks the guest to end the call early. Its last frame still comes."""
        if not self._over():
            self._channel.post(HostFrame(id=self._id, cancel=Done()))

    def _over(self) -> bool:
        return self._answered or self._channel.fault is not None

    def _consume(self, size: int) -> None:
        self._consumed += size
        if self._consumed >= _CREDIT_STEP and not self._over():
            self._channel.post(HostFrame(id=self._id, credit=self._consumed))
            self._uncredited -= self._consumed
            self._consumed = 0

    def _deliver(self, frame: GuestFrame, encoded: bytes) -> None:
        if frame.HasField("credit") and not frame.last:
            self._credit = min(WINDOW, self._credit + frame.credit)
            self._credited.set()
            return
        size = _data_size(frame)
        if (size and self._uncredited > WINDOW) or len(self._backlog) > _LARGEST_BACKLOG:
            raise _Breach("it ignored flow control")
        self._uncredited += size
        self._answered = frame.last
        if self._abandoned:
            self._consume(size)
            return
        self._backlog += len(encoded).to_bytes(4)
        self._backlog += encoded
        self._wake()

    def _wake(self) -> None:
        self._arrived.set()
        self._credited.set()

    def _abandon(self) -> None:
        """Cancels the call if it still runs. What the guest sends until it has ended it is discarded."""
        self._abandoned = True
        self._backlog.clear()
        self.cancel()
        self._consume(self._uncredited - self._consumed)


class Channel:
    """The connection to one guest, shared by all the calls on its sandbox."""

    def __init__(self, stream: GuestStream) -> None:
        self.fault: Fault | None = None
        self._stream = stream
        self._calls: dict[int, Call] = {}
        self._last_id = 0
        self._ended = asyncio.Event()
        self._reading = asyncio.create_task(self._read())
        self._pinging = asyncio.get_running_loop().call_later(_PING_INTERVAL, self._ping)

    @contextlib.contextmanager
    def call(self, opening: HostFrame) -> Iterator[Call]:
        """Starts a call, which is cancelled if the block ends before it does."""
        if self.fault:
            raise faults.again(self.fault)
        opening.id = self._last_id + 1
        self.post(opening)
        self._last_id += 1
        call = self._calls[opening.id] = Call(self, opening.id)
        try:
            yield call
        finally:
            call._abandon()

    async def ask(self, opening: HostFrame, answer: str) -> GuestFrame:
        """Makes a call that has one frame for an answer, with the body named."""
        await self._stream.drain()
        with self.call(opening) as call:
            frame = await call.receive()
        if frame.WhichOneof("body") != answer or not frame.last:
            raise self.breached("it gave the wrong kind of answer")
        return frame

    def post(self, frame: HostFrame) -> None:
        encoded = frame.SerializeToString()
        if len(encoded) > LARGEST_FRAME:
            raise faults.bad_request(N_("The request is larger than the 8 MiB that a sandbox takes at once."))
        self._stream.write(len(encoded).to_bytes(4) + encoded)

    async def send(self, frame: HostFrame) -> None:
        self.post(frame)
        await self._stream.drain()

    async def ended(self) -> Fault:
        await self._ended.wait()
        assert self.fault
        return faults.again(self.fault)

    def breached(self, how: str) -> Fault:
        """Ends the channel because the sandbox broke the protocol."""
        message = N_("The sandbox was ended because its guest broke the protocol: {problem}.")
        fault = faults.lost(message.format(problem=how))
        self.end(fault)
        return faults.again(fault)

    def end(self, fault: Fault) -> None:
        """Fails every call, now and later. The stream is left for its owner to close."""
        if self.fault:
            return
        self.fault = fault
        self._pinging.cancel()
        self._reading.cancel()
        self._ended.set()
        for call in self._calls.values():
            call._wake()
        self._calls.clear()

    def _ping(self) -> None:
        self.post(HostFrame(ping=Done()))
        self._pinging = asyncio.get_running_loop().call_later(_PING_INTERVAL, self._ping)

    async def _read(self) -> None:
        buffer = bytearray()
        frames = 0
        try:
            while data := await self._stream.read():
                buffer += data
                while (encoded := _pop_frame(buffer)) is not None:
                    self._route(encoded)
                    frames += 1
                    if frames % _FRAMES_AT_ONCE == 0:
                        await asyncio.sleep(0)
            self.end(await self._stream.cause_of_end())
        except _Breach as breach:
            self.breached(str(breach))
        except Exception as error:
            self.end(faults.lost(f"The connection to the sandbox failed: {error}"))

    def _route(self, encoded: bytes) -> None:
        try:
            frame = GuestFrame.FromString(encoded)
        except DecodeError:
            raise _Breach("a frame was malformed") from None
        if call := self._calls.get(frame.id):
            call._deliver(frame, encoded)
            if frame.last:
                del self._calls[frame.id]
        # Credit, or a tunnel's last bytes, may cross with the end of their call.
        elif not 0 < frame.id <= self._last_id:
            raise _Breach("it answered a call that was never made")


class SocketStream:
    """A GuestStream over a socket. A subclass adds `cause_of_end`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def read(self) -> bytes:
        try:
            return await self._reader.read(_READ_SIZE)
        except OSError:
            return b""

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def drain(self) -> None:
        with contextlib.suppress(OSError):
            await self._writer.drain()

    def close(self) -> None:
        if self._writer.transport.get_write_buffer_size():
            self._writer.transport.abort()
        else:
            self._writer.close()
