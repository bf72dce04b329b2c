"""A real gateway in a real sandbox, and an upstream that sends exactly the bytes that a test wants."""

import asyncio
import contextlib
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import grpc
import h11

from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.reading import read_request
from proveout_common.model_apis.formats.request import Request
from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import Error, RecordedRequest, Upstream
from proveout_protos.requests_pb2 import ModelRequest, Outcome
from proveout_runner.model_requests.path import Requests

KEY_VARIABLE = "MODEL_KEY"
KEY = "sk-real/0123456789abcdefghijklmnopqrstuv"
# For find. A local sandbox sees the checkout's Python, which lies under /tmp if the checkout does.
NOT_THE_CHECKOUT = f"-path {shlex.quote(str(Path(__file__).resolve().parents[2]))} -prune -o"


@dataclass
class Exchange:
    """A request as the runner read it. Its other attributes are those of its record."""

    request: ModelRequest
    parsed: Request
    recorded: RecordedRequest
    answer: Answer | None = None
    usage_is_partial: bool = False
    may_leak: bool = False

    def __getattr__(self, name):
        return getattr(self.recorded, name)


class OpenGateway:
    """The runner's side of a Gateway call, with its real `Requests`, whose `Account` this is.

    Nothing is taken in while `listening` is cleared, and `stop` refuses requests.
    """

    def __init__(self, call, ready, pacing, recall):
        self.call, self.origin, self.token = call, ready.origin, ready.token
        self.port = int(self.origin.rpartition(":")[2])
        self.exchanges, self.responses, self.refused = [], [], []
        self.stop = False
        self.listening = asyncio.Event()
        self.listening.set()
        self._requests = Requests(pacing, recall, account=self)
        self._outbox = asyncio.Queue()
        self._writing = asyncio.create_task(self._write())
        self._reading = asyncio.create_task(self._read())

    def begin(self, request):
        parsed = read_request(request.api, request.url, request.body, is_certain=True)
        return Exchange(request, parsed, RecordedRequest(api=request.api, model=parsed.model))

    def refusal(self):
        return Error(code="attempt-budget-spent", message="It is spent.") if self.stop else None

    def end(self, exchange, reading):
        exchange.answer = answer = reading.answer
        exchange.usage_is_partial = not (reading.is_free or answer.usage_is_final)
        usage = answer.usage if answer.usage.ListFields() else None
        exchange.recorded.MergeFrom(RecordedRequest(usage=usage, error=reading.error))
        self.exchanges.append(exchange)

    async def close(self):
        self._outbox.put_nowait(None)
        await self._writing
        self.listening.set()
        await self._reading

    async def _write(self):
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while request := await self._outbox.get():
                await self.call.write(request)
            await self.call.done_writing()

    async def _read(self):
        def answer(admission):
            self._outbox.put_nowait(pb.GatewayRequest(admission=admission.result()))

        while isinstance(response := await self.call.read(), pb.GatewayResponse):
            if response.refused:
                self.refused.append(response.refused)
            elif response.HasField("begin_request"):
                self._requests.begin(response.begin_request).add_done_callback(answer)
            else:
                self.responses.append(ended := response.end_request)
                await self.listening.wait()
                outcome = Outcome(id=ended.id, again=self._requests.end(ended))
                self._outbox.put_nowait(pb.GatewayRequest(outcome=outcome))


@contextlib.asynccontextmanager
async def open_gateway(sandbox, base_url, *, pacing=None, recall=None, **upstream):
    upstream = Upstream(base_url=base_url, **{"api_key_env": KEY_VARIABLE} | upstream)
    call = sandbox.stub.Gateway()
    await call.write(pb.GatewayRequest(sandbox=sandbox.id, upstream=upstream))
    gateway = OpenGateway(call, (await call.read()).ready, pacing, recall)
    try:
        yield gateway
    finally:
        await gateway.close()


@dataclass
class Arrived:
    method: str
    target: str
    headers: dict
    body: bytes
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, data):
        self.writer.write(data)
        await self.writer.drain()

    async def head(self, status=200, headers=None):
        """Begins a chunked response."""
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked"} | (headers or {})
        lines = [f"HTTP/1.1 {status} X", "connection: close", *(f"{k}: {v}" for k, v in headers.items())]
        await self.send(("\r\n".join(lines) + "\r\n\r\n").encode())

    async def chunk(self, data):
        """An empty one ends the response."""
        await self.send(b"%x\r\n%b\r\n" % (len(data), data))

    async def reply(self, status, body, headers=None):
        await self.head(status, {"content-type": "application/json"} | (headers or {}))
        await self.chunk(body if isinstance(body, bytes) else json.dumps(body).encode())
        await self.chunk(b"")


@dataclass
class RawUpstream:
    origin: str
    arrived: list
    connections: int = 0


@contextlib.asynccontextmanager
async def raw_upstream(answer, ssl=None):
    """`answer` is a coroutine function of an Arrived. Its connection is closed when it returns."""
    upstream, tasks = RawUpstream("", []), []

    async def serve(reader, writer):
        upstream.connections += 1
        tasks.append(asyncio.current_task())
        http, body = h11.Connection(h11.SERVER), bytearray()
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.CancelledError):
            while not isinstance(event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    http.receive_data(await reader.read(1 << 16))
                elif isinstance(event, h11.Request):
                    request = event
                else:
                    body += event.data
            if isinstance(event, h11.EndOfMessage):
                headers = {name.decode(): value.decode() for name, value in request.headers}
                line = request.method.decode(), request.target.decode()
                upstream.arrived.append(Arrived(*line, headers, bytes(body), reader, writer))
                await answer(upstream.arrived[-1])

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=ssl)
    upstream.origin = f"{'https' if ssl else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield upstream
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def buckets(usage):
    return {field.name: tokens for field, tokens in usage.ListFields()}
