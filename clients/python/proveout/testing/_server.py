"""The scripted model server, and its HTTP."""

import contextlib
import gzip
import json
import re
import secrets
import socket
import socketserver
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs

from proveout.testing._limits import Limiter, Limits
from proveout.testing._script import Api, HttpError, ModelRequest, Say, Script, Step, Tokens, ToolCall
from proveout.testing._vendors import ANTHROPIC, AZURE, BEDROCK, GOOGLE, OPENAI, Vendor
from proveout.testing._wire import FORMATS, embedding_inputs, estimate_tokens

# What comes before an endpoint: at Azure, at Google (also Vertex AI), at Bedrock, and anywhere else.
_PREFIX = re.compile(
    r"(?P<azure>/openai(/v1|/deployments/[^/]+)?)(?=/)"
    r"|(?P<google>(/v1\w*)?(/projects/[^/]+/locations/[^/]+)?(/publishers/google)?/models/[^/:]+)(?=:)"
    r"|(?P<bedrock>/model/[^/]+)"
    r"|/v1"
)
_VENDORS = {"azure": AZURE, "google": GOOGLE, "bedrock": BEDROCK}
_APIS: dict[str, Api] = {
    "/messages": "messages",
    "/responses": "responses",
    "/chat/completions": "chat",
    "/embeddings": "embeddings",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
    ":embedContent": "embeddings",
    ":batchEmbedContents": "embeddings",
    "/converse": "converse",
    "/converse-stream": "converse",
}
# The endpoints that count tokens, and the field that each answers with.
_COUNTS = {
    "/messages/count_tokens": "input_tokens",
    "/responses/input_tokens": "input_tokens",
    ":countTokens": "totalTokens",
    "/count-tokens": "inputTokens",
}
_LARGEST_BODY = 256 * 1024 * 1024


class _Served(NamedTuple):
    answer: Say | HttpError
    headers: Mapping[str, str]
    # With the time in the queue.
    delay: float


