"""What a sandbox sends to the broker, as bytes and as a cloud's lines of text."""

import asyncio
import contextlib
from collections.abc import Iterable

from fuzz.inputs import pieces
from proveout_common.rpc.faults import Fault
from proveout_protos.guest_pb2 import Done, GuestFrame, HostFrame
from proveout_sandbox.channel import Channel
from proveout_sandbox.providers.cloud.text_stream import Garbled, LineReader, LineWriter

PARSERS = ["proveout_sandbox.channel", "proveout_sandbox.providers.cloud.text_stream"]


class _Stream:
    def __init__(self, arriving: Iterable[bytes]) -> None:
        self._arriving = iter(arriving)

    async def read(self) -> bytes:
        return next(self._arriving, b"")

    def write(self, data: bytes) -> None:
        pass

    async def cause_of_end(self) -> Fault:
        return Fault("sandbox-lost", "The input ended.")


def seeds() -> list[bytes]:
    frames = [
        GuestFrame(id=1, output={"data": b"hello"}),
        GuestFrame(id=2, credit=100),
        GuestFrame(id=3, output={"data": b"unwanted"}),
        GuestFrame(id=2, tunnel={"data": b"GET"}),
        GuestFrame(id=1, diff_part={"blob": {"data": b"x"}}, last=True),
        GuestFrame(id=2, error={"code": "not-found", "message": "No."}, last=True),
    ]
    stream = b"".join(frame.ByteSize().to_bytes(4) + frame.SerializeToString() for frame in frames)
    writer = LineWriter()
    return [stream, writer.encode(stream[:9]) * 2 + writer.encode(stream[9:])]


def check(data: bytes) -> None:
    with asyncio.Runner() as loop:
        assert loop.run(_received([data])) == loop.run(_received(pieces(data)))
    assert _from_lines([data]) == _from_lines(pieces(data))
    writer = LineWriter()
    assert _from_lines(pieces(b"".join(writer.encode(piece) * 2 for piece in pieces(data)))) == data


async def _received(arriving: Iterable[bytes]) -> list[object]:
    """What two open calls get. A third has been given up."""
    channel, heard = Channel(_Stream(arriving)), []
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(channel.call(HostFrame(ping=Done()))) for _ in range(2)]
        with channel.call(HostFrame(ping=Done())):
            pass
        ending = (await channel.ended()).error.message
        # Anything else is an exception that the channel did not expect.
        assert ending == "The input ended." or "broke the protocol" in ending, ending
        for call in calls:
            try:
                while True:
                    heard.append((await call.receive()).SerializeToString(deterministic=True))
            except Fault as fault:
                assert not fault.error.failure_class.scope, "A sandbox may not halt an experiment."
                heard.append(fault.error.message)
    return [ending, heard]


def _from_lines(arriving: Iterable[bytes]) -> bytes | None:
    reader = LineReader()
    try:
        return b"".join(reader.decode(piece.decode("latin-1")) for piece in arriving)
    except Garbled:
        return None
