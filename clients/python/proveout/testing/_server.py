"""The scripted model server, and its HTTP."""

import contextlib
import gzip
import json
import secrets
import socket
import socketserver
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any, Literal, Self

from proveout.testing._script import HttpError, ModelRequest, Say, Script, Step, Tokens, ToolCall
from proveout.testing._wire import FORMATS, error_body

_APIS: dict[str, Literal["messages", "responses", "chat"]] = {
    "/messages": "messages",
    "/responses": "responses",
    "/chat/completions": "chat",
}
_LARGEST_BODY = 256 * 1024 * 1024


class ModelServer:
    """A model on loopback that answers from a script, for as long as its `with` block.

    Each conversation gets the steps in order, however many go on at once. A function in place of
    the list answers every request. If a function raises, the client gets a 400, and the block raises
    the same exception as it ends.

    With `api_key`, any other key gets a 401. `on_request` sees each request once its answer is settled.
    """

    def __init__(
        self,
        script: Sequence[Step] | Callable[[ModelRequest], str | Say | HttpError],
        *,
        api_key: str | None = None,
        port: int = 0,
        on_request: Callable[[ModelRequest], None] | None = None,
    ) -> None:
        self._script = Script(script)
        self._api_key = api_key
        self._port = port
        self._on_request = on_request
        self._requests: list[ModelRequest] = []
        self._listener: _Listener | None = None
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        if self._listener and not self._listener.closing.is_set():
            raise RuntimeError("This ModelServer is already running.")
        self._listener = _Listener(self._port, self._answer)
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

    def _answer(self, request: ModelRequest, response_id: str) -> Say | HttpError:
        self._requests.append(request)
        try:
            request.answer = self._refusal(request) or self._script.answer(request, response_id)
            if self._on_request:
                self._on_request(request)
        # pytest's failures are not Exceptions.
        except BaseException as error:
            self._failure = self._failure or error
            request.answer = HttpError(400, f"The script raised {type(error).__name__}: {error}")
        return request.answer

    def _refusal(self, request: ModelRequest) -> HttpError | None:
        headers = request.headers
        given = (headers.get("x-api-key"), headers.get("authorization", "").removeprefix("Bearer "))
        if self._api_key is None or self._api_key in given:
            return None
        code = "" if request.api == "messages" else "invalid_api_key"
        return HttpError(401, "Invalid API key for the scripted model.", code=code)


class _Listener(socketserver.ThreadingTCPServer):
    """Serves HTTP on loopback. `answer` gets each request, and the id that its response will have."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, port: int, answer: Callable[[ModelRequest, str], Say | HttpError]) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer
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
        if self._endpoint() == "/models":
            self._send_json(200, {"object": "list", "data": [], "has_more": False})
        else:
            self._refuse(HttpError(404, f"The scripted model has nothing at {self.path}."))

    def do_POST(self) -> None:
        endpoint = self._endpoint()
        if (body := self._read_json()) is None:
            self.close_connection = True
            self._refuse(HttpError(400, "The request's body is not a JSON object of at most 256 MiB."))
        elif endpoint in ("/messages/count_tokens", "/responses/input_tokens"):
            self._send_json(200, {"input_tokens": len(json.dumps(body)) // 4})
        elif endpoint in _APIS:
            headers = {name.lower(): value for name, value in self.headers.items()}
            self._serve(ModelRequest(api=_APIS[endpoint], path=self.path, headers=headers, body=body))
        else:
            self._refuse(HttpError(404, f"The scripted model has nothing at {self.path}."))

    def _endpoint(self) -> str:
        return self.path.partition("?")[0].removeprefix("/v1")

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
        answer = self.server.answer(request, answer_id)
        if self.server.closing.wait(answer.delay):
            self.close_connection = True
        elif isinstance(answer, HttpError):
            self._refuse(answer)
        elif request.streamed:
            self._send_events(list(form.events(answer, request, answer_id)), drop=answer.drop)
        else:
            self._send_json(200, form.whole(answer, request, answer_id), drop=answer.drop)

    def _refuse(self, error: HttpError) -> None:
        body = error_body(error, anthropic=self._endpoint().startswith("/messages"))
        self._send_json(error.status, body, error.headers)

    def _send_json(
        self, status: int, body: object, headers: Mapping[str, str] | None = None, *, drop: bool = False
    ) -> None:
        data = json.dumps(body).encode()
        self._send_head(
            status, {"content-type": "application/json", "content-length": len(data), **(headers or {})}
        )
        self.wfile.write(data[: len(data) // 2] if drop else data)
        self.close_connection |= drop

    def _send_events(self, events: list[bytes], *, drop: bool) -> None:
        self._send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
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
