"""The real Codex and Claude Code match their own earlier requests."""

import threading

import pytest

from proveout.testing import ModelServer, Say, ToolCall
from tests.support.coding_agents import AGENTS, new_project, write_experiment
from tests.support.gateways import KEY

pytestmark = pytest.mark.agents

EVAL = """
    from proveout import evaluation
    from proveout.expect import equals

    @evaluation
    async def counts(t):
        await t.send("Count.")
        t.check((await t.sandbox.read("steps")).split(), equals([str(n) for n in range(1, 20)]))
"""


@pytest.mark.parametrize(
    ("kind", "model"), [("codex", "gpt-5.5"), ("codex", "gpt-6.1-sol"), ("claude_code", "")]
)
def test_after_a_kill_at_step_15_of_20_one_request_is_paid_for_again(tmp_path_factory, kind, model):
    reached, killed = threading.Event(), threading.Event()

    def step(number):
        command = f"echo {number} | tee -a steps"
        if model == "gpt-6.1-sol":
            return Say(tool_calls=[ToolCall("exec", f"text(await tools.exec_command({{cmd: '{command}'}}))")])
        return Say(tool_calls=[AGENTS[kind].shell(command)], thinking="One more.")

    def stall(request):
        reached.set()
        killed.wait(120)
        return step(15)

    script = [*map(step, range(1, 15)), stall, *map(step, range(16, 20)), "Done."]
    with new_project(tmp_path_factory) as project, ModelServer(script, api_key=KEY) as server:
        project.write("evals/a.py", EVAL)
        write_experiment(project, "e", kind, server, model=model)
        running = project.start("run")
        assert reached.wait(120)
        running.kill()
        running.wait()
        killed.set()
        run = project.run()
    assert run.verdicts == {"a/counts": "passed"}, run
    assert (run.result["recalled"]["requests"], len(server.requests)) == (14, 21)
