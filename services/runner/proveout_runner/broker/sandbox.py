"""A sandbox and its model gateway, as the broker offers them. Every failure is a Fault."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import grpc

from proveout_common.model_apis.aws import REGION_VARIABLES
from proveout_common.model_apis.upstream import BEDROCK, COMMON_VENDORS, OPENAI, VENDORS
from proveout_common.rpc.faults import Fault, as_fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error, with_templates
from proveout_protos import guest_pb2 as guest
from proveout_protos import sandbox_pb2 as rpc
from proveout_protos.model_pb2 import Diff, Error, TunnelFrame, Upstream
from proveout_protos.requests_pb2 import Admission, ModelRequest, ModelResponse, Outcome
from proveout_protos.sandbox_pb2 import GatewayRequest, GatewayResponse
from proveout_runner.broker.faults import broker_faults
from proveout_runner.broker.services import Broker

if TYPE_CHECKING:
    from proveout_protos.sandbox_pb2_grpc import SandboxAsyncStub


_STDIN_PIECE = 1024 * 1024
_MOST_UNSENT_REPLIES = 64
_MOST_DIFF_BYTES = 512 * 1024 * 1024

_CLOSING_TIME = 10.0
# botocore sends an API key only over HTTPS, so the token stands in for credentials.
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class Sandbox:
    """One sandbox of the broker's. It lasts for as long as its Open call does."""

    # Of the replica that has the sandbox, once it is open.
    stub: "SandboxAsyncStub"

    def __init__(self, broker: Broker, on_lost: Callable[[Error], None]) -> None:
        self._broker = broker
        self.on_lost = on_lost
        self.id = ""
        self.workdir = ""
        # The path of each mount, by its name.
        self.mounts: Mapping[str, str] = {}
        # Adds to each diff what the sandbox's own ledger cannot know.
        self.amend_diff: Callable[[Diff], None] = lambda diff: None
        self._calls: list[Any] = []
        self._holds = contextlib.ExitStack()
        self._tasks: list[asyncio.Task[Any]] = []
        # Nothing more is read from the tunnel while too many of these wait. None ends them.
        self._tunnel_replies: asyncio.Queue[rpc.TunnelRequest | None] = asyncio.Queue()

    async def open(
        self, request: rpc.OpenRequest, on_creating: Callable[[], None], on_retry: Callable[[Error], None]
    ) -> None:
        """Has it created, and returns once it is ready. From then on, `on_lost` hears if it goes away."""
        with broker_faults():
            self.stub, call, response = await self._broker.place(request, self._holds)
            self._calls.append(call)
            while True:
                if not isinstance(response, rpc.OpenResponse):
                    raise Fault("sandbox-lost", N_("The broker ended the call before the sandbox was ready."))
                if response.HasField("creating"):
                    on_creating()
                elif response.HasField("retrying"):
                    on_retry(response.retrying)
                ready = response.ready
                self.id, self.workdir, self.mounts = ready.id, ready.workdir, dict(ready.mounts)
                if self.id:
                    break
                response = await call.read()
        self.own(asyncio.create_task(self._watch(call)))

    def own(self, task: "asyncio.Task[Any]") -> None:
        """Has the task cancelled on hanging up."""
        self._tasks.append(task)

    async def run(
        self,
        command: guest.Exec,
        on_output: Callable[[guest.Output], None],
        stdin: AsyncIterable[bytes] | None = None,
    ) -> guest.Exit:
        """Runs a command to its end. `stdin` follows the command's own, and stays open until it ends."""
        call = self.stub.Exec(self._fed_requests(command, stdin) if stdin else self._exec_requests(command))
        try:
            with broker_faults():
                async for response in call:
                    for output in response.output:
                        on_output(output)
                    if response.HasField("exit"):
                        return response.exit
        finally:
            call.cancel()
        raise Fault("sandbox-lost", N_("The broker ended the call before the command had exited."))

    async def write(self, files: guest.WriteFiles) -> None:
        with broker_faults():
            await self.stub.WriteFiles(rpc.WriteFilesRequest(sandbox=self.id, files=files))

    async def read(self, files: guest.ReadFiles) -> guest.FileContents:
        with broker_faults():
            return (await self.stub.ReadFiles(rpc.ReadFilesRequest(sandbox=self.id, files=files))).contents

    async def list_files(self, files: guest.ListFiles) -> guest.FileListing:
        with broker_faults():
            return (await self.stub.ListFiles(rpc.ListFilesRequest(sandbox=self.id, files=files))).listing

    async def walk(self, path: bytes) -> AsyncIterator[guest.FileListing]:
        """Lists a path and all that lies below it, page by page."""
        request, more = guest.ListFiles(path=path, recursive=True), True
        while more:
            yield (page := await self.list_files(request))
            request.skip, more = request.skip + len(page.entries), page.more and bool(page.entries)

    async def kill_all(self) -> None:
        with broker_faults():
            await self.stub.KillAll(rpc.KillAllRequest(sandbox=self.id))

    async def snapshot(self, snapshot: guest.Snapshot) -> None:
        with broker_faults():
            await self.stub.Snapshot(rpc.SnapshotRequest(sandbox=self.id, snapshot=snapshot))

    async def diff(self) -> tuple[Diff, Mapping[str, bytes]]:
        """The diff, and its blobs by digest."""
        diff, pieces, size = Diff(), dict[str, list[bytes]](), 0
        call = self.stub.Diff(rpc.DiffRequest(sandbox=self.id))
        with broker_faults():
            async for response in call:
                if (size := size + response.ByteSize()) > _MOST_DIFF_BYTES:
                    call.cancel()
                    return with_templates(
                        Diff, unavailable=N_("The sandbox sent a diff of more than 512 MiB.")
                    ), {}
                for part in response.parts:
                    diff.MergeFrom(part.diff)
                    if part.HasField("blob"):
                        pieces.setdefault(part.blob.sha256, []).append(part.blob.data)
        blobs = await asyncio.to_thread(_join, pieces) if size > _STDIN_PIECE else _join(pieces)
        if blobs.keys() != pieces.keys():
            return with_templates(
                Diff, unavailable=N_("The sandbox sent content that does not match its digest.")
            ), {}
        self.amend_diff(diff)
        return diff, blobs

    async def tunnel(self, on_frame: Callable[[TunnelFrame, Callable[[TunnelFrame], None]], None]) -> int:
        """Opens a port in the sandbox. `on_frame` gets what arrives there, and a function to reply with."""
        replies, sent = self._tunnel_replies, asyncio.Event()
        replies.put_nowait(rpc.TunnelRequest(sandbox=self.id))

        async def requests() -> AsyncIterator[rpc.TunnelRequest]:
            while request := await replies.get():
                sent.set()
                yield request

        def reply(frame: TunnelFrame) -> None:
            replies.put_nowait(rpc.TunnelRequest(frame=frame))

        async def relay() -> None:
            try:
                with broker_faults():
                    while isinstance(response := await call.read(), rpc.TunnelResponse):
                        on_frame(response.frame, reply)
                        while replies.qsize() >= _MOST_UNSENT_REPLIES:
                            sent.clear()
                            await sent.wait()
            except Fault as fault:
                # If the sandbox itself has ended, its Open call tells why.
                if fault.status != grpc.StatusCode.ABORTED:
                    self.on_lost(fault.error)

        call = self.stub.Tunnel(requests())
        self._calls.append(call)
        with broker_faults():
            first = await call.read()
        if not isinstance(first, rpc.TunnelResponse):
            raise Fault("sandbox-lost", N_("The broker ended the call before the tunnel was open."))
        self.own(asyncio.create_task(relay()))
        return first.port

    async def keep(self, seconds: float) -> None:
        with broker_faults():
            await self.stub.Keep(rpc.KeepRequest(sandbox=self.id, seconds=seconds))

    async def destroy(self) -> None:
        if self.id:
            with broker_faults():
                await self.stub.Destroy(rpc.DestroyRequest(sandbox=self.id))

    def hang_up(self) -> None:
        """Ends its calls, upon which the broker destroys a sandbox that is still there and not kept."""
        self._tunnel_replies.put_nowait(None)
        for task in self._tasks:
            task.cancel()
        for call in self._calls:
            call.cancel()
        self._holds.close()

    async def _watch(self, call: Any) -> None:
        try:
            with broker_faults():
                await call.read()
        except Fault as fault:
            self.on_lost(fault.error)
        else:
            self.on_lost(new_error("sandbox-lost", N_("The sandbox was destroyed from outside.")))

    def _exec_requests(self, command: guest.Exec) -> Iterator[rpc.ExecRequest]:
        stdin = command.stdin
        if len(stdin) <= _STDIN_PIECE:
            yield rpc.ExecRequest(sandbox=self.id, exec=command)
            return
        command.stdin, command.open_stdin = b"", True
        yield rpc.ExecRequest(sandbox=self.id, exec=command)
        for at in range(0, len(stdin), _STDIN_PIECE):
            end = at + _STDIN_PIECE
            yield rpc.ExecRequest(stdin=guest.Stdin(data=stdin[at:end], end=end >= len(stdin)))

    async def _fed_requests(
        self, command: guest.Exec, stdin: AsyncIterable[bytes]
    ) -> AsyncIterator[rpc.ExecRequest]:
        command.open_stdin = True
        yield rpc.ExecRequest(sandbox=self.id, exec=command)
        async for data in stdin:
            for at in range(0, len(data), _STDIN_PIECE):
                yield rpc.ExecRequest(stdin=guest.Stdin(data=data[at : at + _STDIN_PIECE]))


