"""One Gateway call: a tunnel's connections on one side, and the runner's decisions on the other."""

import asyncio
import dataclasses
import secrets
from collections.abc import Awaitable, Mapping
from typing import TypeVar

import anyio
import grpc
import h11
import httpx

from proveout_common.host.logs import log
from proveout_common.model_apis.transport import open_transport
from proveout_common.model_apis.upstream import Destination
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import Done, HostFrame
from proveout_protos.requests_pb2 import Admission, ModelRequest, ModelResponse
from proveout_protos.sandbox_pb2 import GatewayReady, GatewayResponse
from proveout_sandbox import faults
from proveout_sandbox.channel import Call, Channel
from proveout_sandbox.gateway.admission import Refusal, admit, read_payload, too_large
from proveout_sandbox.gateway.connection import Allowance, Connection
from proveout_sandbox.gateway.forwarding import Forwarding
from proveout_sandbox.relay import Context

# A guest has at most 512, but some that it has closed may still be ending here.
_MOST_CONNECTIONS = 1024
_MOST_UNDER_WAY = 64
_REPORTED_REFUSALS = 20

_T = TypeVar("_T")


class Gateway:
    """Serves one sandbox's model requests, each as the runner decides."""

    def __init__(
        self, sandbox_id: str, destination: Destination, transport: httpx.AsyncHTTPTransport
    ) -> None:
        self._sandbox_id = sandbox_id
        self._destination = destination
        self._transport = transport
        self._token = f"proveout-{secrets.token_hex(20)}"
        self._refusals = 0
        self._allowance = Allowance()
        self._under_way = asyncio.Semaphore(_MOST_UNDER_WAY)
        self._connections: dict[int, Connection] = {}
        self._serving: set[asyncio.Task[None]] = set()
        # These are bounded by the requests under way. None ends the reports.
        self._reports: asyncio.Queue[GatewayResponse | None] = asyncio.Queue()
        self._admissions: dict[str, asyncio.Future[Admission]] = {}
        self._outcomes: dict[str, asyncio.Future[bool]] = {}

    async def run(self, channel: Channel, context: Context) -> None:
        """Serves until the caller's requests have ended. Raises if the sandbox is lost before that."""
        # This imports the back end that httpx uses, which the agent's first request would wait for.
        await anyio.sleep(0)
        async with self._transport:
            with channel.call(HostFrame(open_tunnel=Done())) as call:
                port = (await call.receive()).tunnel_port
                if not 0 < port < 65536:
                    raise channel.breached("a tunnel had no port")
                vendor = self._destination.vendor.name if self._destination.vendor else ""
                ready = GatewayReady(origin=f"http://127.0.0.1:{port}", token=self._token, vendor=vendor)
                await context.write(GatewayResponse(ready=ready))
                await self._serve(call, context)

    async def _serve(self, call: Call, context: Context) -> None:
        accepting = asyncio.create_task(self._accept(call))
        listening = asyncio.create_task(self._take_decisions(context))
        reporting = asyncio.create_task(self._send_reports(context))
        tasks = [accepting, listening, reporting]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await _cancel(accepting, *self._serving)
            self._reports.put_nowait(None)
            await reporting
            if listening not in ended:
                accepting.result()
        finally:
            await _cancel(*tasks, *self._serving)

    async def _accept(self, call: Call) -> None:
        while not (frame := await call.receive()).last:
            piece, number = frame.tunnel, frame.tunnel.connection
            if connection := self._connections.get(number):
                connection.deliver(piece)
            elif not (piece.data or piece.end):
                while len(self._serving) >= _MOST_CONNECTIONS:
                    await asyncio.wait(self._serving, return_when=asyncio.FIRST_COMPLETED)
                self._connections[number] = connection = Connection(call, number, self._allowance)
                task = asyncio.create_task(self._converse(number, connection))
                self._serving.add(task)
                task.add_done_callback(self._serving.discard)
        raise faults.lost("The gateway's port in the sandbox closed unasked.")

    async def _take_decisions(self, context: Context) -> None:
        while (request := await context.read()) is not grpc.aio.EOF:
            if request.HasField("admission"):
                _settle(self._admissions, request.admission.id, request.admission)
            else:
                _settle(self._outcomes, request.outcome.id, request.outcome.again)

    async def _send_reports(self, context: Context) -> None:
        while report := await self._reports.get():
            await context.write(report)

    def begin(self, request: ModelRequest) -> Awaitable[Admission]:
        self._admissions[request.id] = admission = asyncio.get_running_loop().create_future()
        self._reports.put_nowait(GatewayResponse(begin_request=request))
        return admission

    def end(self, response: ModelResponse) -> Awaitable[bool]:
        self._admissions.pop(response.id, None)
        self._outcomes[response.id] = outcome = asyncio.get_running_loop().create_future()
        self._reports.put_nowait(GatewayResponse(end_request=response))
        return outcome

    async def _converse(self, number: int, connection: Connection) -> None:
        request = None
        try:
            while request := await connection.read_head():
                await self._forward(request, connection)
                request = None
                if not connection.next_request():
                    break
        except Refusal as refusal:
            self._note(refusal, request)
            await connection.send_error(refusal.status, str(refusal))
        except Exception as error:
            log().error("gateway failed", sandbox=self._sandbox_id, exc_info=error)
        finally:
            del self._connections[number]
        await connection.close()

    async def _forward(self, request: h11.Request, connection: Connection) -> None:
        method, target = request.method.decode(), request.target.decode()
        route = admit(method, target, request.headers, self._token, self._destination)
        # So that an upstream's log can tell one attempt's requests from another's.
        sender = (b"x-proveout-sandbox", self._sandbox_id.encode())
        route = dataclasses.replace(route, headers=[*route.headers, sender])
        encoding = dict(request.headers).get(b"content-encoding", b"").decode("latin-1")
        payload = read_payload(route, await connection.read_body(request), encoding)
        if encoding and not connection.hold(len(payload.body)):
            raise too_large()
        async with self._under_way:
            if not connection.hung_up.done():
                await Forwarding(route, payload, connection, self._destination, self).run(self._transport)

    def _note(self, refusal: Refusal, request: h11.Request | None) -> None:
        self._refusals += 1
        if self._refusals <= _REPORTED_REFUSALS:
            what = (
                f"{request.method[:20].decode()} {request.target[:200].decode()}" if request else "a request"
            )
            self._reports.put_nowait(GatewayResponse(refused=f"The gateway refused {what}. {refusal}"))


def make_transport(destination: Destination, environ: Mapping[str, str]) -> httpx.AsyncHTTPTransport:
    """Makes the connection pool to a model API. Blocks, to read certificates and to import."""
    try:
        return open_transport(destination.base, environ)
    except ValueError as error:
        message = N_(
            "The model API at {address} cannot be used ({error}). "
            "Check base_url, the proxy variables and SSL_CERT_FILE."
        ).format(address=destination.address, error=error)
        raise faults.halting("invalid-upstream", message) from None


async def _cancel(*tasks: "asyncio.Task[None]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _settle(waiting: "dict[str, asyncio.Future[_T]]", name: str, value: _T) -> None:
    """The agent may have hung up meanwhile."""
    if (future := waiting.pop(name, None)) and not future.done():
        future.set_result(value)
