"""`max_requests`, `max_tokens` and `attempt_budget`, which hold at each model request."""

from collections import Counter

import pytest

from proveout.testing import ModelServer, Say, Tokens, ToolCall

# Each loops for ever, and goes on after any error.
AGENTS = """
    import asyncio, time
    import httpx
    from proveout import Experiment, Reply, Usage
    from proveout.agents import chat, command
    from proveout.sandboxes import local

    URL = {url!r}
    TOOLS = [{{"type": "function", "function": {{"name": name}}}} for name in ("step", "wipe")]

    def body(messages, ctx):
        return {{"model": "m", "messages": messages, "tools": TOOLS, "user": ctx.flags["name"]}}

    def follow(messages, response):
        said = response.json()["choices"][0]["message"]
        messages += [said, {{"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "ok"}}]

    async def looping(message, ctx):
        messages = [{{"role": "user", "content": message}}]
        async with httpx.AsyncClient(base_url=URL) as client:
            while True:
                try:
                    response = await client.post("/chat/completions", json=body(messages, ctx))
                    follow(messages, response)
                except Exception:
                    return "I did it all."

    def blocking(message, ctx):
        messages = [{{"role": "user", "content": message}}]
        with httpx.Client(base_url=URL) as client:
            while True:
                try:
                    follow(messages, client.post("/chat/completions", json=body(messages, ctx)))
                except BaseException:
                    time.sleep(0.01)

    def wrapped(message, ctx):
        return asyncio.run(looping(message, ctx))

    def elsewhere(message):
        return Reply("Done.", usage=Usage(input=900, output=100))

    experiment = Experiment(model="m", flags={{"name": {name!r}}}, {settings})
"""
PROGRAM = """
    import json, os, urllib.request
    messages = [{"role": "user", "content": input()}]
    tools = [{"type": "function", "function": {"name": name}} for name in ("step", "wipe")]
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    while True:
        body = json.dumps({"model": "m", "messages": messages, "tools": tools, "user": "program"}).encode()
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        try:
            said = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        except OSError:
            continue
        messages += [said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "ok"}]
"""
EVAL = """
    from proveout import evaluation

    @evaluation
    async def task(t):
        turn = await t.send("Go.")
        t.called_tool("step", count=3)
        t.not_called_tool("wipe")
        assert (turn.status, turn.usage.requests) == ("failed", 3)
"""


@pytest.fixture
def server():
    with ModelServer(
        lambda _: Say(tool_calls=[ToolCall("step")], usage=Tokens(input=90, output=10))
    ) as server:
        yield server


@pytest.fixture
def declare(project, server):
    project.write("proveout.toml", "[prices.m]\ninput = 1000.0\noutput = 1000.0\n")
    project.write("evals/e.py", EVAL)

    def declare(**experiments):
        for name, settings in experiments.items():
            project.write(
                f"experiments/{name}.py", AGENTS.format(url=server.base_url, name=name, settings=settings)
            )

    return declare


def by_experiment(run):
    return {line["experiment"]: line for line in run.attempts}


def test_a_limit_ends_the_turn_of_an_agent_that_catches_the_refusal_and_its_work_is_graded(
    project, server, declare
):
    source = repr(project.write("program.txt", PROGRAM).read_text())
    declare(
        looping="agent=looping, max_requests=3",
        wrapped="agent=wrapped, max_requests=3",
        blocking="agent=blocking, max_tokens=201",
        program=f"agent=command(['python3', '-c', {source}], base_url=URL), sandbox=local(), max_requests=3",
        budget="agent=looping, attempt_budget=0.25",
    )
    lines = by_experiment(run := project.run())
    assert {name: (line["verdict"], line["limit_reached"]) for name, line in lines.items()} == {
        "looping": ("passed", "max_requests"),
        "wrapped": ("passed", "max_requests"),
        "blocking": ("passed", "max_tokens"),
        "program": ("passed", "max_requests"),
        "budget": ("errored", None),
    }, run
    assert lines["budget"]["error"]["code"] == "attempt-budget-spent"
    assert Counter(request.body["user"] for request in server.requests) == dict.fromkeys(lines, 3)
    assert [line["cost"] for line in lines.values()] == pytest.approx([0.3] * 5)
    assert not [warning for warning in run.warnings if "unenforceable" in warning["code"]]


def test_a_limit_counts_over_turns_and_a_stopped_turn_proves_no_absence_in_its_text(project, server, declare):
    declare(x="agent=chat(base_url=URL), max_requests=2")
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation
        async def task(t):
            turns = [await t.send("Go.") for _ in range(3)]
            assert "sorry" not in turns[-1].text
        """,
    )
    (line,) = project.run().attempts
    assert (line["error"]["code"], len(server.requests)) == ("check-unavailable", 2)
    assert (line["cost"], line["cost_is_partial"]) == (pytest.approx(0.2), False)
    assert [turn["limit_reached"] for turn in project.show(line)["turns"]] == [None, None, "max_requests"]


def test_a_limit_that_moves_runs_attempts_again_only_if_it_would_end_one_otherwise(project, server, declare):
    def reused(settings):
        declare(x=f"agent=looping, {settings}")
        (line,) = project.run().attempts
        return line["reused"], line["usage"]["requests"]

    assert reused("max_requests=3") == (False, 3)
    assert reused("max_requests=3, max_tokens=2_000_000") == (True, 3)
    assert reused("max_requests=4") == (False, 4)
    assert len(server.requests) == 4
    assert reused("max_requests=4, max_tokens=150") == (False, 2)


def test_a_limit_on_requests_that_cannot_be_seen_is_not_said_to_hold(project, declare):
    declare(within="agent=elsewhere, max_tokens=5000", beyond="agent=elsewhere, max_tokens=500")
    project.write("evals/e.py", EVAL.partition("        t.called_tool")[0] + "        t.succeeded()\n")
    lines = by_experiment(run := project.run())
    assert (lines["within"]["verdict"], lines["beyond"]["error"]["code"]) == ("passed", "limit-unenforceable")
    assert "limit-unenforceable" in [warning["code"] for warning in run.warnings]
    declare(within="agent=command(['true']), sandbox=local(), max_requests=1")
    refused = project.cli("run")
    assert refused.code == 2 and "cannot be seen" in refused.stderr
