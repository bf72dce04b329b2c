"""How many attempts a whole run has at once, and what it does at a rate limit, with real clients."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from proveout.testing import HttpError, Limits, ModelServer, Say
from tests.support.scripted import write_cases

AGENTS = """
import httpx
from openai import AsyncOpenAI, OpenAI

from proveout import Experiment
from proveout.agents import chat

client, plain_client, web = AsyncOpenAI(), OpenAI(), httpx.AsyncClient()


def asking(message):
    return dict(model="m", messages=[dict(role="user", content=message)])


async def function(message):
    answer = await client.chat.completions.create(**asking(message))
    return answer.choices[0].message.content


def plain(message):
    answer = plain_client.chat.completions.create(**asking(message))
    return answer.choices[0].message.content


async def with_backend(message):
    text = await function(message)
    await web.get({backend!r})
    return text


experiment = Experiment(model="m", {arguments})
"""


def run(project, server, arguments, *flags, count=50, backend=""):
    write_cases(project, count)
    project.write("experiments/one.py", AGENTS.format(arguments=arguments, backend=backend))
    return project.run(*flags, env={"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": "unused"})


@pytest.fixture
def model():
    with ModelServer(lambda request: Say("yes", delay=0.3)) as server:
        yield server


class Crowd:
    """A script that answers its first requests, and then none until more than ten wait."""

    def __init__(self, first=10):
        self.first, self.has_gathered = first, False
        self._lock, self._count, self._enough = threading.Lock(), 0, threading.Event()

    def __call__(self, request):
        with self._lock:
            self._count += 1
            count = self._count
        if count > self.first + 11:
            self._enough.set()
        if count == self.first + 1:
            self.has_gathered = self._enough.wait(30)
        elif count > self.first:
            self._enough.wait(30)
        return Say("yes", delay=0.3)


@pytest.fixture
def backend():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("agent", ["chat()", "plain"])
def test_an_agent_that_calls_only_a_model_widens_and_the_next_run_starts_wide(project, agent):
    crowds = [Crowd(first=0), Crowd()]
    with ModelServer(lambda request: crowds[-1](request)) as server:
        for flags in ((), ("--force",)):
            finished = run(project, server, f"agent={agent}", *flags)
            assert (finished.code, crowds.pop().has_gathered) == (0, True), finished


@pytest.mark.parametrize(
    ("arguments", "flags"), [("max_concurrency=12", ()), ("", ("--max-concurrency", "12"))]
)
def test_a_number_is_a_hard_cap(project, model, arguments, flags):
    assert run(project, model, f"agent=chat(), {arguments}", *flags).code == 0
    assert model.most_at_once <= 12


def test_an_agent_that_calls_its_own_server_stays_at_ten(project, model, backend):
    assert run(project, model, "agent=with_backend", backend=backend).code == 0
    assert model.most_at_once <= 10


@pytest.mark.parametrize("where", ["experiment", "settings", "flag"])
def test_auto_widens_it_all_the_same(project, backend, where):
    settings = {"settings": 'max_concurrency = "auto"', "flag": "max_concurrency = 10"}
    project.write("proveout.toml", settings.get(where, ""))
    arguments = "agent=with_backend" + ', max_concurrency="auto"' * (where == "experiment")
    flags = ["--max-concurrency=auto"] * (where == "flag")
    with ModelServer(crowd := Crowd()) as server:
        finished = run(project, server, arguments, *flags, count=25, backend=backend)
    assert (finished.code, crowd.has_gathered) == (0, True), finished


@pytest.mark.parametrize("agent", ["chat()", "function"])
def test_a_rate_limit_errors_nothing_and_nothing_is_paid_for_twice(project, agent):
    with ModelServer(lambda request: "yes", limits=Limits(requests=4, per=0.5)) as server:
        finished = run(project, server, f"agent={agent}", count=20)
    answered = [request for request in server.requests if isinstance(request.answer, Say)]
    assert (finished.code, finished.result["counts"]["passed"], len(answered)) == (0, 20, 20)


def test_an_endpoint_that_only_refuses_ends_the_run_with_its_words(project):
    with ModelServer(lambda request: HttpError(429, "Slow down.", headers={"retry-after": "0"})) as server:
        finished = run(project, server, "agent=function", count=5)
    errors = [attempt["error"] for attempt in finished.attempts]
    assert [error["owner"] for error in errors] == ["infrastructure"] * 5
    assert all("keeps refusing" in error["message"] and "Slow down." in error["message"] for error in errors)
