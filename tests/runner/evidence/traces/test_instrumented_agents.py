"""Tool calls and usage of remote agents, from the spans of real frameworks and their instrumentation."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from proveout.testing import ModelServer, Say, Tokens, ToolCall

EVAL = """
    from proveout import evaluation
    from proveout.expect import equals

    @evaluation
    async def trip(t):
        first = await t.send("Oslo")
        second = await t.send("Atlantis")
        first.called_tool("weather", input={"city": "Oslo"})
        second.called_tool("weather", input={"city": "Atlantis"})
        first.called_tool("weather", input={"city": "Atlantis"})
        t.called_tool("delete")
        t.not_called_tool("delete")
        t.max_tool_calls(9)
        t.max_cost(9)
        t.max_cost(0.001)
        t.check(len(first.events), equals(0))
"""
PRICES = "[prices.gpt-4o]\ninput = 10\ncache_read = 1\noutput = 100\n"
OUTCOMES = ["passed"] * 2 + ["unavailable"] * 5 + ["failed", "passed"]


@contextlib.contextmanager
def deployed(framework, model_url, otlp_address, home):
    program = Path(__file__).with_name("instrumented_agent.py")
    command = [sys.executable, "-W", "ignore", program, framework, model_url, f"http://{otlp_address}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={"HOME": str(home)}) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("framework", "statuses"),
    [
        ("pydantic_ai", ["completed", "failed"]),
        ("openai_agents", ["completed", "failed"]),
        ("langgraph", ["completed", "failed"]),
        ("the_client_alone", ["unknown", "unknown"]),
    ],
)
def test_a_remote_agents_spans_give_each_turn_its_calls_and_usage(
    project, free_address, tmp_path, framework, statuses
):
    def ask(request):
        calls = [ToolCall("weather", {"city": request.prompt, "unit": "C"})]
        # A guardrail blocks this one, or the agent passes over it.
        if framework in ("openai_agents", "the_client_alone"):
            calls.append(ToolCall("delete", {"path": "/"}))
        return Say(tool_calls=calls, usage=Tokens(input=100, cache_read=900, output=200, reasoning=30))

    with (
        ModelServer([ask, "Done."]) as model,
        deployed(framework, model.base_url, free_address, tmp_path) as url,
    ):
        project.write(
            "proveout.toml",
            f'[tracing]\nlisten = "{free_address}"\n{PRICES}',
        )
        project.write("evals/travel.py", EVAL)
        project.write(
            "experiments/main.py",
            f"from proveout import Experiment, agents\nexperiment = Experiment(agent=agents.http({url!r}))",
        )
        (attempt,) = project.run().attempts
    shown = project.show(attempt)
    # Spans of models alone do not show that a tool ran.
    outcomes = ["unavailable"] * 2 + OUTCOMES[2:] if framework == "the_client_alone" else OUTCOMES
    assert [check["outcome"] for check in shown["checks"]] == outcomes
    for turn, status in zip(shown["turns"], statuses, strict=True):
        call, result = turn["events"]
        assert (call["name"], call["input"]["city"], result["status"]) == ("weather", turn["message"], status)
        counts = {"input": 200, "cache_read": 900, "output": 220, "reasoning": 30, "requests": 2}
        assert turn["usage"].items() >= counts.items()
        assert (
            turn["cost"] == pytest.approx(0.0249) and turn["cost_is_partial"] and not turn["reports_events"]
        )
        assert turn["from_spans"] == ["events", "usage", "cost"]
    assert shown["turns"][0]["events"][1]["output"] == "Sun in Oslo"
    assert attempt["cost"] == pytest.approx(0.0498) and attempt["cost_is_partial"]

    if framework == "the_client_alone":
        project.write("evals/travel.py", EVAL.replace("max_cost(9)", "max_cost(8)"))
        (again,) = project.cli("regrade", "--json").attempts
        regraded = project.show(again)
        assert [check["outcome"] for check in regraded["checks"]] == outcomes
        assert [turn["events"] for turn in regraded["turns"]] == [turn["events"] for turn in shown["turns"]]