class ModelServer:
    """A model on loopback that answers from a script, for as long as its `with` block.

    Each conversation gets the steps in order, however many go on at once. A function in place of
    the list answers every request. If a function raises, the client gets a 400, and the block raises
    the same exception as it ends.

    With `api_key`, any other key is refused. `on_request` sees each request once its answer is settled.
    A request that `limits` refuse never reaches the script, and nor does one for embeddings.
    """

    def __init__(
        self,
        script: Sequence[Step] | Callable[[ModelRequest], str | Say | HttpError],
        *,
        api_key: str | None = None,
        port: int = 0,
        on_request: Callable[[ModelRequest], None] | None = None,
        limits: Limits | None = None,
    ) -> None:
        self._script = Script(script)
        self._limiter = Limiter(Limits())
        self.limits = limits
        self._api_key = api_key
        self._port = port
        self._on_request = on_request
        self._requests: list[ModelRequest] = []
        self._listener: _Listener | None = None
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        if self._listener and not self._listener.closing.is_set():
            raise RuntimeError("This ModelServer is already running.")
        self._listener = _Listener(self._port, self._answer, self._limiter)
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *raised: object) -> None:
        if self._listener:
            self._listener.stop()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    @property
    def origin(self) -> str:
        """The scheme, host and port, such as "http://127.0.0.1:40123": the base URL for Anthropic's SDK."""
        if self._listener is None:
            raise RuntimeError("A ModelServer has no address until its `with` block has begun.")
        return f"http://127.0.0.1:{self._listener.server_address[1]}"

    @property
    def base_url(self) -> str:
        """The origin with /v1: the base URL for OpenAI's SDK, and for any of proveout's agents and judges."""
        return f"{self.origin}/v1"

    @property
    def limits(self) -> Limits:
        """The limits in force. They can be set while the server runs, and None lifts them."""
        return self._limiter.limits

    @limits.setter
    def limits(self, limits: Limits | None) -> None:
        if not isinstance(limits, Limits | None):
            raise TypeError(f"The limits of a ModelServer must be Limits(...), not {limits!r}.")
        self._limiter.change(limits or Limits())

    @property
    def most_at_once(self) -> int:
        """The most requests that were waiting for their answers at one time."""
        return self._listener.most_at_once if self._listener else 0

    @property
    def requests(self) -> list[ModelRequest]:
        """Every request for an answer so far, in order of arrival."""
        return list(self._requests)

    @property
    def usage(self) -> Tokens:
        """The tokens of all answers that were not dropped, summed."""
        return sum((say.usage for say in self._said()), Tokens())

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls of all answers that were not dropped, with their ids."""
        return [call for say in self._said() for call in say.tool_calls]

    def _said(self) -> list[Say]:
        answers = (request.answer for request in self.requests)
        return [answer for answer in answers if isinstance(answer, Say) and not answer.drop]

    def _answer(self, request: ModelRequest, vendor: Vendor, response_id: str) -> _Served:
        self._requests.append(request)
        try:
            served = self._decide(request, vendor, response_id)
            request.answer = served.answer
            if self._on_request:
                self._on_request(request)
        # pytest's failures are not Exceptions.
        except BaseException as error:
            self._failure = self._failure or error
            request.answer = HttpError(400, f"The script raised {type(error).__name__}: {error}")
            return _Served(request.answer, {}, 0.0)
        return served

    def _decide(self, request: ModelRequest, vendor: Vendor, response_id: str) -> _Served:
        if self._api_key is not None and self._api_key not in _keys(request):
            return _Served(vendor.wrong_key(), {}, 0.0)
        limits = self.limits
        # As at a vendor, a request is let in on an estimate, and charged what it used.
        estimate = estimate_tokens(request.body) if limits.tokens else 0
        levels = self._limiter.admit(estimate)
        answer: Say | HttpError
        if lacking := [level for level in levels if level.wait]:
            longest = max(lacking, key=lambda level: level.wait)
            answer = vendor.rate_limit(longest, request.model) if limits.headers else HttpError(429)
        else:
            if request.api == "embeddings":
                answer = Say(usage=Tokens(input=sum(map(estimate_tokens, embedding_inputs(request)))))
            else:
                answer = self._script.answer(request, response_id)
            used = answer.usage if isinstance(answer, Say) else Tokens()
            levels = self._limiter.settle(
                used.input + used.cache_read + used.cache_write + used.output - estimate
            )
        delay = self._limiter.queue(answer.delay) if isinstance(answer, Say) else answer.delay
        return _Served(answer, vendor.limit_headers(levels) if limits.headers else {}, delay)


def _keys(request: ModelRequest) -> list[str | None]:
    """The key of a request, from each place where some API has it. Of AWS's signature, the key's id."""
    authorization = request.headers.get("authorization", "")
    return [
        *map(request.headers.get, ("x-api-key", "api-key", "x-goog-api-key")),
        authorization.removeprefix("Bearer "),
        *re.findall(r"Credential=([^/]+)/", authorization),
        *parse_qs(request.path.partition("?")[2]).get("key", ()),
    ]


class _Listener(socketserver.ThreadingTCPServer):
    """Serves HTTP on loopback. `answer` gets each request, its vendor, and its response's id."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self, port: int, answer: Callable[[ModelRequest, Vendor, str], _Served], limiter: Limiter
    ) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer
        self.limiter = limiter
        self.waiting: set[object] = set()
        self.most_at_once = 0
        self.closing = threading.Event()
        self.connections: set[socket.socket] = set()

    def stop(self) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with contextlib.suppress(OSError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are recorded, not printed."""

    def do_GET(self) -> None:
        if self._route()[1] == "/models":
            self._send_json(200, {"object": "list", "data": [], "has_more": False})
        else:
            self._refuse_path()

    def do_PUT(self) -> None:
        """Changes the limits, for a test that runs the server in another process."""
        if (body := self._read_body()) is None:
            return
        if self._route()[1] != "/limits":
            self._refuse_path()
            return
        try:
            self.server.limiter.change(Limits(**body))
        except (TypeError, ValueError) as error:
            self._refuse(HttpError(400, str(error)))
        else:
            self._send_json(200, body)

    def do_POST(self) -> None:
        if (body := self._read_body()) is None:
            return
        endpoint = self._route()[1]
        if endpoint in _COUNTS:
            self._send_json(200, {_COUNTS[endpoint]: estimate_tokens(body)})
        elif endpoint in _APIS:
            headers = {name.lower(): value for name, value in self.headers.items()}
            self._serve(ModelRequest(api=_APIS[endpoint], path=self.path, headers=headers, body=body))
        else:
            self._refuse_path()

    def _route(self) -> tuple[Vendor, str]:
        """Whose path it is, and the endpoint that it names."""
        path = self.path.partition("?")[0]
        prefix = _PREFIX.match(path)
        endpoint = path[prefix.end() :] if prefix else path
        if prefix and prefix.lastgroup:
            return _VENDORS[prefix.lastgroup], endpoint
        return ANTHROPIC if endpoint.startswith("/messages") else OPENAI, endpoint

    def _read_body(self) -> dict[str, Any] | None:
        """The request's JSON, or None after refusing it."""
        if (body := self._read_json()) is None:
            self.close_connection = True
            self._refuse(HttpError(400, "The request's body is not a JSON object of at most 256 MiB."))
        return body

    def _read_json(self) -> dict[str, Any] | None:
        try:
            if "chunked" in self.headers.get("transfer-encoding", ""):
                data = bytearray()
                while size := int(self.rfile.readline().partition(b";")[0], 16):
                    data += self._read(size, len(data))
                    self.rfile.readline()
                self.rfile.readline()
            else:
                data = bytearray(self._read(int(self.headers.get("content-length", 0)), 0))
            body = json.loads(gzip.decompress(data) if self.headers["content-encoding"] == "gzip" else data)
        except (ValueError, gzip.BadGzipFile, zlib.error, EOFError, RecursionError):
            return None
        return body if isinstance(body, dict) else None

    def _read(self, size: int, so_far: int) -> bytes:
        if not 0 <= size <= _LARGEST_BODY - so_far:
            raise ValueError(size)
        return self.rfile.read(size)

    def _serve(self, request: ModelRequest) -> None:
        form = FORMATS[request.api]
        answer_id = form.id_prefix + secrets.token_hex(12)
        self.server.waiting.add(self)
        self.server.most_at_once = max(len(self.server.waiting), self.server.most_at_once)
        answer, headers, delay = self.server.answer(request, self._route()[0], answer_id)
        is_closing = self.server.closing.wait(delay)
        self.server.waiting.discard(self)
        if is_closing:
            self.close_connection = True
        elif isinstance(answer, HttpError):
            self._refuse(answer, headers)
        elif request.streamed and form.events:
            events = list(form.events(answer, request, answer_id))
            self._send_events(events, {"content-type": form.stream_type, **headers}, drop=answer.drop)
        else:
            self._send_json(200, form.whole(answer, request, answer_id), headers, drop=answer.drop)

    def _refuse_path(self) -> None:
        self._refuse(HttpError(404, f"The scripted model has nothing at {self.path}."))

    def _refuse(self, error: HttpError, headers: Mapping[str, str] | None = None) -> None:
        vendor = self._route()[0]
        self._send_json(
            error.status, vendor.error_body(error), {**(headers or {}), **vendor.error_headers(error)}
        )

    def _send_json(
        self, status: int, body: object, headers: Mapping[str, str] | None = None, *, drop: bool = False
    ) -> None:
        data = json.dumps(body).encode()
        self._send_head(
            status, {"content-type": "application/json", "content-length": len(data), **(headers or {})}
        )
        self.wfile.write(data[: len(data) // 2] if drop else data)
        self.close_connection |= drop

    def _send_events(self, events: list[bytes], headers: Mapping[str, str], *, drop: bool) -> None:
        self._send_head(200, {**headers, "transfer-encoding": "chunked"})
        if drop:
            # Each API takes two events to open its answer and the first part of it, and ends with two.
            events = events[: max(1, min(len(events) - 3, 2))]
        for event in events:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
        if not drop:
            self.wfile.write(b"0\r\n\r\n")
        self.close_connection |= drop

    def _send_head(self, status: int, headers: Mapping[str, object]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
