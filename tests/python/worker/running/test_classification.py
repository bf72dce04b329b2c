"""Which failures are retried and which halt, for errors that real HTTP clients raise."""

import http.server
import json
import socket
import threading
import urllib.parse
import urllib.request

import anthropic
import httpx
import openai
import pytest
import requests

from proveout import FailureClass
from proveout._worker.running.failures import classify_outage
from tests.support.suites import suite_of


class Endpoint(http.server.BaseHTTPRequestHandler):
    """Answers with the status, body and headers that the query names."""

    def do_GET(self):
        headers = dict(urllib.parse.parse_qsl(self.path.partition("?")[2]))
        status, body = int(headers.pop("status")), headers.pop("body", "{}").encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def url():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lambda query: f"http://127.0.0.1:{server.server_port}/?{urllib.parse.urlencode(query)}"
        server.shutdown()


CLIENTS = {
    "httpx": lambda url: httpx.get(url).raise_for_status(),
    "requests": lambda url: requests.get(url).raise_for_status(),
    "urllib": lambda url: urllib.request.urlopen(url).read(),
}


@pytest.fixture(params=CLIENTS)
def classify(request):
    def classify(url):
        try:
            CLIENTS[request.param](url)
        except Exception as error:
            return classify_outage(error)
        pytest.fail("the request did not fail")

    return classify


def outage(reason, scope="attempt"):
    """The infrastructure's, and not to be retried."""
    return FailureClass(reason=reason, scope=scope, owner="infrastructure")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"status": 429, "Retry-After": "7"}, outage("rate limit")),
        ({"status": 500}, outage("server error")),
        ({"status": 529}, outage("server error")),
        ({"status": 200, "Content-Length": 1000}, outage("broken stream")),
        ({"status": 401}, outage("key refused", "experiment")),
        (
            {"status": 429, "body": json.dumps({"error": {"code": "insufficient_quota"}})},
            outage("empty quota", "experiment"),
        ),
        ({"status": 400}, None),
        ({"status": 403}, None),
        ({"status": 404}, None),
    ],
)
def test_an_outage_is_told_from_a_bad_request(classify, url, answer, expected):
    assert classify(url(answer)) == expected


def raised_by(call):
    with pytest.raises(Exception) as raised:
        call()
    return raised.value


def ask_a_model(vendor, base_url, key="k", query=None, stream=False):
    options = {"base_url": base_url, "api_key": key, "default_query": query, "max_retries": 0}
    with openai.OpenAI(**options) if vendor == "openai" else anthropic.Anthropic(**options) as client:
        create = client.chat.completions.create if vendor == "openai" else client.messages.create
        list(create(model="m", max_tokens=1, messages=[], stream=stream))


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (403, {"message": "Your key has no permission."}, outage("no access to the model")),
        (404, {"message": "model 'llama3' not found"}, outage("no access to the model")),
        (400, {"message": "API key not valid."}, outage("key refused", "experiment")),
        (400, {"code": "billing_hard_limit_reached"}, outage("empty quota", "experiment")),
        (
            429,
            {"message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED"},
            outage("rate limit"),
        ),
        (429, {"message": "Request too large for m"}, outage("request over the rate limit")),
        (403, {"code": "misalignment_policy_violation"}, None),
        (400, {"code": "context_length_exceeded"}, None),
    ],
)
def test_a_model_clients_error_has_the_owner_that_it_has_in_chat(url, vendor, status, error, expected):
    query = {"status": status, "body": json.dumps({"error": error})}
    assert (
        classify_outage(raised_by(lambda: ask_a_model(vendor, url({}).rstrip("?"), query=query))) == expected
    )


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_a_missing_key_halts(url, vendor, monkeypatch, tmp_path):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    error = raised_by(lambda: ask_a_model(vendor, url({}).rstrip("?"), key=None))
    assert classify_outage(error) == outage("no key", "experiment")


