"""http(...), against a server on loopback whose answer depends on the message."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from proveout_runner.agents.http import read_reply
from tests.runner.agents.protocols.outcomes import Outcomes
from tests.support.gateways import KEY

JSON, TEXT = {"content-type": "application/json"}, {"content-type": "text/plain"}
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
WEATHER = {
    "messages": [
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "snow"},
        {"role": "assistant", "content": "It snows."},
    ],
    "data": {"degrees": -3},
    "usage": {
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 900},
        "completion_tokens": 200,
    },
}
QUESTION = {"events": [{"type": "input.requested", "call_id": "q1", "text": "Sure?"}], "cost": 0.5}
# By message: the answer to each request, of which the last repeats.
ANSWERS = {
    "weather": [(429, {"retry-after": "0"}, ""), (200, JSON, json.dumps(WEATHER))],
    "book": [(200, JSON, json.dumps(QUESTION))],
    "crash": [(500, TEXT, f"Bad header {KEY}")],
    "busy": [(503, {"retry-after": "0"}, "Busy")],
    "cut": [(200, TEXT | {"content-length": "100"}, "Half")],
    "huge": [(200, TEXT, "x" * (16 * 2**20 + 1))],
    "page": [(200, {"content-type": "text/html"}, "<!DOCTYPE html><title>Sign in</title>")],
    "later": [(202, TEXT, "Queued")],
    "other": [(200, JSON, '{"answer": "4"}')],
}
FAILURES = [
    ("crash", "agent-error", "Bad header [masked]", 1),
    ("busy", "agent-error", "after 4 tries", 4),
    ("cut", "agent-stream-broken", "broke off", 1),
    ("huge", "agent-reply-too-large", "16 MiB", 1),
    ("page", "agent-reply-invalid", "web page", 1),
    ("later", "agent-reply-invalid", "202", 1),
    ("other", "agent-reply-invalid", "answer", 1),
]
EVALS = f"""
from proveout import evaluation
from proveout.expect import equals

@evaluation
async def talks(t):
    turn = await t.send("weather")
    t.check([turn.text, turn.data], equals(["It snows.", {{"degrees": -3}}]))
    turn.called_tool("weather", input={{"city": "Oslo"}})
    (await t.send("book")).parked()
    t.check((await t.respond("yes")).text, equals("yes"))
    await t.new_session().send("afresh")

@evaluation(cases=[{{"message": row[0]}} for row in {FAILURES}], key="message")
async def fails(t, case):
    await t.send(case["message"])

@evaluation
async def plain(t):
    t.check((await t.send("你好")).text, equals("你好"))
