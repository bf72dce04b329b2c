"""Results that rest on a server are made again, unless the agent has a version or a run is being finished."""

import http.server
import signal
import socket
import tempfile
import threading

import pytest

from proveout._worker.running.servers import server_of
from proveout.testing import ModelServer
from tests.support.project import wait_until

EVALS = """
    from proveout import evaluation
    from proveout.expect import includes

    @evaluation(cases=[{"id": "a"}, {"id": "b"}], key="id")
    async def asks(t, case):
        t.check((await t.send(case["id"])).text, includes("open"))
"""
EXPERIMENT = """
    import socket, httpx
    from proveout import Experiment, agent, agents

    MODEL, BACKEND = "{model}", "{backend}"
    client = httpx.AsyncClient(trust_env=False)
    {top}

    @agent(version={version!r})
    async def mine(message):
        body = {{"model": "m", "messages": [{{"role": "user", "content": message}}]}}
        await client.post(MODEL + "/chat/completions", json=body)
        await client.post(BACKEND + "/v1/traces", json={{"resourceSpans": []}})
        return {reply}

    experiment = Experiment(agent={agent}, max_concurrency=1)
"""
FROM_THE_BACKEND = "(await client.get(BACKEND + '/shop?key=1')).text if message == 'b' else 'open'"


class Backend(http.server.ThreadingHTTPServer):
    text, calls = "open", 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.serves_a_second_call = threading.Event()
        self.serves_a_second_call.set()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.calls += 1
        if self.server.calls == 2:
            self.server.serves_a_second_call.wait(60)
        body = f'{{"text": "{self.server.text}"}}'.encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def backend():
    with Backend() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def model():
    with ModelServer(lambda request: "ok") as server:
        yield server


@pytest.fixture
def write(project, model, backend):
    def write(reply="'open'", version=None, agent="mine", top=""):
        settings = {"reply": reply, "version": version, "agent": agent, "top": top}
        project.write("evals/e.py", EVALS)
        project.write(
            "experiments/x.py", EXPERIMENT.format(model=model.base_url, backend=backend.origin, **settings)
        )

    return write


def reasons(project):
    return [line["reason"] for line in project.run("--dry-run").lines if line["type"] == "plan"]


def test_all_attempts_run_again_if_one_called_a_server_and_pay_the_model_nothing(
    project, write, model, backend
):
    write(FROM_THE_BACKEND)
    assert [one["servers"] for one in project.run().attempts] == [[], [backend.origin]]
    assert reasons(project) == [f"the agent calls {backend.origin} and has no version"] * 2
    backend.text = "closed"
    assert project.run().verdicts == {"e/asks/a": "passed", "e/asks/b": "failed"}
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    "options", [{}, {"reply": FROM_THE_BACKEND, "version": "1"}], ids=["none", "version"]
)
def test_a_model_a_collector_or_a_version_leaves_results_reusable(project, write, options):
    write(**options)
    project.run()
    assert reasons(project) == ["unchanged"] * 2


def test_a_connection_that_was_made_on_import_counts(project, write, backend):
    write(top=f"database = socket.create_connection(('127.0.0.1', {backend.server_port}))")
    assert project.run().attempts[0]["servers"] == [f"127.0.0.1:{backend.server_port}"]


def test_a_unix_socket_counts(project, write):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(path := f"{folder}/db")
        server.listen()
        write(f"socket.socket(socket.AF_UNIX).connect({path!r}) or 'open'")
        assert project.run().attempts[0]["servers"] == [f"unix:{path}"]


def test_an_interrupted_run_of_an_http_agent_is_finished_and_then_made_again(project, write, backend):
    write(agent="agents.http(BACKEND + '/chat')")
    backend.serves_a_second_call.clear()
    running = project.start("run", "--json")
    assert '"attempt"' in running.stdout.readline()
    wait_until(lambda: backend.calls == 2)
    running.send_signal(signal.SIGINT)
    project.finish(running)
    backend.serves_a_second_call.set()
    assert [one["reused"] for one in project.run().attempts] == [True, False]
    assert reasons(project) == [f"the agent calls {backend.origin} and has no version"] * 2


@pytest.mark.parametrize(
    ("method", "path", "headers", "counts"),
    [
        ("POST", "/v1/traces/ingest", {}, False),
        ("POST", "/v1/logs", {"content-type": "application/x-protobuf"}, False),
        ("POST", "/runs/batch", {"user-agent": "langsmith-py/0.4"}, False),
        ("POST", "/v1/messages/count_tokens", {}, False),
        ("GET", "/v1/models", {}, False),
        ("GET", "/v1/traces", {}, True),
        ("POST", "/v1/logs", {"content-type": "application/json"}, True),
        ("POST", "/runs/batch", {}, True),
        ("POST", "/v1/messages", {}, True),
        ("POST", "/v1/vector_stores/vs_1/search", {}, True),
    ],
)
def test_a_server_is_known_by_what_is_sent_to_it(method, path, headers, counts):
    server = server_of(method, f"https://otel.example{path}", headers, is_read=True)
    assert server == ("https://otel.example" if counts else "")
