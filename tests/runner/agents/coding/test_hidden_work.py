"""What the real agents print little or nothing of: Codex's silent calls, subagents and costs."""

import contextlib
import re

import pytest

from proveout.testing import ModelServer, Say, ToolCall
from tests.support.coding_agents import AGENTS, events_of, new_project, write_experiment
from tests.support.gateways import KEY

pytestmark = pytest.mark.agents


def poll(request):
    (session,) = re.findall(r"session ID (\d+)", "".join(request.tool_results.values()))
    arguments = {"session_id": int(session), "chars": "tea\n", "yield_time_ms": 30_000}
    return Say(tool_calls=[ToolCall("write_stdin", arguments)])


def delegate(request):
    if request.prompt.endswith("Count the files."):
        return (
            "There are none." if request.tool_results else Say(tool_calls=[AGENTS["claude_code"].shell("ls")])
        )
    if request.tool_results:
        return "Done."
    task = {"description": "Count", "prompt": "Count the files.", "subagent_type": "general-purpose"}
    return Say(tool_calls=[ToolCall("Agent", task)])


SILENT = [
    Say(tool_calls=[ToolCall("exec_command", {"cmd": "read word", "tty": True, "yield_time_ms": 250})]),
    poll,
    Say(tool_calls=[ToolCall("apply_patch", "*** Begin Patch\n*** Delete File: missing\n*** End Patch\n")]),
    Say(tool_calls=[ToolCall("no_such_tool")]),
    "Done.",
]
CODE = [
    Say(tool_calls=[ToolCall("exec", 'text((await tools.exec_command({cmd: "echo hello"})).output);')]),
    Say(tool_calls=[ToolCall("exec", 'throw new Error("no luck");')]),
    "Done.",
]
EXPERIMENTS = {
    "silent": ("codex", "gpt-5.5", SILENT),
    "code": ("codex", "gpt-6.1-sol", CODE),
    "subagent": ("claude_code", "claude-opus-5-6", delegate),
    "priced": ("claude_code", "claude-sonnet-4-5", ["Done."]),
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    with new_project(tmp_path_factory) as project, contextlib.ExitStack() as exits:
        project.write("proveout.toml", '[prices."claude-sonnet-4-5"]\ninput = 1000.0\noutput = 0.0')
        project.write(
            "evals/task.py",
            """
            from proveout import evaluation

            @evaluation
            async def work(t):
                await t.send("Work.")
                t.succeeded()
            """,
        )
        for name, (kind, model, script) in EXPERIMENTS.items():
            write_experiment(
                project, name, kind, exits.enter_context(ModelServer(script, api_key=KEY)), model=model
            )
        run = project.run()
        assert run.code == 0 and not run.warnings, run
        yield {line["experiment"]: project.show(line) for line in run.attempts}


def results_of(shown):
    return sorted((event["name"], event["status"]) for event in events_of(shown, "action.result"))


def test_calls_that_codex_does_not_print_have_their_results(shown):
    assert results_of(shown["silent"]) == [
        ("apply_patch", "failed"),
        ("exec_command", "completed"),
        ("no_such_tool", "failed"),
        ("write_stdin", "completed"),
    ]


def test_in_code_mode_each_script_has_its_result_beside_the_commands_that_it_ran(shown):
    assert results_of(shown["code"]) == [
        ("exec", "completed"),
        ("exec", "failed"),
        ("exec_command", "completed"),
    ]
    assert "no luck" in events_of(shown["code"], "action.result")[-1]["output"]


def test_a_subagent_in_the_background_is_completed_when_it_reports(shown):
    (ended,) = events_of(shown["subagent"], "subagent.completed")
    assert (ended["name"], ended["status"], ended["output"]) == (
        "general-purpose",
        "completed",
        "There are none.",
    )
    assert results_of(shown["subagent"]) == [("Agent", "completed"), ("Bash", "completed")]


def test_claude_codes_own_cost_is_used_only_where_the_table_has_no_price(shown):
    assert shown["priced"]["cost"] == pytest.approx(0.1)
    assert shown["subagent"]["cost"] > 0 and not shown["subagent"]["cost_is_partial"]