class Decisions(Protocol):
    """Decides on an attempt's model requests, as requests.proto describes."""

    def begin(self, request: ModelRequest) -> "asyncio.Future[Admission]": ...

    def end(self, response: ModelResponse) -> bool: ...


class Gateway:
    """The endpoint in a sandbox through which an agent reaches its model, with a token for a key."""

    def __init__(self, requests: Decisions, log: Callable[[str], None]) -> None:
        # The base URL for Anthropic's clients. OpenAI's take it with /v1.
        self.origin = ""
        self.token = ""
        self._vendor = ""
        self._requests = requests
        self._log = log
        # Bounded by the messages that they answer. None ends them.
        self._outbox: asyncio.Queue[GatewayRequest | None] = asyncio.Queue()
        self._listening: asyncio.Task[None] | None = None

    @property
    def env(self) -> dict[str, str]:
        """The variables that point the vendors' SDKs, and most programs built on them, at the gateway."""
        env: dict[str, str] = {}
        for vendor in VENDORS.values():
            if vendor in COMMON_VENDORS or vendor.name == self._vendor:
                env |= dict.fromkeys(vendor.url_variables, self.origin + "/v1" * (vendor is OPENAI))
                env |= dict.fromkeys(_AWS_KEYS if vendor is BEDROCK else vendor.key_variables, self.token)
        if self._vendor == BEDROCK.name:
            # AWS's clients want one even with a URL. The broker's own is the one that counts.
            env |= dict.fromkeys(REGION_VARIABLES, "us-east-1")
        return env

    async def open(self, sandbox: Sandbox, upstream: Upstream) -> None:
        self._outbox.put_nowait(GatewayRequest(sandbox=sandbox.id, upstream=upstream))
        call = sandbox.stub.Gateway(self._outgoing())
        call.add_done_callback(lambda _: self._outbox.put_nowait(None))
        with contextlib.ExitStack() as undo, broker_faults():
            undo.callback(call.cancel)
            first = await call.read()
            if not isinstance(first, GatewayResponse):
                raise Fault("sandbox-lost", N_("The broker ended the call before the gateway was open."))
            undo.pop_all()
        self.origin, self.token, self._vendor = first.ready.origin, first.ready.token, first.ready.vendor
        self._listening = asyncio.create_task(self._listen(call, sandbox))
        self._listening.add_done_callback(lambda _: call.cancel())
        sandbox.own(self._listening)

    async def close(self) -> None:
        """Closes it, and returns when the token is dead and every request has been counted."""
        if self._listening and not self._listening.done():
            self._outbox.put_nowait(None)
            await asyncio.wait([self._listening], timeout=_CLOSING_TIME)
            self._listening.cancel()

    async def _outgoing(self) -> AsyncIterator[GatewayRequest]:
        while request := await self._outbox.get():
            yield request

    async def _listen(self, call: Any, sandbox: Sandbox) -> None:
        try:
            with broker_faults():
                while isinstance(response := await call.read(), GatewayResponse):
                    if response.HasField("begin_request"):
                        self._begin(response.begin_request)
                    elif response.HasField("end_request"):
                        outcome = Outcome(
                            id=response.end_request.id, again=self._requests.end(response.end_request)
                        )
                        self._outbox.put_nowait(GatewayRequest(outcome=outcome))
                    elif response.refused:
                        self._log(response.refused)
        except Exception as error:
            sandbox.on_lost(as_fault(error).error)

    def _begin(self, request: ModelRequest) -> None:
        def answer(admission: "asyncio.Future[Admission]") -> None:
            self._outbox.put_nowait(GatewayRequest(admission=admission.result()))

        self._requests.begin(request).add_done_callback(answer)


def _join(pieces: Mapping[str, list[bytes]]) -> dict[str, bytes]:
    return {hashlib.sha256(content).hexdigest(): content for content in map(b"".join, pieces.values())}
