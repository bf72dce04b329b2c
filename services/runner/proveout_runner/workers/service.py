"""The Worker service: where workers and their launchers attach."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator

import grpc

from proveout_common.rpc.faults import Fault, sends_faults
from proveout_common.text.i18n import N_
from proveout_protos import worker_pb2_grpc
from proveout_protos.worker_pb2 import AttachRequest, AttachResponse, SuperviseRequest, SuperviseResponse
from proveout_runner.model.faults import invalid
from proveout_runner.workers.link import WorkerLink
from proveout_runner.workers.pool import Pool

PROTOCOL = 2


class WorkerService(worker_pb2_grpc.WorkerServicer):
    def __init__(self) -> None:
        self._pools: defaultdict[str, Pool] = defaultdict(Pool)

    @contextlib.contextmanager
    def pool(self, name: str) -> Iterator[Pool]:
        """Holds the pool of that name, which exists for as long as a worker, a launcher or a run uses it."""
        pool = self._pools[name]
        pool.users += 1
        try:
            yield pool
        finally:
            pool.users -= 1
            if not pool.users:
                del self._pools[name]

    @sends_faults
    async def Attach(
        self, request_iterator: AsyncIterator[AttachRequest], context: object
    ) -> AsyncIterator[AttachResponse]:
        frames = aiter(request_iterator)
        first = await anext(frames, AttachRequest())
        if not first.messages or not first.messages[0].HasField("hello"):
            raise invalid("bad-request", "A worker's first message must be Hello.")
        hello = first.messages[0].hello
        if hello.protocol != PROTOCOL:
            message = N_("The worker speaks protocol {theirs}, and this runner speaks {ours}.").format(
                theirs=hello.protocol, ours=PROTOCOL
            )
            if hello.protocol == 1:
                message += (
                    " Upgrade the worker's proveout. If the worker is your own, generate its code from this"
                    " runner's protos, set the typed fields of AgentSpec and EvidenceQuery in place of kind,"
                    " options_json and arguments_json, and say protocol 2 in Hello."
                )
            raise Fault("worker-protocol", message)
        link = WorkerLink(hello.worker)
        with self.pool(hello.pool) as pool:
            pool.attach(link)
            reading = asyncio.create_task(_read_frames(pool, link, frames))
            try:
                async for frame in link.outgoing():
                    yield frame
            finally:
                link.lose()
                reading.cancel()

    @sends_faults
    async def Supervise(
        self, request_iterator: AsyncIterator[SuperviseRequest], context: object
    ) -> AsyncIterator[SuperviseResponse]:
        requests = aiter(request_iterator)
        first = await anext(requests, SuperviseRequest())
        if not first.pool:
            raise invalid("bad-request", "A launcher's first request must name its pool.")
        with self.pool(first.pool) as pool:
            if pool.supervised:
                message = f"The pool {first.pool!r} has a launcher already."
                raise Fault("pool-taken", message, status=grpc.StatusCode.ALREADY_EXISTS)
            pool.supervise()
            reading = asyncio.create_task(_read_exits(pool, requests))
            try:
                while (order := await pool.orders.get()).WhichOneof("order"):
                    yield order
            finally:
                pool.unsupervise()
                reading.cancel()


async def _read_frames(pool: Pool, link: WorkerLink, frames: AsyncIterator[AttachRequest]) -> None:
    try:
        async for frame in frames:
            for secret in frame.secrets:
                pool.on_secret(secret)
            link.receive(frame.messages)
    finally:
        link.lose()


async def _read_exits(pool: Pool, requests: AsyncIterator[SuperviseRequest]) -> None:
    async for request in requests:
        pool.exited(request.exited)
    # An empty order ends the stream.
    pool.orders.put_nowait(SuperviseResponse())
