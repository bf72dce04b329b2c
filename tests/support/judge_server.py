"""A scripted model server on loopback that speaks OpenAI's and Anthropic's APIs.

with JudgeServer() as server:
    server.script(failure(429, headers={"retry-after": "1"}), verdict(0.9))
    project.write("proveout.toml", server.toml())

A step is the model's text, a Response, or a function from a Request to either. The last step repeats.
"""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    arrived: float

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    @property
    def is_probe(self):
        return self.body.get("max_tokens", self.body.get("max_completion_tokens")) == 16


@dataclass
class Response:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


HANG_UP = Response(status=0)


def verdict(score, reasoning="It is so."):
    return json.dumps({"reasoning": reasoning, "score": score})


def failure(status, message="It went wrong.", headers=None, **fields):
    return Response(status, {"error": {"message": message, **fields}}, headers or {})


def openai_completion(text, finish_reason="stop", usage=None, **message):
    """By default 1,000 tokens in, of which 900 cached, and 200 out."""
    usage = usage or {
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 900},
        "completion_tokens": 200,
    }
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    return Response(body={"choices": [choice], "usage": usage})


def anthropic_message(*blocks, stop_reason="end_turn"):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 900,
        "cache_creation_input_tokens": 0,
        "output_tokens": 200,
    }
    return Response(body={"type": "message", "content": content, "stop_reason": stop_reason, "usage": usage})


class JudgeServer:
    def __init__(self):
        self.requests = []
        self.most_in_flight = 0
        # The step that answers a precheck.
        self.probe = "OK"
        # Set on exit, so that a step can wait for it to stand for a server that hangs.
        self.closing = threading.Event()
        self._steps = [verdict(1)]
        self._in_flight = 0
        self._lock = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.answer = self._answer
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def script(self, *steps):
        self._steps = list(steps)

    def toml(self, model="judge-model", **settings):
        """A [judge] table that points here."""
        settings = {"model": model, "base_url": self.url, **settings}
        return "[judge]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())

    @property
    def probes(self):
        return [request for request in self.requests if request.is_probe]

    @property
    def gradings(self):
        return [request for request in self.requests if not request.is_probe]

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
            if request.is_probe:
                step = self.probe
            else:
                step = self._steps.pop(0) if len(self._steps) > 1 else self._steps[0]
        try:
            step = step(request) if callable(step) else step
        finally:
            with self._lock:
                self._in_flight -= 1
        if isinstance(step, Response):
            return step
        return anthropic_message(step) if request.path.endswith("/messages") else openai_completion(step)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        data = self.rfile.read(length := int(self.headers["content-length"]))
        if len(data) < length:
            raise ConnectionError("The judge was killed as it asked.")
        body = json.loads(data)
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.answer(Request(self.path, headers, body, time.monotonic()))
        if response is HANG_UP:
            self.close_connection = True
            return
        data = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response_only(response.status)
        defaults = {"content-type": "application/json", "content-length": str(len(data))}
        for name, value in (defaults | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
