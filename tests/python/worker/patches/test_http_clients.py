"""Each HTTP library's model requests pass the runner, and its client notices nothing but the answer."""

import json
import shutil
import threading
import zlib
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from tests.support.project import Project

pytestmark = pytest.mark.slow

CLIENTS = ["httpx", "httpx-async", "httpx2", "httpx2-async", "httpx-wrapping", "httpx-over-aiohttp"]
CLIENTS += ["aiohttp", "requests", "httpx-proxy", "requests-proxy"]
WHOLE = ["plain", "gzip", "stream", "gzip-stream"]
SCENES = [*WHOLE, "strict", "signed", "limited", "hopeless", "invalid", "other"]
SCENES += ["abandoned", "cancelled", "broken", "late"]
USAGE = {"prompt_tokens": 1000, "completion_tokens": 7}
ANSWER = {
    "model": "gpt-4o",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}],
    "usage": USAGE,
}
EVENTS = [
    f"data: {json.dumps({'model': 'gpt-4o', 'choices': [{'index': 0} | choice]})}\n\n"
    for choice in ({"delta": {"role": "assistant", "content": "Hel"}}, {"delta": {}, "finish_reason": "stop"})
]
DONE = "data: [DONE]\n\n"


class Vendor(BaseHTTPRequestHandler):
    """Plays the scene that the path names. A stream goes on only once its client has had the first event."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.heard[self.path.strip("/")].set()
        self.give(200, {})

    def do_POST(self):
        _, scene, client, _ = urlsplit(self.path).path.split("/", 3)
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        sent = self.server.sent[f"{scene}/{client}"]
        sent.append(SimpleNamespace(body=body, headers=self.headers, path=self.path))
        if scene == "invalid" or (scene == "strict" and "stream_options" in body):
            self.give(400, {"error": {"message": "No such option."}})
        elif scene == "hopeless" or (scene == "limited" and len(sent) == 1):
            wait = "4" if scene == "limited" else "100000"
            self.give(429, {"error": {"message": "Rate limit reached."}}, {"retry-after": wait})
        elif scene == "late":
            self.server.heard[f"{scene}/{client}"].wait(60)
            self.close_connection = True
        elif body.get("stream"):
            self.stream(scene, self.server.heard[f"{scene}/{client}"], body)
        else:
            self.give(200, ANSWER, {"content-encoding": "gzip"} if scene == "gzip" else {})

    def give(self, status, fields, headers=()):
        body = json.dumps(fields).encode()
        body = zlib.compress(body, wbits=31) if "content-encoding" in headers else body
        self.begin(status, {"content-type": "application/json", "content-length": len(body), **dict(headers)})
        self.wfile.write(body)

    def stream(self, scene, heard, body):
        packer = zlib.compressobj(wbits=31) if scene == "gzip-stream" else None
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self.begin(200, headers | ({"content-encoding": "gzip"} if packer else {}))

        def write(text, flush=zlib.Z_SYNC_FLUSH):
            data = packer.compress(text.encode()) + packer.flush(flush) if packer else text.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        write(EVENTS[0])
        if not heard.wait(60) or scene in ("abandoned", "cancelled", "broken"):
            self.close_connection = True
            return
        write(EVENTS[1])
        if body.get("stream_options", {}).get("include_usage"):
            write(f"data: {json.dumps({'choices': [], 'usage': USAGE})}\n\n")
        write(DONE, zlib.Z_FINISH)
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


AGENT = """
import asyncio, contextlib, json, os
import httpx
from http_clients import CLIENTS, whole
from proveout import Experiment

ORIGIN = os.environ["ORIGIN"]
HELLO = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
other = httpx.AsyncClient()

