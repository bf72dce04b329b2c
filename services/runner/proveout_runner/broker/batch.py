"""A broker's stub whose calls on sandboxes all travel in one Batch. They fail with a Fault."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncIterable, Callable, Iterable
from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.message import Message

from proveout_common.rpc.batching import Flow, Outbox
from proveout_common.rpc.faults import Fault, as_fault
from proveout_protos import sandbox_pb2 as rpc
from proveout_runner.broker.faults import broker_faults, broker_lost

if TYPE_CHECKING:
    from proveout_protos.sandbox_pb2_grpc import SandboxAsyncStub

_Requests = Iterable[Message] | AsyncIterable[Message]


class BatchedStub:
    def __init__(self, stub: "SandboxAsyncStub") -> None:
        self._stub = stub
        self._batch: _Batch | None = None
        self.Gateway, self.Keep = stub.Gateway, stub.Keep
        self.Open = lambda request: self._stream("Open", rpc.OpenResponse, [request])
        self.Exec = functools.partial(self._stream, "Exec", rpc.ExecResponse)
        self.Tunnel = functools.partial(self._stream, "Tunnel", rpc.TunnelResponse)
        self.Diff = lambda request: self._stream("Diff", rpc.DiffResponse, [request])
        self.WriteFiles = functools.partial(self._ask, "WriteFiles", rpc.WriteFilesResponse)
        self.ReadFiles = functools.partial(self._ask, "ReadFiles", rpc.ReadFilesResponse)
        self.ListFiles = functools.partial(self._ask, "ListFiles", rpc.ListFilesResponse)
        self.KillAll = functools.partial(self._ask, "KillAll", rpc.KillAllResponse)
        self.Snapshot = functools.partial(self._ask, "Snapshot", rpc.SnapshotResponse)
        self.Destroy = functools.partial(self._ask, "Destroy", rpc.DestroyResponse)

    async def _ask(self, method: str, response: type[Message], request: Message) -> object:
        call = self._begin(method, response)
        try:
            await call.flow.send(request.SerializeToString())
            return await call.read()
        finally:
            call.cancel()

    def _stream(self, method: str, response: type[Message], requests: _Requests) -> "_Call":
        call = self._begin(method, response)
        call.feed(requests)
        return call

    def _begin(self, method: str, response: type[Message]) -> "_Call":
        if self._batch is None or self._batch.task.done():
            self._batch = _Batch(self._stub)
        return self._batch.begin(method, response)


class _Call:
    """Read and cancelled as a gRPC call is."""

    def __init__(
        self, post: Callable[[int], rpc.CallPart], response: type[Message], forget: Callable[[], object]
    ):
        self.flow = Flow(post)
        self._post = post
        self._response = response
        self._forget = forget
        self._fault: Fault | None = None
        self._is_over = False
        self._feeding: asyncio.Task[None] | None = None

    def __aiter__(self) -> "_Call":
        return self

    async def __anext__(self) -> object:
        if (response := await self.read()) is grpc.aio.EOF:
            raise StopAsyncIteration
        return response

    async def read(self) -> object:
        try:
            encoded = await self.flow.receive()
        except asyncio.CancelledError:
            self.cancel()
            raise
        if encoded is not None:
            return self._response.FromString(encoded)
        if self._fault:
            raise Fault.of(self._fault.error, self._fault.status)
        return grpc.aio.EOF

    def feed(self, requests: _Requests) -> None:
        self._feeding = asyncio.create_task(self._feed(requests))

    def cancel(self, fault: Fault | None = None) -> None:
        if not self._is_over:
            self._post(0).cancel = True
            self.end(fault or broker_lost("CANCELLED"))

    def end(self, fault: Fault | None) -> None:
        self._is_over, self._fault = True, fault
        self._forget()
        self.flow.end()
        if self._feeding:
            self._feeding.cancel()
            self._feeding = None

    async def _feed(self, requests: _Requests) -> None:
        try:
            if isinstance(requests, AsyncIterable):
                async for request in requests:
                    await self.flow.send(request.SerializeToString())
            else:
                for request in requests:
                    await self.flow.send(request.SerializeToString())
            self._post(0).end = True
        except Exception as error:
            self.cancel(as_fault(error))


class _Batch:
    """One Batch call. When it ends, so do the calls that it carries. Closing the channel ends it."""

    def __init__(self, stub: "SandboxAsyncStub") -> None:
        self._outbox = Outbox(rpc.BatchRequest)
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self.task = asyncio.create_task(self._carry(stub))

    def begin(self, method: str, response: type[Message]) -> _Call:
        number = next(self._numbers)
        self._outbox.post(number).method = method
        post, forget = (
            functools.partial(self._outbox.post, number),
            functools.partial(self._calls.pop, number),
        )
        call = self._calls[number] = _Call(post, response, forget)
        return call

    async def _carry(self, stub: "SandboxAsyncStub") -> None:
        fault = broker_lost("its Batch ended")
        try:
            with contextlib.ExitStack() as undo, broker_faults():
                call = stub.Batch()
                undo.callback(call.cancel)
                undo.callback(asyncio.create_task(self._send(call)).cancel)
                while isinstance(response := await call.read(), rpc.BatchResponse):
                    for part in response.parts:
                        self._route(part)
        except Exception as error:
            fault = as_fault(error)
        finally:
            for carried in list(self._calls.values()):
                carried.end(fault)

    async def _send(self, call: Any) -> None:
        # A write fails only with the call, and reading that tells why.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            await self._outbox.send(call.write)

    def _route(self, part: rpc.CallPart) -> None:
        if call := self._calls.get(part.call):
            if not call.flow.deliver(part):
                call.cancel(broker_lost("it sent past its credit"))
            elif part.end:
                call.end(Fault.of(part.error, grpc.StatusCode[part.status]) if part.status else None)
