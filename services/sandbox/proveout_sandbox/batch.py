"""Serves Batch: gives each call that it carries to the handler that would serve it alone."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError, Message

from proveout_common.rpc.batching import Flow, Outbox
from proveout_common.rpc.faults import ERROR_TRAILER, Fault, as_fault
from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import Error
from proveout_sandbox import faults
from proveout_sandbox.relay import Context

_REQUESTS: dict[str, type[Message]] = {
    "Open": pb.OpenRequest,
    "Exec": pb.ExecRequest,
    "WriteFiles": pb.WriteFilesRequest,
    "ReadFiles": pb.ReadFilesRequest,
    "ListFiles": pb.ListFilesRequest,
    "KillAll": pb.KillAllRequest,
    "Snapshot": pb.SnapshotRequest,
    "Diff": pb.DiffRequest,
    "Tunnel": pb.TunnelRequest,
    "Destroy": pb.DestroyRequest,
}
_READ_THEIR_OWN = ("Exec", "Tunnel")


class _CarriedContext:
    """As much of a gRPC context as the handlers use."""

    def __init__(self, flow: Flow, request: type[Message]) -> None:
        self._flow = flow
        self._request = request

    async def read(self) -> object:
        if (encoded := await self._flow.receive()) is None:
            return grpc.aio.EOF
        try:
            return self._request.FromString(encoded)
        except DecodeError:
            raise faults.bad_request("A message in the Batch is not a request of its method.") from None

    async def write(self, response: Message) -> None:
        await self._flow.send(response.SerializeToString())

    async def abort(self, status: grpc.StatusCode, _: str, trailers: Sequence[tuple[str, bytes]]) -> NoReturn:
        raise Fault.of(Error.FromString(dict(trailers)[ERROR_TRAILER]), status)


class Batch:
    """One Batch call on the broker's side, and the calls that it carries."""

    def __init__(self, handlers: object, *, may_open: bool) -> None:
        """With `may_open` it carries Open too. A served broker must guard and drain that call by itself."""
        self._handlers = handlers
        self._methods = _REQUESTS.keys() - (set() if may_open else {"Open"})
        self._outbox = Outbox(pb.BatchResponse)
        self._calls: dict[int, tuple[Flow, asyncio.Task[None]]] = {}

    async def serve(self, context: Context) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            sending = self._tasks.create_task(self._send(context))
            while (request := await context.read()) is not grpc.aio.EOF:
                for part in request.parts:
                    self._route(part)
                    # A caller that never reads could otherwise pile up answers, by new calls or by credit.
                    await self._outbox.room()
            sending.cancel()
            for number in list(self._calls):
                self._cancel(number)

    async def _send(self, context: Context) -> None:
        async def write(frame: pb.BatchResponse) -> None:
            # It fails only when the caller has gone, which ends the requests too.
            with contextlib.suppress(grpc.aio.BaseError):
                await context.write(frame)

        await self._outbox.send(write)

    def _route(self, part: pb.CallPart) -> None:
        number = part.call
        if part.method and number not in self._calls:
            flow = Flow(functools.partial(self._outbox.post, number))
            self._calls[number] = flow, self._tasks.create_task(self._serve(number, part.method, flow))
        if number not in self._calls:
            return
        if part.cancel:
            self._cancel(number)
        elif not self._calls[number][0].deliver(part):
            self._cancel(number)
            self._end(number, faults.bad_request("A call in the Batch was sent past its credit."))

    def _cancel(self, number: int) -> None:
        self._calls.pop(number)[1].cancel()

    async def _serve(self, number: int, method: str, flow: Flow) -> None:
        fault = None
        try:
            await self._handle(method, flow)
        except Exception as error:
            fault = as_fault(error)
        if self._calls.pop(number, None):
            self._end(number, fault)

    async def _handle(self, method: str, flow: Flow) -> None:
        if method not in self._methods:
            raise faults.bad_request(f"A Batch cannot carry {method[:100]!r}. Call that by itself.")
        handler: Callable[[object, Any], Awaitable[Message | None]] = getattr(self._handlers, method)
        context = _CarriedContext(flow, _REQUESTS[method])
        request = None if method in _READ_THEIR_OWN else await context.read()
        if request is grpc.aio.EOF:
            raise faults.bad_request(f"A call of {method} in the Batch has no request.")
        if (response := await handler(request, context)) is not None:
            await context.write(response)

    def _end(self, number: int, fault: Fault | None) -> None:
        part = self._outbox.post(number)
        part.end = True
        if fault:
            part.error.CopyFrom(fault.error)
            part.status = fault.status.name