async def play(name):
    scene, client = name.split("/")
    post, url = CLIENTS[client], f"{ORIGIN}/{name}/v1/chat/completions?token=in-the-query"
    headers = {"authorization": f"Bearer in-the-header-{name}"}
    if scene == "other":
        return await whole(post(f"{ORIGIN}/{name}/v1/messages", {"to": "Ann"}, headers))
    if scene == "late":
        try:
            return await whole(post(url, HELLO, headers, timeout=0.2))
        except Exception as error:
            return json.dumps({"raised": type(error).__name__})
    if scene == "limited":
        return await whole(post(url, HELLO, headers, timeout=3.9))
    if scene == "hopeless":
        refusal = await whole(post(url, HELLO, headers))
        # A turn that ends on a refusal is not graded.
        await whole(post(url.replace(scene, "spare"), HELLO, headers))
        return refusal
    if scene in ("plain", "gzip", "invalid"):
        return await whole(post(url, HELLO, headers))
    if scene in ("abandoned", "cancelled", "broken"):
        await whole(post(url, HELLO, headers))
    if scene == "signed":
        headers["x-body-signature"] = "1234"
    pieces = post(url, HELLO | {"stream": True}, headers)
    status, body = await anext(pieces), await anext(pieces)
    if scene == "abandoned":
        await pieces.aclose()
        return "{}"
    if scene == "cancelled":
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                await whole(pieces)
        return "{}"
    await other.get(f"{ORIGIN}/{name}")
    try:
        body += b"".join([piece async for piece in pieces])
    except Exception as error:
        return json.dumps({"raised": type(error).__name__})
    return json.dumps({"status": status, "body": body.decode()})

experiment = Experiment(agent=play)
"""

EVALS = """
from pathlib import Path
from proveout import evaluation

@evaluation(cases=[{{"id": name.replace("/", "-"), "name": name}} for name in {names}], key="id")
async def play(t, case):
    turn = await t.send(case["name"])
    Path("replies", case["id"]).write_text(turn.text)
    assert turn.text != {unlike!r}
