"""How the real agents' attempts end when their model fails them."""

import contextlib
import json

import pytest

from proveout.testing import HttpError, ModelServer, Say
from tests.support.coding_agents import AGENTS, events_of, new_project, write_experiment
from tests.support.gateways import KEY, KEY_VARIABLE

pytestmark = pytest.mark.agents

EVALS = """
from proveout import evaluation

@evaluation
async def once(t):
    await t.send("Begin the work.")
    t.succeeded()

@evaluation
async def twice(t):
    await t.send("Begin the work.")
    await t.send("Finish the work.")
    t.succeeded()
    t.sandbox.no_failed_commands()
"""
LIMIT, OUTAGE = (HttpError(status, headers={"retry-after": "1"}) for status in (429, 503))
# bub takes seconds to start, and fails through the same driver.
QUICK = ["codex", "claude_code"]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """One run, with an experiment and a model for each agent and failure."""
    servers = {}
    with new_project(tmp_path_factory) as project, contextlib.ExitStack() as exits:

        def add(failure, kind, script, *, key=KEY, evals="once", more="", agent=""):
            name = f"{failure}/{kind}"
            servers[name] = server = exits.enter_context(ModelServer(script, api_key=key))
            write_experiment(
                project, name, kind, server, agent=agent, settings=f"evals='task/{evals}', {more}"
            )

        project.write("evals/task.py", EVALS)
        for kind in AGENTS:
            add("rejected", kind, ["Done."], key="another key", more="runs=3, max_concurrency=1")
        for kind in QUICK:
            work = Say("Working.", tool_calls=[AGENTS[kind].shell("echo ran >> runs.txt")])
            add("limited", kind, [OUTAGE, LIMIT, "Begun.", LIMIT, OUTAGE, "Finished."], evals="twice")
            # Fewer retries of its own only make the test shorter.
            agent = "env={'CLAUDE_CODE_MAX_RETRIES': '1'}"
            add("dropped", kind, [work, *[Say("Now I will", drop=True)] * 30], agent=agent)
            endless = Say(tool_calls=[AGENTS[kind].shell("sleep 3600")])
            add("stuck", kind, [work, endless, Say("Never.", delay=3600)], more="timeout=45")
        run = project.finish(project.start("run", "--json"), timeout=280)

        def outcome(name):
            (attempt,) = (line for line in run.attempts if line["experiment"] == name)
            return attempt, servers[name]

        yield project, run, outcome


@pytest.mark.parametrize("kind", AGENTS)
def test_a_rejected_key_halts_the_experiment_at_the_first_request(outcomes, kind):
    _, run, outcome = outcomes
    attempt, server = outcome(f"rejected/{kind}")
    assert attempt["error"]["code"] == "model-key-rejected" and KEY_VARIABLE in attempt["error"]["message"]
    assert len(server.requests) == 1
    assert any(
        line["code"] == "dispatch-halted" and f"rejected/{kind}" in line["key"] for line in run.warnings
    )


@pytest.mark.parametrize("kind", QUICK)
def test_an_outage_before_the_agent_began_is_retried_and_a_rate_limit_waited_out_unseen(outcomes, kind):
    project, _, outcome = outcomes
    attempt, server = outcome(f"limited/{kind}")
    assert attempt["verdict"] == "passed", attempt
    turns = project.show(attempt)["turns"]
    assert [(turn["text"], len(turn["retries"])) for turn in turns] == [("Begun.", 1), ("Finished.", 1)]
    last = json.dumps(server.requests[-1].body)
    assert (last.count("Begin the work."), last.count("Finish the work.")) == (1, 1)
    assert attempt["usage"]["output"] == server.usage.output


@pytest.mark.parametrize("kind", QUICK)
def test_a_stream_that_drops_after_a_tool_ran_is_not_retried(outcomes, kind):
    project, _, outcome = outcomes
    attempt, server = outcome(f"dropped/{kind}")
    assert (attempt["verdict"], attempt["error"]["code"]) == ("errored", "model-stream-broken"), attempt
    shown = project.show(attempt)
    assert shown["turns"][0]["retries"] == [] and [r.step for r in server.requests].count(0) == 1
    assert [(file["path"], file["size"]) for file in shown["files"]] == [("runs.txt", len("ran\n"))]
    assert [event["status"] for event in events_of(shown, "action.result")] == ["completed"]
    assert attempt["cost"] > 0


@pytest.mark.parametrize("kind", QUICK)
def test_a_timeout_keeps_what_happened_and_names_the_tool_that_was_running(outcomes, kind):
    project, _, outcome = outcomes
    attempt, server = outcome(f"stuck/{kind}")
    assert attempt["error"]["code"] == "timeout"
    assert attempt["error"]["progress"][-1] == f"{AGENTS[kind].tool} sleep 3600"
    shown = project.show(attempt)
    assert [event["call_id"] for event in events_of(shown, "action.called")] == [
        c.id for c in server.tool_calls
    ]
    assert [event["call_id"] for event in events_of(shown, "action.result")] == [server.tool_calls[0].id]
    assert attempt["usage"]["output"] == 40 and [file["path"] for file in shown["files"]] == ["runs.txt"]
