"""A model request belongs to the attempt whose context made it, and one that may be unseen casts doubt."""

from collections import Counter

import pytest

from proveout.testing import HttpError, ModelServer, Say, Tokens
from tests.support.project import Project

pytestmark = pytest.mark.slow

SHARED = """
import asyncio, concurrent.futures, json, os, queue, socket, subprocess, sys, threading, urllib.request
import grpc, httpx
from proveout import Experiment

ORIGIN = os.environ["ORIGIN"]
URL = f"{ORIGIN}/v1/chat/completions"
PORT = int(ORIGIN.rpartition(":")[2])
client, async_client = httpx.Client(), httpx.AsyncClient()

def body(message):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": message}]}

def ask(message, client=client):
    return client.post(URL, json=body(message)).json()["choices"][0]["message"]["content"]

async def ask_async(message, client=async_client):
    return (await client.post(URL, json=body(message))).json()["choices"][0]["message"]["content"]

def serve(jobs):
    while True:
        message, future = jobs.get()
        future.set_result(ask(message))

def through(jobs, message):
    jobs.put((message, future := concurrent.futures.Future()))
    return future.result()
"""

# Each is asked "1" to "4" at once. The model counts that many tokens.
SEEN = {
    "thread": """
def agent(message):
    thread = threading.Thread(target=ask, args=(message,))
    thread.start()
    thread.join()
    return ask(message)
""",
    "pool": """
pool = concurrent.futures.ThreadPoolExecutor(2)
def agent(message):
    return "".join(pool.map(ask, [message, message]))
""",
    "tasks": """
async def agent(message):
    return "".join(await asyncio.gather(ask_async(message), asyncio.to_thread(ask, message)))
""",
    "own_loop": """
def agent(message):
    return ask(message) + asyncio.run(ask_async(message, httpx.AsyncClient()))
""",
    "shared_loop": """
loop, on_it = asyncio.new_event_loop(), httpx.AsyncClient()
threading.Thread(target=loop.run_forever, daemon=True).start()
def agent(message):
    return ask(message) + asyncio.run_coroutine_threadsafe(ask_async(message, on_it), loop).result()
""",
    "blocking_the_loop": """
async def agent(message):
    under_way = asyncio.create_task(ask_async(message))
    await asyncio.sleep(0.01)
    limited = client.post(URL, json=body(message) | {"user": "limited"})
    assert limited.status_code == 200
    return await under_way
""",
    "mock": """
def answer(request):
    tokens = int(json.loads(request.content)["messages"][0]["content"])
    usage = {"prompt_tokens": tokens, "completion_tokens": 0}
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    return httpx.Response(200, json={"choices": [choice], "usage": usage})
mocked = httpx.Client(transport=httpx.MockTransport(answer))
mocked_async = httpx.AsyncClient(transport=httpx.MockTransport(answer))
async def agent(message):
    return ask(message, mocked) + await ask_async(message, mocked_async)
""",
    "application": """
async def app(scope, receive, send):
    message = json.loads((await receive())["body"])["messages"][0]["content"]
    await ask_async(message)
    answer = await async_client.post(URL, json=body(message))
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer.content})
in_process = httpx.AsyncClient(transport=httpx.ASGITransport(app))
async def agent(message):
    return await ask_async(message, in_process)
""",
    "urllib3": """
import requests, urllib3
def agent(message):
    whole = requests.post(URL, json=body(message)).json()
    return str(whole["choices"] + urllib3.request("POST", URL, json=body(message)).json()["choices"])
""",
    "own_retries": """
import requests, urllib3
session, once = requests.Session(), urllib3.Retry(1, allowed_methods=None, status_forcelist=[429, 500])
session.mount("http://", requests.adapters.HTTPAdapter(max_retries=once))
def agent(message):
    assert session.post(URL, json=body(message) | {"user": "limited, then down"}).json()["choices"]
    return ask(message)
""",
    "harmless": """
import platform
def agent(message):
    platform.processor()
    client.post(f"{ORIGIN}/v1/messages/count_tokens", json=body(message))
    client.get(f"{ORIGIN}/v1/models")
    return ask(message) + ask(message)
""",
}

UNSEEN = {
    "subprocess": "subprocess.run(['true'])",
    "shell": "os.system('true')",
    "urllib": "urllib.request.urlopen(URL, json.dumps(body('1')).encode()).read()",
    "socket": "socket.create_connection(('127.0.0.1', PORT)).close()",
    "websocket": "client.get(ORIGIN, headers={'Upgrade': 'websocket', 'Sec-WebSocket-Key': 'a2V5'})",
    "grpc": "grpc.insecure_channel(f'127.0.0.1:{PORT}').unary_unary('/a.B/C').future(b'').cancel()",
    "other_api": "client.post(f'{ORIGIN}/v1/images/generations', json={'model': 'm', 'prompt': 'A cat'})",
    "streamed_body": "client.post(URL, content=iter([data := json.dumps(body('1')).encode()]), "
    "headers={'content-length': str(len(data))})",
}

