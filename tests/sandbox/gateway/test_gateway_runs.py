"""Runs of a command agent behind the gateway, through the real command line."""

import pytest

from proveout.testing import HttpError, ModelServer, Say, Tokens, ToolCall
from tests.support.bubblewrap import need_bubblewrap
from tests.support.docker_images import debian_image
from tests.support.gateways import KEY, KEY_VARIABLE, NOT_THE_CHECKOUT

# Asks the model that its message names until an answer has no call, and retries a 401 or a 503 for ever.
AGENT = """
import json, os, sys, time, urllib.error, urllib.request

message = sys.stdin.read()
history = [{"role": "user", "content": message}]
models = message.split()
while True:
    body = json.dumps({"model": models[0], "messages": history}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    try:
        answer = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    except urllib.error.HTTPError as error:
        if error.code not in (401, 402, 503):
            raise
        time.sleep(0.05)
        continue
    history.append(answer)
    models = models[1:] or models
    if "tool_calls" not in answer:
        break
print(answer["content"], dict(os.environ))
"""
PRICES = """
[prices.small]
input = 1.0
cache_read = 0.1
output = 5.0

[prices.large]
input = 10.0
cache_read = 1.0
output = 50.0
"""
USAGE = Tokens(input=100, cache_read=900, output=200)
SMALL, LARGE = 0.00119, 0.0119
WORK = Say(tool_calls=[ToolCall("work")], usage=USAGE)
DONE = Say("Done.", usage=USAGE)


def set_up(project, server, *messages, sandbox="local()", arguments=""):
    project.env[KEY_VARIABLE] = KEY
    project.write("proveout.toml", PRICES)
    project.write(
        "experiments/main.py",
        f"""
        from proveout import Experiment
        from proveout.agents import command
        from proveout.sandboxes import docker, local

        argv = ["python3", "-c", {AGENT!r}]
        agent = command(argv, base_url="{server.base_url}", api_key_env="{KEY_VARIABLE}")
        experiment = Experiment(agent=agent, model="small", sandbox={sandbox}, {arguments})
        """,
    )
    write_eval(project, *messages)


def write_eval(project, *messages):
    project.write(
        "evals/task.py",
        f"""
        from proveout import evaluation
        from proveout.expect import includes

        @evaluation
        async def task(t):
            for message in {messages!r}:
                turn = await t.send(message)
                t.check(turn.text, includes("Done."))
                assert {KEY[::-1]!r} not in turn.text[::-1]
        """,
    )


@pytest.mark.parametrize("provider", ["local", pytest.param("docker", marks=pytest.mark.docker)])
def test_each_request_is_priced_by_its_model_and_put_down_to_its_turn(project, provider):
    sandbox = f"docker(image={debian_image()!r}, network=False)" if provider == "docker" else "local()"
    with ModelServer([WORK, DONE], api_key=KEY) as server:
        set_up(project, server, "small large", "small", sandbox=sandbox, arguments="runs=2, early_exit=False")
        run = project.run()
    assert [attempt["verdict"] for attempt in run.attempts] == ["passed"] * 2, run
    for attempt in run.attempts:
        assert attempt["cost"] == pytest.approx(3 * SMALL + LARGE) and not attempt["cost_is_partial"]
        assert (attempt["usage"]["input"], attempt["usage"]["cache_read"]) == (400, 3600)
    turns = project.show(run.attempts[0])["turns"]
    assert [turn["cost"] for turn in turns] == pytest.approx([SMALL + LARGE, 2 * SMALL])


def test_a_model_with_no_price_makes_the_cost_partial_or_unknown_and_the_budget_say_so(project):
    with ModelServer([WORK, DONE]) as server:
        set_up(project, server, "small mystery", arguments="attempt_budget=1.0")
        run = project.run()
        write_eval(project, "mystery")
        (unknown,) = project.run().attempts
    (partial,) = run.attempts
    assert partial["cost"] == pytest.approx(SMALL) and partial["cost_is_partial"]
    assert (unknown["verdict"], unknown["cost"], unknown["usage"]["output"]) == ("passed", None, 400)
    (warning,) = (line for line in run.warnings if line["code"] == "attempt-budget-unenforceable")
    assert "mystery" in warning["message"]


def test_the_attempt_budget_stops_an_agent_in_mid_turn_and_counts_earlier_turns(project):
    with ModelServer(lambda request: DONE if request.prompt == "large" else WORK) as server:
        set_up(project, server, "large", "small", arguments=f"attempt_budget={LARGE + 2.5 * SMALL}")
        (attempt,) = project.run().attempts
    assert (attempt["verdict"], attempt["error"]["code"]) == ("errored", "attempt-budget-spent")
    assert len(server.requests) == 4 and attempt["cost"] == pytest.approx(LARGE + 3 * SMALL)


