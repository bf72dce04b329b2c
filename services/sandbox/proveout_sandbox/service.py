"""The Sandbox service of sandbox.proto."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import grpc

from proveout_common.model_apis.upstream import Destination, endpoint_digest, resolve
from proveout_common.rpc.faults import sends_faults
from proveout_common.serving.allowances import Allowances
from proveout_common.text.i18n import N_
from proveout_protos import sandbox_pb2 as pb
from proveout_protos import sandbox_pb2_grpc
from proveout_protos.guest_pb2 import Done, GuestFrame, HostFrame
from proveout_sandbox import faults, relay
from proveout_sandbox.batch import Batch
from proveout_sandbox.broker import Broker
from proveout_sandbox.channel import Channel
from proveout_sandbox.relay import Context
from proveout_sandbox.threads import in_thread

if TYPE_CHECKING:
    from proveout_sandbox.gateway.gateway import Gateway

_LONGEST_KEEP = 365 * 24 * 3600


class SandboxService:
    """The broker behind gRPC. No local sandbox sees the host folders in `hidden`."""

    def __init__(
        self,
        environ: Mapping[str, str],
        hidden: Sequence[Path] = (),
        *,
        broker: Broker | None = None,
        allowances: Allowances | None = None,
    ) -> None:
        folders = [environ.get("PROVEOUT_HIDE", ""), *map(os.path.abspath, hidden)]
        self._environ = {**environ, "PROVEOUT_HIDE": os.pathsep.join(filter(None, folders))}
        self._broker = broker or Broker(self._environ)
        self._allowances = allowances

    def register(self, server: grpc.aio.Server) -> Sequence[str]:
        sandbox_pb2_grpc.add_SandboxServicer_to_server(
            cast(Any, _Handlers(self._broker, self._environ, self._allowances)), server
        )
        return [pb.DESCRIPTOR.services_by_name["Sandbox"].full_name]

    async def close(self) -> None:
        await self._broker.close()


class _Handlers:
    """The service's RPCs.

    Streams go through the context and not through generators, whose clean-up a cancellation can delay.
    """

    def __init__(self, broker: Broker, environ: Mapping[str, str], allowances: Allowances | None) -> None:
        self._allowances = allowances
        self._broker = broker
        self._environ = environ

    def _channel(self, sandbox_id: str) -> Channel:
        return self._broker.find(sandbox_id).channel

    async def _operate(self, sandbox_id: str, opening: HostFrame, answer: str) -> GuestFrame:
        return await relay.file_operation(self._channel(sandbox_id), opening, answer)

    @sends_faults
    async def Prepare(self, request: pb.PrepareRequest, context: Context) -> pb.PrepareResponse:
        if request.HasField("upstream") and not request.dry_run:
            resolve(request.upstream, self._environ, self._allowances)
        return await self._broker.prepare(request.settings, dry_run=request.dry_run)

    @sends_faults
    async def LocateModel(self, request: pb.LocateModelRequest, context: Context) -> pb.LocateModelResponse:
        return pb.LocateModelResponse(digest=endpoint_digest(request.upstream, self._environ))

    @sends_faults
    async def Open(self, request: pb.OpenRequest, context: Context) -> None:
        sandbox = await self._broker.open(request)
        try:
            while (event := await sandbox.events.get()) is not None:
                await context.write(event)
        finally:
            sandbox.release()
        if sandbox.failure:
            raise faults.again(sandbox.failure)

    @sends_faults
    async def Destroy(self, request: pb.DestroyRequest, context: Context) -> pb.DestroyResponse:
        return pb.DestroyResponse(existed=await self._broker.destroy(request.sandbox))

    @sends_faults
    async def Exec(self, requests: object, context: Context) -> None:
        first = await context.read()
        if first is grpc.aio.EOF or not first.HasField("exec"):
            raise faults.bad_request("The first request of Exec must have exec.")
        await relay.command(self._channel(first.sandbox), first.exec, context)

    @sends_faults
    async def WriteFiles(self, request: pb.WriteFilesRequest, context: Context) -> pb.WriteFilesResponse:
        await self._operate(request.sandbox, HostFrame(write_files=request.files), "done")
        return pb.WriteFilesResponse()

    @sends_faults
    async def ReadFiles(self, request: pb.ReadFilesRequest, context: Context) -> pb.ReadFilesResponse:
        answer = await self._operate(request.sandbox, HostFrame(read_files=request.files), "file_contents")
        return pb.ReadFilesResponse(contents=answer.file_contents)

    @sends_faults
    async def ListFiles(self, request: pb.ListFilesRequest, context: Context) -> pb.ListFilesResponse:
        answer = await self._operate(request.sandbox, HostFrame(list_files=request.files), "file_listing")
        return pb.ListFilesResponse(listing=answer.file_listing)

    @sends_faults
    async def KillAll(self, request: pb.KillAllRequest, context: Context) -> pb.KillAllResponse:
        await self._channel(request.sandbox).ask(HostFrame(kill_all=Done()), "done")
        return pb.KillAllResponse()

    @sends_faults
    async def Snapshot(self, request: pb.SnapshotRequest, context: Context) -> pb.SnapshotResponse:
        await self._operate(request.sandbox, HostFrame(snapshot=request.snapshot), "done")
        return pb.SnapshotResponse()

    @sends_faults
    async def Diff(self, request: pb.DiffRequest, context: Context) -> None:
        await relay.diff(self._channel(request.sandbox), context)

    @sends_faults
    async def Tunnel(self, requests: object, context: Context) -> None:
        first = await context.read()
        if first is grpc.aio.EOF:
            raise faults.bad_request("The first request of Tunnel must name the sandbox.")
        await relay.tunnel(self._channel(first.sandbox), context)

    @sends_faults
    async def Gateway(self, requests: object, context: Context) -> None:
        first = await context.read()
        if first is grpc.aio.EOF or not first.HasField("upstream"):
            raise faults.bad_request("The first request of Gateway must have the sandbox and the upstream.")
        channel = self._channel(first.sandbox)
        destination = resolve(first.upstream, self._environ, self._allowances)
        gateway = await in_thread(_make_gateway, first.sandbox, destination, self._environ)
        await gateway.run(channel, context)

    async def Batch(self, requests: object, context: Context) -> None:
        await Batch(self, may_open=self._allowances is None).serve(context)

    @sends_faults
    async def Keep(self, request: pb.KeepRequest, context: Context) -> pb.KeepResponse:
        if not 0 < request.seconds <= _LONGEST_KEEP:
            message = N_("A sandbox is kept for over 0 seconds and at most a year, not for {given}.")
            raise faults.bad_request(message.format(given=request.seconds))
        return pb.KeepResponse(sandbox=await self._broker.keep(request.sandbox, request.seconds))

    @sends_faults
    async def ListSandboxes(
        self, request: pb.ListSandboxesRequest, context: Context
    ) -> pb.ListSandboxesResponse:
        return pb.ListSandboxesResponse(sandboxes=await self._broker.sandboxes())

    @sends_faults
    async def Prune(self, request: pb.PruneRequest, context: Context) -> pb.PruneResponse:
        pruning = self._broker.prune(include_kept=request.include_kept, include_mounts=request.include_mounts)
        return pb.PruneResponse(destroyed=await pruning)

    @sends_faults
    async def CheckProviders(
        self, request: pb.CheckProvidersRequest, context: Context
    ) -> pb.CheckProvidersResponse:
        return pb.CheckProvidersResponse(providers=await self._broker.check_providers())


def _make_gateway(sandbox_id: str, destination: Destination, environ: Mapping[str, str]) -> "Gateway":
    """Makes a sandbox's gateway. Blocks the first time, to import the HTTP libraries."""
    from proveout_sandbox.gateway.gateway import Gateway, make_transport

    return Gateway(sandbox_id, destination, make_transport(destination, environ))
