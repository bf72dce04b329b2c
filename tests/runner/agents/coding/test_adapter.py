"""The adapter that docs/reference/agents.md shows, installed as it says, drives the real mini-swe-agent."""

import tomllib

import pytest

from proveout.testing import ModelServer, Say, Tokens
from tests.support.bubblewrap import need_bubblewrap
from tests.support.coding_agents import MINI, documented_adapter, events_of
from tests.support.gateways import KEY, KEY_VARIABLE


@pytest.fixture
def module(project, tmp_path):
    """Lays the documented package out as an installer would, and returns its one file."""
    code, settings = documented_adapter()
    package = tomllib.loads(settings)["project"]
    info = tmp_path / "site" / "mini_adapter-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package['name']}\nVersion: 1\n")
    ((group, points),) = package["entry-points"].items()
    (info / "entry_points.txt").write_text(f"[{group}]\nmini = {points['mini']}\n")
    (info.parent / "mini_adapter.py").write_text(code)
    project.env |= {"PYTHONPATH": str(info.parent), KEY_VARIABLE: KEY}
    project.write(
        "evals/task.py",
        """
        from proveout import evaluation

        @evaluation
        async def greet(t):
            await t.send("Write hello.txt.")
            t.called_tool("shell")
            t.sandbox.file_changed("hello.txt")
        """,
    )
    return info.parent / "mini_adapter.py"


def write_experiment(project, arguments):
    project.write(
        "experiments/main.py",
        f"""
        from proveout import Experiment
        from proveout.agents import adapter
        from proveout.sandboxes import local

        experiment = Experiment(agent=adapter({arguments}), model="gpt-5.5", sandbox=local(network=False))
        """,
    )


@pytest.mark.agents
def test_it_drives_its_agent_and_a_change_to_it_ends_reuse(project, module):
    need_bubblewrap()
    script = [
        Say(tool_calls=[MINI.shell("echo hello > hello.txt; false")], usage=Tokens(cache_read=70, output=5)),
        Say("Wrote it.", tool_calls=[MINI.shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")]),
    ]
    with ModelServer(script, api_key=KEY) as server:
        upstream = f"base_url='{server.base_url}', api_key_env='{KEY_VARIABLE}'"
        write_experiment(project, f"'mini', binary='{MINI.binary}', {upstream}")
        run = project.run()
    assert run.verdicts == {"task/greet": "passed"} and not run.warnings, run
    shown = project.show(run.attempts[0])
    assert (shown["turns"][0]["text"], shown["agent_version"]) == ("Wrote it.", MINI.version)
    assert [(event["call_id"], event["status"]) for event in events_of(shown, "action.result")] == [
        (server.tool_calls[0].id, "failed"),
        (server.tool_calls[1].id, "completed"),
    ]
    assert (shown["usage"]["input"], shown["usage"]["cache_read"], shown["usage"]["output"]) == (100, 70, 25)

    assert project.run().attempts[0]["reused"]
    module.write_text(module.read_text().replace('"-l", "0"', '"-l", "3"'))
    (planned,) = (line for line in project.run("--dry-run").lines if line["type"] == "plan")
    assert "agent version" in planned["reason"]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("'maxi'", "", "no adapter maxi"),
        ("'mini'", "import missing_library", "missing_library"),
        ("'mini', effort='high'", "", "cannot honour effort"),
    ],
)
def test_one_that_cannot_be_used_stops_the_run_and_says_why(project, module, arguments, code, said):
    module.write_text(module.read_text() + code)
    write_experiment(project, arguments)
    run = project.run()
    assert run.code == 2 and not run.attempts and said in run.result["error"]["message"], run