"""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        message = body["message"]
        earlier = len(self.server.sent(message))
        self.server.requests.append((self.path, self.headers, body))
        if self.path == "/old":
            answers = [(308, {"location": "/own-header"}, "")]
        elif self.path == "/away":
            answers = [(307, {"location": f"http://localhost:{self.server.server_port}/stolen"}, "")]
        elif KEY not in (self.headers["x-door"], str(self.headers["authorization"]).removeprefix("Bearer ")):
            answers = [(401, TEXT, "Who are you?")]
        else:
            answers = ANSWERS.get(message, [(200, TEXT, message)])
        status, headers, text = answers[min(earlier, len(answers) - 1)]
        self.send_response(status)
        for name, value in ({"content-length": str(len(text.encode()))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests = []

    def sent(self, message):
        return [body for _, _, body in self.requests if body["message"] == message]


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def outcomes(shared_project, server):
    project, url = shared_project, f"http://127.0.0.1:{server.server_port}"
    project.write("evals/e.py", EVALS)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name, arguments in {
            "main": f"'{url}/', api_key_env='DOOR', headers={{'x-team': 'evals'}}",
            "moved": f"'{url}/old', api_key_env='DOOR', api_key_header='x-door'",
            "away": f"'{url}/away', api_key_env='DOOR'",
            "keyless": f"'{url}/keyless?token=0123456789'",
            "unset": f"'{url}/unset', api_key_env='NOT_SET'",
            "down": f"'http://127.0.0.1:{closed.getsockname()[1]}'",
        }.items():
            evals = ["e/talks", "e/fails"] if name == "main" else ["e/plain"]
            project.write(
                f"experiments/{name}.py",
                f"""
                from proveout import Experiment
                from proveout.agents import http

                agent = http({arguments})
                experiment = Experiment(agent=agent, model="small", flags={{"a": 1}}, evals={evals})
                """,
            )
        return Outcomes(project, project.run())


def test_replies_give_text_data_tools_requests_for_input_and_cost(outcomes):
    line = outcomes.assert_passed("main", "talks")
    assert line["cost"] == pytest.approx(0.50119) and line["cost_is_partial"]
    assert (line["usage"]["input"], line["usage"]["cache_read"]) == (100, 900)


def test_a_request_says_whose_turn_it_is(outcomes, server):
    (limited, first), (answer,), (fresh,) = map(server.sent, ("weather", "yes", "afresh"))
    assert limited == first and first["session"] == answer["session"] != fresh["session"]
    assert answer == {
        "message": "yes",
        "session": first["session"],
        "responds_to": "q1",
        "model": "small",
        "flags": {"a": 1},
        "eval": "e/talks",
        "attempt": 0,
        "turn": 2,
    }
    (headers,) = (headers for _, headers, body in server.requests if body is answer)
    assert headers["x-team"] == "evals" and headers["traceparent"].startswith("00-")


@pytest.mark.parametrize(("message", "code", "words", "tries"), FAILURES)
def test_a_failure_is_retried_only_if_the_agent_turned_the_message_away(
    outcomes, server, message, code, words, tries
):
    found, said = outcomes.error("main", message)
    assert found == code and words in said
    assert len(server.sent(message)) == tries


def test_a_redirect_is_followed_only_within_the_origin(outcomes, server):
    outcomes.assert_passed("moved")
    assert outcomes.error("away")[0] == "agent-redirected"
    assert "/stolen" not in [path for path, _, _ in server.requests]


def test_a_key_that_is_missing_or_refused_halts_and_no_secret_is_shown(outcomes, server):
    assert outcomes.error("keyless")[0] == "agent-key-rejected"
    assert outcomes.error("unset")[0] == "agent-key-missing"
    assert "api_key_env" in outcomes.halts() and "NOT_SET" in outcomes.halts()
    assert "/unset" not in [path for path, _, _ in server.requests]
    assert "0123456789" not in outcomes.run.stdout


def test_a_server_that_is_down_is_tried_again(outcomes):
    code, message = outcomes.error("down")
    assert code == "agent-unreachable" and "after 4 tries" in message


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("", "café".encode()),
        ("text/plain; charset=utf-8", "café".encode("utf-8-sig")),
        ("text/html; charset=ISO-8859-1", "café".encode("latin-1")),
        ("text/plain; charset=unheard-of", "café".encode()),
        ("application/json", '"café"'.encode("utf-8-sig")),
        ("application/vnd.agent+json", b'{"text": "caf\\u00e9", "usage": null, "request_id": 7}'),
    ],
)
def test_a_reply_reads_the_same_however_it_is_encoded(kind, body):
    reply = read_reply(kind, body)
    assert reply.text == "café" and not reply.reports_events


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{", "not valid JSON"),
        pytest.param("[" * 100_000, "nested", id="deep"),
        ('{"text": 4}', "text must be"),
        ('{"text": "", "cost": -1}', "cost must be"),
        ('{"text": "", "usage": {"inptu": 1}}', "inptu"),
        ('{"text": "", "usage": {"input": 1.5}}', "whole number"),
        ('{"status": "done"}', "done"),
        ('{"events": [{"type": "action.called"}]}', "needs a name"),
        ('{"events": [], "messages": []}', "both"),
        ('{"messages": [4]}', "Message 0"),
    ],
)
def test_a_reply_that_breaks_the_contract_says_how(body, words):
    with pytest.raises(ValueError, match=words):
        read_reply("application/json", body.encode())
