"""Which failures are retried and which halt, for errors that real HTTP clients raise."""

import email.utils
import http.server
import json
import socket
import threading
import time
import urllib.parse
import urllib.request

import httpx
import pytest
import requests

from proveout import FailureClass
from proveout._worker.http_failures import classify_http_failure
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
            return classify_http_failure(error)
        pytest.fail("the request did not fail")

    return classify


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({}, None),
        ({"Retry-After": "7"}, 7),
        ({"retry-after-ms": "250", "Retry-After": "1"}, 0.25),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "inf"}, None),
        ({"Retry-After": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
    ],
)
def test_a_rate_limit_is_retried_when_it_says(classify, url, headers, wait):
    expected = FailureClass(retryable=True, reason="rate limit", retry_after=wait)
    assert classify(url({"status": 429} | headers)) == expected


def test_retry_after_may_be_a_date(classify, url):
    date = email.utils.formatdate(time.time() + 3600, usegmt=True)
    assert 3500 < classify(url({"status": 429, "Retry-After": date})).retry_after <= 3600


def test_a_refused_key_and_an_empty_quota_halt_the_experiment(classify, url):
    assert classify(url({"status": 401})) == FailureClass(scope="experiment", reason="key refused")
    body = json.dumps({"error": {"code": "insufficient_quota"}})
    assert classify(url({"status": 429, "body": body})) == FailureClass(
        scope="experiment", reason="empty quota"
    )


def test_a_server_error_is_not_known_to_be_safe(classify, url):
    assert classify(url({"status": 500})) is None


def test_a_stream_that_broke_is_not_retried(classify, url):
    assert classify(url({"status": 200, "Content-Length": 1000})) == FailureClass(reason="broken stream")


def test_a_refused_connection_is_retried(classify):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert classify(f"http://127.0.0.1:{closed.getsockname()[1]}/").retryable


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
            return classify_http_failure(error)

    assert handle("raise").retryable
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
        ("built-in", "rate limit"),
    ],
)
def test_the_first_answer_wins(suite, name, reason):
    suite.passes(name)
    (retry,) = suite.shown(name)["turns"][0]["retries"]
    assert reason in retry


def test_a_classifier_that_raises_is_warned_of(suite):
    (warning,) = suite.warnings("classifier-failed")
    assert suite.code_at(warning["source"]) == 'raise KeyError("oops")'


def test_a_turn_that_had_spent_something_is_not_retried(suite):
    assert suite.outcome("begun") == "agent-raised"


def test_a_fatal_error_keeps_the_users_message(suite):
    error = suite["fatal"]["error"]
    assert (error["code"], error["message"]) == ("eval-fatal", "The fixture is gone.")