@pytest.mark.parametrize(
    ("body", "spent"),
    [
        ("return Reply('Done.', cost=0.3)", 0.6),
        ("return Reply('Done.', usage=Usage(output=60_000))", 0.6),
        ("ctx.report(cost=0.7); await asyncio.Event().wait()", 0.7),
    ],
)
def test_the_attempt_budget_holds_a_function_agent_to_what_it_reports(project, body, spent):
    project.write("proveout.toml", PRICES)
    project.write(
        "experiments/main.py",
        f"""
        import asyncio
        from proveout import Experiment, Reply, Usage, agent

        @agent
        async def spender(message, ctx):
            {body}

        experiment = Experiment(agent=spender, model="small", attempt_budget=0.5)
        """,
    )
    write_eval(project, "one", "two", "three")
    (attempt,) = project.run().attempts
    assert attempt["error"]["code"] == "attempt-budget-spent" and attempt["cost"] == pytest.approx(spent)


def test_a_timeout_keeps_what_was_spent_and_says_that_there_may_be_more(project):
    with ModelServer([WORK, Say("Never", delay=3600)]) as server:
        set_up(project, server, "small", arguments="timeout=5")
        (attempt,) = project.run().attempts
    assert attempt["error"]["code"] == "timeout" and len(server.requests) == 2
    assert attempt["cost"] == pytest.approx(SMALL) and attempt["cost_is_partial"]


def test_a_rejected_key_halts_the_experiment_though_the_agent_would_go_on_retrying(project):
    with ModelServer([DONE], api_key="another key") as server:
        set_up(project, server, "small", arguments="runs=5, max_concurrency=1")
        run = project.run()
    (attempt,) = run.attempts
    assert attempt["error"]["code"] == "model-key-rejected" and KEY_VARIABLE in attempt["error"]["message"]
    assert len(server.requests) == 1 and run.result["unstarted"] == 4
    assert "dispatch-halted" in [warning["code"] for warning in run.warnings]


def test_a_model_that_is_not_found_halts_the_experiment_unless_one_has_answered(project):
    missing = HttpError(404, "The model does not exist", times=None)
    for script, attempts in (([missing], 1), ([WORK, missing], 2)):
        with ModelServer(script) as server:
            set_up(project, server, "small", arguments="runs=2, max_concurrency=1")
            run = project.run()
        assert [line["error"]["code"] for line in run.attempts] == ["model-error"] * attempts


def test_a_missing_key_halts_before_any_request(project):
    with ModelServer([DONE]) as server:
        set_up(project, server, "small", arguments="runs=5, max_concurrency=1")
        run = project.run(env={KEY_VARIABLE: ""})
    assert run.code != 0 and f"{KEY_VARIABLE} is not set" in run.stdout
    assert len(run.attempts) <= 1 and not server.requests


def test_a_timeout_while_the_model_is_down_is_not_the_agents(project):
    with ModelServer(lambda request: HttpError(503)) as server:
        set_up(project, server, "small", arguments="timeout=5")
        (attempt,) = project.run().attempts
    assert (attempt["error"]["code"], attempt["error"]["owner"]) == ("timeout", "infrastructure")


@pytest.mark.parametrize("answers", [[], [WORK]])
def test_a_program_that_gives_up_on_a_rate_limit_is_not_started_again(project, answers):
    limits = [HttpError(429, headers={"retry-after": wait}) for wait in ("0", "3600")]
    with ModelServer([*answers, *limits, DONE]) as server:
        set_up(project, server, "small")
        (attempt,) = project.run().attempts
    assert len(server.requests) == len(answers) + 2
    assert (attempt["error"]["code"], attempt["error"]["owner"]) == ("model-rate-limited", "infrastructure")
    assert attempt["cost"] == (pytest.approx(SMALL) if answers else None)


@pytest.mark.parametrize("provider", ["local", pytest.param("docker", marks=pytest.mark.docker)])
def test_an_isolated_sandbox_holds_the_token_and_nowhere_the_key(project, provider):
    if provider == "local":
        need_bubblewrap()
    sandbox = f"docker(image={debian_image()!r}, network=False)" if provider == "docker" else "local()"
    with ModelServer([DONE], api_key=KEY) as server:
        set_up(project, server, sandbox=sandbox)
        project.write(".env", f"{KEY_VARIABLE}={KEY}\n")
        project.write("fixture/.env", "NOTE=" + "found " * 3)
        project.write(
            "evals/task.py",
            f"""
            import os, re
            from proveout import evaluation

            FILES = "find /proc/[0-9]*/environ /proc/[0-9]*/cmdline . ~ /tmp /etc {project.root} "
            FILES += "{NOT_THE_CHECKOUT} -type f"

            @evaluation
            async def task(t):
                await t.sandbox.upload(".")
                assert await t.sandbox.exists("fixture/.env")
                turn = await t.send("small")
                held = await t.sandbox.shell(FILES + " -size -1000k -exec cat {{}} +")
                assert re.search("'OPENAI_API_KEY': '[^']+'", turn.text)
                assert "found " * 3 in held.stdout and "TRACEPARENT=" in held.stdout
                assert not held.truncated
                assert os.environ["{KEY_VARIABLE}"] not in turn.text + held.stdout
            """,
        )
        (attempt,) = project.run().attempts
    assert attempt["verdict"] == "passed" and len(server.requests) == 1
