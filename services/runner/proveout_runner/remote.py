"""The broker and the judge as the runner calls them: in its own process, or as replicas elsewhere."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

import grpc

from proveout_common.faults import Fault
from proveout_common.i18n import N_
from proveout_common.remote.peer import address_variable, find_peer, is_broken_link
from proveout_common.remote.replicas import Replica, Replicas
from proveout_common.transport import GRPC_OPTIONS
from proveout_protos.judge_pb2 import GradeRequest, GradeResponse, PrecheckRequest, PrecheckResponse
from proveout_protos.judge_pb2_grpc import JudgeStub
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_protos.sandbox_pb2 import OpenRequest, PrepareRequest, PrepareResponse
from proveout_protos.sandbox_pb2_grpc import SandboxStub

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub
    from proveout_protos.sandbox_pb2_grpc import SandboxAsyncStub

BROKER_LOST = "broker-lost"


class Neighbours:
    """A service with an address in `environ` is remote. Any other is embedded, or absent."""

    def __init__(self, environ: Mapping[str, str], sandbox_address: str, judge_address: str) -> None:
        self._environ = environ
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._replicas: list[Replicas[Any]] = []
        # Brokers and Judges have, of a stub's methods, those that are not about one sandbox.
        self.broker = cast("SandboxAsyncStub", self._reach("sandbox", sandbox_address, SandboxStub, Brokers))
        self.judge = cast("JudgeAsyncStub", self._reach("judge", judge_address, JudgeStub, Judges))

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()
        for replicas in self._replicas:
            await replicas.close()

    def _reach(self, service: str, embedded: str, stub: type[Any], remote: type[Any]) -> object:
        if peer := find_peer(service, self._environ):
            self._replicas.append(Replicas(peer, stub))
            return remote(self._replicas[-1])
        if not embedded:
            return _Absent(service)
        if embedded not in self._channels:
            self._channels[embedded] = grpc.aio.insecure_channel(embedded, options=GRPC_OPTIONS)
        return stub(self._channels[embedded])


class Brokers:
    def __init__(self, replicas: "Replicas[SandboxAsyncStub]") -> None:
        self._replicas = replicas

    async def Prepare(self, request: PrepareRequest) -> PrepareResponse:
        return await self._replicas.call(lambda replica: replica.stub.Prepare(request))

    async def place(self, request: OpenRequest, holds: ExitStack) -> "tuple[SandboxAsyncStub, Any, object]":
        """The replica that took the sandbox, its Open call, and the first response of that.
        The replica is held until `holds` closes, since Destroy is answered only after Open has ended."""

        async def ask(replica: "Replica[SandboxAsyncStub]") -> "tuple[SandboxAsyncStub, Any, object]":
            call = replica.stub.Open(request)
            try:
                first = await call.read()
            except BaseException:
                call.cancel()
                raise
            holds.enter_context(replica.held())
            return replica.stub, call, first

        return await self._replicas.call(ask)


class Judges:
    def __init__(self, replicas: "Replicas[JudgeAsyncStub]") -> None:
        self._replicas = replicas

    async def Precheck(self, request: PrecheckRequest) -> PrecheckResponse:
        return await self._replicas.call(lambda replica: replica.stub.Precheck(request))

    async def Grade(self, request: GradeRequest) -> GradeResponse:
        """One question goes to one replica, which may have its answer cached or under way."""
        key = hashlib.sha256(request.query.SerializeToString(deterministic=True)).digest()
        return await self._replicas.call(lambda replica: replica.stub.Grade(request), key)


class _Absent:
    def __init__(self, service: str) -> None:
        self._service = service

    def __getattr__(self, method: str) -> object:
        message = N_("This runner has no {service} service. Set {name} where the runner runs.")
        text = message.format(service=self._service, name=address_variable(self._service))
        raise Fault(f"{self._service}-unavailable", text, scope=FAILURE_SCOPE_EXPERIMENT)


def broker_fault(failure: grpc.RpcError) -> Fault:
    """Of a call on a sandbox, which ends with its broker: trying that call again is of no use."""
    if not is_broken_link(failure):
        return Fault.from_rpc(failure, "sandbox")
    return broker_lost(str(cast(grpc.Call, failure).details())[-200:])


def broker_lost(detail: str) -> Fault:
    message = N_("The broker that held the sandbox stopped, or the connection to it broke ({detail}).")
    return Fault(BROKER_LOST, message.format(detail=detail))