"""


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    ThreadingHTTPServer.request_queue_size, backlog = 128, ThreadingHTTPServer.request_queue_size
    server = ThreadingHTTPServer(("127.0.0.1", 0), Vendor)
    ThreadingHTTPServer.request_queue_size = backlog
    server.heard = {f"{scene}/{client}": threading.Event() for scene in SCENES for client in CLIENTS}
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    shutil.copy(Path(__file__).parents[3] / "support" / "http_clients.py", project.root)
    project.write("experiments/x.py", AGENT)

    def run(scenes, unlike):
        names = [f"{scene}/{client}" for scene in scenes for client in CLIENTS]
        project.write("evals/e.py", EVALS.format(names=names, unlike=unlike))
        replies, server.sent = project.root / "replies", defaultdict(list)
        shutil.rmtree(replies, ignore_errors=True)
        replies.mkdir()
        ran = project.run("--max-concurrency=32", env={"ORIGIN": f"http://127.0.0.1:{server.server_port}"})
        assert len(ran.attempts) == len(names), ran.result
        played = {}
        for name in names:
            attempt, reply = ran.attempt(f"e/play/{name.replace('/', '-')}"), replies / name.replace("/", "-")
            played[name] = SimpleNamespace(
                attempt=attempt,
                usage=attempt["usage"] or {},
                reply=json.loads(reply.read_text()) if reply.exists() else attempt["error"],
                sent=server.sent[name],
            )
        return played

    yield SimpleNamespace(run=run, project=project)
    for event in server.heard.values():
        event.set()
    server.shutdown()
    server.server_close()
    project.close()


@pytest.fixture(scope="module")
def played(stage):
    return stage.run(SCENES, "")


@pytest.fixture(scope="module")
def played_again(stage, played):
    """After an edit to the agent that changes no request."""
    # The scenes that hang up on an answer have ruled out all of the first run's.
    stage.run(WHOLE, "something")
    stage.project.write("experiments/x.py", AGENT.replace("0.05", "0.06"))
    return stage.run(WHOLE, "something else")


@pytest.fixture(params=CLIENTS)
def scene(request, played):
    return lambda name, run=played: run[f"{name}/{request.param}"]


@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_an_answer_is_passed_on_and_metered_once(scene, name):
    seen = scene(name)
    assert seen.reply == {"status": 200, "body": json.dumps(ANSWER)}
    assert (seen.usage["requests"], seen.usage["input"], seen.usage["output"]) == (1, 1000, 7)
    assert (seen.attempt["cost"], seen.attempt["cost_is_partial"]) == (pytest.approx(0.00257), False)
    (sent,) = seen.sent
    assert sent.headers["authorization"].startswith("Bearer in-the-header")
    assert sent.path.endswith("?token=in-the-query")


@pytest.mark.parametrize("name", ["stream", "gzip-stream"])
def test_a_stream_is_passed_on_as_it_comes_without_the_usage_that_was_asked_for_it(scene, name):
    seen = scene(name)
    assert seen.reply == {"status": 200, "body": "".join(EVENTS) + DONE}
    assert (seen.usage["requests"], seen.usage["input"], seen.attempt["cost_is_partial"]) == (1, 1000, False)


@pytest.mark.parametrize(("name", "sends"), [("strict", 2), ("signed", 1)])
def test_a_stream_that_cannot_ask_for_usage_goes_as_it_was_written_at_an_unknown_cost(scene, name, sends):
    seen = scene(name)
    assert seen.reply == {"status": 200, "body": "".join(EVENTS) + DONE}
    assert len(seen.sent) == sends
    assert "stream_options" not in seen.sent[-1].body
    assert (seen.usage["requests"], seen.attempt["cost"]) == (1, None)


def test_a_rate_limit_is_waited_out_for_longer_than_the_clients_timeout_and_with_no_retry_of_its(scene):
    seen = scene("limited")
    assert seen.reply == {"status": 200, "body": json.dumps(ANSWER)}
    assert (len(seen.sent), seen.usage["requests"]) == (2, 1)


def test_the_clients_timeout_still_holds_for_a_send(scene):
    assert "Timeout" in scene("late").reply["raised"]


def test_a_refusal_is_an_error_that_no_client_retries(scene):
    seen = scene("hopeless")
    assert seen.reply["status"] == 400
    assert "Rate limit reached." in json.loads(seen.reply["body"])["error"]["message"]


def test_any_other_error_reaches_the_client_whole(scene):
    seen = scene("invalid")
    assert seen.reply == {"status": 400, "body": '{"error": {"message": "No such option."}}'}
    assert len(seen.sent) == 1


def test_a_request_that_only_has_a_models_path_is_left_alone(scene):
    seen = scene("other")
    assert seen.reply == {"status": 200, "body": json.dumps(ANSWER)}
    assert (seen.usage.get("requests"), seen.attempt["cost"]) == (None, None)


@pytest.mark.parametrize("name", ["abandoned", "cancelled", "broken"])
def test_a_stream_that_does_not_end_leaves_the_cost_partial(scene, name):
    seen = scene(name)
    assert (seen.usage["requests"], seen.usage["input"], seen.attempt["cost_is_partial"]) == (2, 1000, True)
    if name == "broken":
        assert seen.reply["raised"] in ("RemoteProtocolError", "ClientPayloadError", "ChunkedEncodingError")


@pytest.mark.parametrize("client", ["httpx-proxy", "requests-proxy"])
def test_the_clients_proxy_is_used_for_each_send(played, client):
    assert [sent.path[:7] for sent in played[f"limited/{client}"].sent] == ["http://"] * 2


def test_no_key_is_stored(stage, played):
    files = [file for file in (stage.project.root / ".proveout").rglob("*") if file.is_file()]
    shown = stage.project.cli("export", "--format", "atif", "--out", "trajectories")
    assert shown.code == 0, shown
    files += (stage.project.root / "trajectories").rglob("*.json")
    assert len(files) > len(CLIENTS)
    assert [file for file in files if b"in-the-" in file.read_bytes().replace(AGENT.encode(), b"")] == []


@pytest.mark.parametrize("name", WHOLE)
def test_a_recalled_answer_is_the_librarys_own_response(scene, played_again, name):
    again = scene(name, played_again)
    assert (again.attempt["reused"], again.sent) == (False, [])
    assert again.reply == scene(name).reply
