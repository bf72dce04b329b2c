"""The broker and the judge as the runner calls them: in its own process, or as replicas elsewhere."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.peer import address_variable, find_peer
from proveout_common.rpc.replicas import Replica, Replicas
from proveout_common.rpc.transport import GRPC_OPTIONS
from proveout_common.text.i18n import N_
from proveout_protos import judge_pb2 as judge
from proveout_protos import sandbox_pb2 as rpc
from proveout_protos.judge_pb2_grpc import JudgeStub
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_protos.sandbox_pb2_grpc import SandboxStub
from proveout_runner.broker.batch import BatchedStub

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub
    from proveout_protos.sandbox_pb2_grpc import SandboxAsyncStub

# The stub for calls on a sandbox, the Open call that holds it, and the first response of that.
_Placed: TypeAlias = "tuple[SandboxAsyncStub, Any, object]"


class Broker(Protocol):
    """The calls on the broker that name no sandbox yet."""

    async def Prepare(self, request: rpc.PrepareRequest) -> rpc.PrepareResponse: ...

    async def LocateModel(self, request: rpc.LocateModelRequest) -> rpc.LocateModelResponse: ...

    async def place(self, request: rpc.OpenRequest, holds: ExitStack) -> _Placed:
        """Begins an Open call. The stub stays usable until `holds` closes."""


class Clients:
    """The runner's clients of the broker and the judge. A service with an address in `environ` is remote. Any
    other is embedded, or absent."""

    def __init__(self, environ: Mapping[str, str], sandbox_address: str, judge_address: str) -> None:
        self._environ = environ
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._replicas: list[Replicas[Any]] = []
        broker = self._reach("sandbox", sandbox_address, SandboxStub, Brokers)
        self.broker: Broker = EmbeddedBroker(broker) if isinstance(broker, SandboxStub) else cast(Any, broker)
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


class EmbeddedBroker:
    """The broker in the runner's own process. It shares the runner's one thread, so what gRPC costs for each
    call would bound the whole run. Calls on sandboxes therefore share one stream."""

    def __init__(self, stub: Any) -> None:
        self.Prepare, self.LocateModel = stub.Prepare, stub.LocateModel
        self._batched = cast("SandboxAsyncStub", BatchedStub(stub))

    async def place(self, request: rpc.OpenRequest, holds: ExitStack) -> _Placed:
        return self._batched, *await _begin_open(self._batched, request)


class Brokers:
    """A broker that is served elsewhere, by one replica or several."""

    def __init__(self, replicas: "Replicas[SandboxAsyncStub]") -> None:
        self._replicas = replicas

    async def Prepare(self, request: rpc.PrepareRequest) -> rpc.PrepareResponse:
        """One image goes to one replica. Another engine's build has another id, and so other fingerprints."""
        settings = request.settings
        key = ascii((settings.provider, settings.image, settings.dockerfile)).encode()
        return await self._replicas.call(lambda replica: replica.stub.Prepare(request), key)

    async def LocateModel(self, request: rpc.LocateModelRequest) -> rpc.LocateModelResponse:
        return await self._replicas.call(lambda replica: replica.stub.LocateModel(request), b"locate")

    async def place(self, request: rpc.OpenRequest, holds: ExitStack) -> _Placed:
        """Picks a replica, and holds it until `holds` closes: Destroy is answered only after Open ends."""

        async def ask(replica: "Replica[SandboxAsyncStub]") -> _Placed:
            call, first = await _begin_open(replica.stub, request)
            holds.enter_context(replica.held())
            return replica.stub, call, first

        return await self._replicas.call(ask)


class Judges:
    """A judge that is served elsewhere, by one replica or several."""

    def __init__(self, replicas: "Replicas[JudgeAsyncStub]") -> None:
        self._replicas = replicas

    async def Precheck(self, request: judge.PrecheckRequest) -> judge.PrecheckResponse:
        return await self._replicas.call(lambda replica: replica.stub.Precheck(request))

    async def LocateJudge(self, request: judge.LocateJudgeRequest) -> judge.LocateJudgeResponse:
        return await self._replicas.call(lambda replica: replica.stub.LocateJudge(request), b"locate")

    async def Grade(self, request: judge.GradeRequest) -> judge.GradeResponse:
        """One question goes to one replica, which may have its answer cached or under way."""
        key = hashlib.sha256(request.query.SerializeToString(deterministic=True)).digest()
        return await self._replicas.call(lambda replica: replica.stub.Grade(request), key)


class _Absent:
    """Stands for a service that this runner lacks. Every call fails, and names the setting."""

    def __init__(self, service: str) -> None:
        self._service = service

    def __getattr__(self, method: str) -> object:
        message = N_("This runner has no {service} service. Set {name} where the runner runs.")
        text = message.format(service=self._service, name=address_variable(self._service))
        raise Fault(f"{self._service}-unavailable", text, scope=FAILURE_SCOPE_EXPERIMENT)


async def _begin_open(stub: "SandboxAsyncStub", request: rpc.OpenRequest) -> tuple[Any, object]:
    call = stub.Open(request)
    try:
        return call, await call.read()
    except BaseException:
        call.cancel()
        raise