def test_a_routers_error_inside_a_200_is_an_outage(url):
    error = {"code": 502, "message": "Provider disconnected"}
    query = {"status": 200, "body": f"data: {json.dumps({'error': error})}\n\n"}
    raised = raised_by(lambda: ask_a_model("openai", url({}).rstrip("?"), query=query, stream=True))
    assert classify_outage(raised) == classify_outage(ValueError(error)) == outage("server error")


def test_a_refused_connection_is_an_outage(classify):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert classify(f"http://127.0.0.1:{closed.getsockname()[1]}/") == outage("no connection")


def test_a_full_disk_is_an_outage_and_a_missing_file_is_not():
    with pytest.raises(OSError) as raised, open("/dev/full", "wb", buffering=0) as full:
        full.write(b"x")
    assert classify_outage(raised.value) == outage("full disk")
    assert classify_outage(FileNotFoundError(2, "No such file")) is None


def test_only_an_error_that_was_raised_for_another_takes_its_class():
    def handle(reaction):
        try:
            try:
                raise ConnectionRefusedError
            except OSError:
                if reaction == "raise":
                    raise RuntimeError("the model is down")  # noqa: B904
                int(reaction)
        except Exception as error:
            return classify_outage(error)

    assert handle("raise") == outage("no connection")
    assert handle("a bug in the handler") is None


EXPERIMENT = """
    from collections import Counter
    from proveout import *

    tries = Counter()

    class Limited(Exception):
        status_code = 429
        headers = {"retry-after-ms": "1"}

    def again(reason):
        return FailureClass(retryable=True, reason=reason, retry_after=0)

    def for_agent(error):
        return again("agent") if str(error) in ("both", "agent", "broken") else None

    def for_experiment(error):
        if str(error) == "broken":
            raise KeyError("oops")
        return again("experiment") if str(error) in ("both", "declared") else None

    @agent(classify_failure=for_agent)
    async def flaky(message, ctx):
        tries[message] += 1
        if tries[message] > 1:
            return message
        if message == "declared":
            raise ValueError(message) from RetryableError("cause", retry_after=0)
        if message == "fatal":
            raise RuntimeError("wrapped") from EvalFatalError("The fixture is gone.")
        if message == "begun":
            ctx.report(cost=0.5)
            raise RetryableError(message, retry_after=0)
        raise Limited(message)

    experiment = Experiment(agent=flaky, classify_failure=for_experiment)
"""

EVALS = """
    from proveout import evaluation

    NAMES = ["declared", "both", "agent", "broken", "built-in", "begun", "fatal"]

    @evaluation(cases=[{"name": name} for name in NAMES], key="name")
    async def says(t, case):
        assert (await t.send(case["name"])).text == case["name"]
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    files = {"evals/e.py": EVALS, "experiments/flaky.py": EXPERIMENT}
    with suite_of(tmp_path_factory.mktemp("classes"), files) as suite:
        yield suite


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("declared", "cause"),
        ("both", "experiment"),
        ("agent", "agent"),
        ("broken", "agent"),
    ],
)
def test_the_first_answer_wins(suite, name, reason):
    suite.passes(name)
    (retry,) = suite.shown(name)["turns"][0]["retries"]
    assert reason in retry


def test_the_built_in_classifier_repeats_no_turn(suite):
    assert (suite.outcome("built-in"), suite["built-in"]["error"]["owner"]) == (
        "agent-raised",
        "infrastructure",
    )
    assert suite.shown("built-in")["turns"][0]["retries"] == []


def test_a_classifier_that_raises_is_warned_of(suite):
    (warning,) = suite.warnings("classifier-failed")
    assert suite.code_at(warning["source"]) == 'raise KeyError("oops")'


def test_a_turn_that_had_spent_something_is_not_retried(suite):
    assert suite.outcome("begun") == "agent-raised"


def test_a_fatal_error_keeps_the_users_message(suite):
    error = suite["fatal"]["error"]
    assert (error["code"], error["message"]) == ("eval-fatal", "The fixture is gone.")
