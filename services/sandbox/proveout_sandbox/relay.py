"""Carries the operations of sandbox.proto between a gRPC call and a guest."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeAlias

import grpc

from proveout_common.rpc.faults import Fault, backoff
from proveout_protos.guest_pb2 import Done, Exec, GuestFrame, HostFrame, Stdin
from proveout_protos.model_pb2 import TunnelFrame
from proveout_protos.sandbox_pb2 import DiffResponse, ExecResponse, TunnelResponse
from proveout_sandbox import faults
from proveout_sandbox.channel import Call, Channel

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_PIECE = 256 * 1024
_FILE_TRIES = 3
# Long enough for a short command's exit to share a message with its output.
_LINGER = 0.005


async def file_operation(channel: Channel, opening: HostFrame, answer: str) -> GuestFrame:
    """Asks the guest for a file operation, and asks again after a fault that may pass."""
    for retry in range(_FILE_TRIES - 1):
        try:
            return await channel.ask(opening, answer)
        except Fault as fault:
            if fault.code != "io-error":
                raise
        await asyncio.sleep(backoff(retry, first=0.05))
    return await channel.ask(opening, answer)


async def command(channel: Channel, command: Exec, context: Context) -> None:
    interactive = command.open_stdin
    stdin = command.stdin
    if len(stdin) > _PIECE:
        command.stdin, command.open_stdin = b"", True
    else:
        stdin = b""
    with channel.call(HostFrame(exec=command)) as call:
        feeding = _feed_stdin(call, stdin, context if interactive else None) if command.open_stdin else None
        async with _beside(feeding):
            while True:
                frames = await call.receive_batch(0 if interactive else _LINGER)
                last = frames[-1]
                if last.last != last.HasField("exit"):
                    raise channel.breached("a command ended without its exit")
                response = ExecResponse(output=[f.output for f in frames if f.HasField("output")])
                if last.last and not last.exit.out_of_memory:
                    response.exit.CopyFrom(last.exit)
                await context.write(response)
                if last.exit.out_of_memory:
                    raise faults.out_of_memory()
                if last.last:
                    return


async def diff(channel: Channel, context: Context) -> None:
    with channel.call(HostFrame(diff=Done())) as call:
        while True:
            frames = await call.receive_batch()
            if parts := [frame.diff_part for frame in frames if frame.HasField("diff_part")]:
                await context.write(DiffResponse(parts=parts))
            if frames[-1].last:
                return


async def tunnel(channel: Channel, context: Context) -> None:
    with channel.call(HostFrame(open_tunnel=Done())) as call:
        frame = await call.receive()
        if not 0 < frame.tunnel_port < 65536:
            raise channel.breached("a tunnel had no port")
        await context.write(TunnelResponse(port=frame.tunnel_port))
        async with _beside(_feed_tunnel(call, context)):
            while not frame.last:
                frame = await call.receive()
                if frame.HasField("tunnel"):
                    await context.write(TunnelResponse(frame=frame.tunnel))


async def _feed_stdin(call: Call, first: bytes, context: "Context | None") -> None:
    await _send_stdin(call, first)
    while context and (request := await context.read()) is not grpc.aio.EOF:
        await _send_stdin(call, request.stdin.data)
        if request.stdin.end:
            break
    await call.send_data(HostFrame(stdin=Stdin(end=True)), 0)


async def _send_stdin(call: Call, data: bytes) -> None:
    for start in range(0, len(data), _PIECE):
        piece = data[start : start + _PIECE]
        await call.send_data(HostFrame(stdin=Stdin(data=piece)), len(piece))


async def _feed_tunnel(call: Call, context: Context) -> None:
    while (request := await context.read()) is not grpc.aio.EOF:
        data = request.frame.data
        for start in range(0, len(data) or 1, _PIECE):
            end = request.frame.end and start + _PIECE >= len(data)
            piece = TunnelFrame(
                connection=request.frame.connection, data=data[start : start + _PIECE], end=end
            )
            await call.send_data(HostFrame(tunnel=piece), len(piece.data))
    call.cancel()


@contextlib.asynccontextmanager
async def _beside(work: Coroutine[Any, Any, None] | None) -> AsyncIterator[None]:
    """Runs work for as long as the block. A TaskGroup would wrap the block's Fault in a group."""
    if work is None:
        yield
        return
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