STRAY = """
jobs = queue.Queue()
threading.Thread(target=serve, args=(jobs,), daemon=True).start()
def agent(message):
    return through(jobs, "1000") + ask(message)
"""

LASTING = """
import functools
connect = functools.cache(lambda: socket.create_connection(("127.0.0.1", PORT)))
def agent(message):
    connect()
    return ask(message)
"""

# The first attempt starts a thread, which asks for all four while that attempt is still running.
SHARED_SENDER = """
jobs, first, all_four = queue.Queue(), threading.Lock(), threading.Barrier(4)
def agent(message):
    if first.acquire(blocking=False):
        threading.Thread(target=serve, args=(jobs,), daemon=True).start()
    reply = through(jobs, message)
    all_four.wait(60)
    return reply
"""

EVALS = """
from proveout import evaluation

@evaluation(cases=[{"id": str(number)} for number in (1, 2, 3, 4)], key="id")
async def ask(t, case):
    assert (await t.send(case["id"])).text
"""


def run(project, agents):
    failures = {"limited": [429], "limited, then down": [429, 429, 500]}
    asked = Counter()

    def answer(request):
        key = request.body.get("user"), request.prompt
        asked[key] += 1
        if statuses := failures.get(key[0], [])[asked[key] - 1 :]:
            return HttpError(statuses[0], "Not now.", headers={"retry-after-ms": "50"})
        return Say("Hi", usage=Tokens(input=int(request.prompt)), delay=0.05)

    project.write("shared.py", SHARED)
    project.write("evals/e.py", EVALS)
    for name, source in agents.items():
        declaration = "experiment = Experiment(agent=agent, max_concurrency=4, timeout=120)"
        project.write(f"experiments/{name}.py", f"from shared import *\n{source}\n{declaration}\n")
    with ModelServer(answer) as server:
        ran = project.run("--max-concurrency=32", env={"ORIGIN": server.origin})
    assert [line["error"] for line in ran.attempts if line["verdict"] != "passed"] == [], ran.stderr
    found = {name: {} for name in agents}
    for line in ran.attempts:
        found[line["experiment"]][int(line["eval"][-1])] = line
    return found, ran


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    """They share a worker, so what one leaves unseen must cast no doubt on the others."""
    project = Project(tmp_path_factory.mktemp("project"))
    unseen = {
        name: f"def agent(message):\n    {line}\n    return ask(message)" for name, line in UNSEEN.items()
    }
    yield run(project, SEEN | unseen | {"lasting": LASTING})
    project.close()


def figures(attempts):
    return {
        number: ((line["usage"] or {}).get("input"), line["cost_is_partial"])
        for number, line in attempts.items()
    }


def test_a_send_that_urllib3_repeats_itself_is_seen_too_and_rate_limits_cost_it_no_try(together):
    found = figures(together[0]["own_retries"])
    assert {number: tokens for number, (tokens, _) in found.items()} == {n: 2 * n for n in (1, 2, 3, 4)}


@pytest.mark.parametrize("name", [name for name in SEEN if name != "own_retries"])
def test_each_request_is_counted_once_for_the_attempt_that_made_it(together, name):
    assert figures(together[0][name]) == {number: (2 * number, False) for number in (1, 2, 3, 4)}


@pytest.mark.parametrize("name", [*UNSEEN, "lasting"])
def test_what_could_reach_a_model_unseen_leaves_the_cost_partial(together, name):
    assert figures(together[0][name]) == {number: (number, True) for number in (1, 2, 3, 4)}


def test_a_request_of_no_attempts_is_put_down_to_none_and_casts_doubt_on_those_that_run(project):
    found, _ = run(project, {"stray": STRAY})
    assert figures(found["stray"]) == {number: (number, True) for number in (1, 2, 3, 4)}


def test_a_thread_that_asks_for_all_attempts_gives_its_requests_to_none(project):
    found, _ = run(project, {"shared_sender": SHARED_SENDER})
    assert [(line["usage"]["input"], line["cost"]) for line in found["shared_sender"].values()] == [
        (None, None)
    ] * 4


def test_a_blocking_client_in_async_code_is_still_warned_of_at_the_users_line(project):
    source = (
        "async def agent(message):\n    return client.post(URL, json=body(message) | {'user': 'slow'}).text"
    )
    project.write("shared.py", SHARED)
    project.write("evals/e.py", EVALS)
    project.write("experiments/x.py", f"from shared import *\n{source}\nexperiment = Experiment(agent=agent)")
    with ModelServer(lambda request: Say("Hi", delay=0.4)) as server:
        ran = project.run(env={"ORIGIN": server.origin})
    (warning,) = (one for one in ran.warnings if one["code"] == "blocking-call")
    assert warning["message"].startswith("experiments/x.py:3 blocks")
