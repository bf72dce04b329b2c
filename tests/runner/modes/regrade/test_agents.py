"""Regrading with each kind of agent, with older attempts, and on a served runner."""

import io
import json
import secrets
import shutil

import pytest

from proveout import Client
from proveout.testing import ModelServer
from tests.compatibility.release import STORES
from tests.support.docker_images import debian_image, engine
from tests.support.harbor_tasks import script, write_project, write_task
from tests.support.judge_server import JudgeServer, failure, verdict
from tests.support.regrading import refusal
from tests.support.served import TOKEN, Served

HEAD = """
    from proveout import Experiment, agent
    from proveout.agents import chat, command
    from proveout.sandboxes import docker, local
"""

GREETING = """
@evaluation
async def greet(t):
    t.check((await t.send("Hello")).text, equals(pick("Bye", "Hi")))
"""


def test_a_model_is_not_asked_again_and_a_judge_that_failed_is(regrading):
    project = regrading.project
    regrading.evals(GREETING + '    t.judge.closed_qa("Is it polite?")\n', "new")
    with ModelServer(["Hi"]) as model, JudgeServer() as judge:
        project.write("proveout.toml", judge.toml())
        agent = f"chat(base_url={model.base_url!r}, api='openai', api_key_env='KEY')"
        project.write("experiments/x.py", f"{HEAD}    experiment = Experiment(agent={agent}, model='m')")
        project.env["KEY"] = "sk-0123456789"
        judge.script(failure(400))
        (first,) = project.run().attempts
        reason = project.run("--dry-run").lines[0]["reason"]
        del project.env["KEY"]
        judge.script(verdict(1))
        (regraded,) = regrading.regrade().attempts

    assert (first["verdict"], reason, regraded["verdict"]) == ("errored", "grading failed before", "passed")
    assert len(model.requests) == 1


def test_what_an_eval_and_a_function_agent_share_is_not_taken_for_replayed(regrading):
    project = regrading.project
    project.write("world.py", "BOOKED = []")
    project.write(
        "experiments/x.py",
        f"""{HEAD}
    from pathlib import Path
    import world

    @agent
    async def clerk(message, ctx):
        world.BOOKED.append(message)
        if message == "write":
            Path("out.txt").write_text(message)
        return "Done."

    experiment = Experiment(agent=clerk)
    """,
    )
    regrading.evals("""
import world

@evaluation
async def in_memory(t):
    await t.send("book")
    assert pick(1, 2) and "book" in world.BOOKED

@evaluation
async def on_disk(t):
    await t.send("write")
    assert pick(1, 2) and Path("out.txt").read_text()
""")
    assert set(project.run().verdicts.values()) == {"passed"}
    regrading.switch()
    regraded = regrading.regrade()

    assert "BOOKED in world.py" in refusal(regraded.attempt("e/in_memory"))
    assert "out.txt, which the agent wrote" in refusal(regraded.attempt("e/on_disk"))


def test_an_attempt_in_a_sandbox_with_no_record_of_its_set_up_is_refused(regrading):
    regrading.evals("""
@evaluation
async def whole(t):
    await t.send("mkdir src; echo 1 > src/a")
    t.sandbox.file_changed(pick("src/b", "src/a"))
""")
    regrading.project.run()
    regrading.forget_provenance()
    regrading.switch()

    assert "Turn 1 cannot be replayed" in refusal(regrading.regrade().attempt("e/whole"))


def test_a_released_store_is_regraded(project):
    store = shutil.copytree(STORES / "format-1", project.root / ".proveout")
    for path, source in json.loads((store / "project.json").read_text()).items():
        project.write(path, source.replace('includes(case["city"])', 'includes("Done: Weather in O")'))
    refused = project.cli("regrade", "plain/bold", "e/weather", "--json")
    assert "`proveout accept`" in refusal(refused.attempts[0])

    assert project.cli("accept", "proveout").code == 0
    regraded = project.cli("regrade", "plain/bold", "e/weather", "--json")

    assert {(one["eval"], one["verdict"]) for one in regraded.attempts if one["regraded_from"]} == {
        ("e/weather/Oslo", "passed"),
        ("e/weather/北京", "failed"),
        ("e/weather/Lima", "failed"),
    }


@pytest.mark.docker
def test_in_docker_another_image_and_what_was_installed_are_refused(regrading):
    project, client, tag = regrading.project, engine(), f"proveout-test/regrade:{secrets.token_hex(4)}"
    project.write(
        "experiments/x.py",
        f"{HEAD}    experiment = Experiment(agent=command(['sh']), sandbox=docker(image={tag!r}))",
    )
    regrading.evals("""
@evaluation
async def inside(t):
    await t.send("mkdir -p a/empty; echo 1 > a/b")
    assert await t.sandbox.shell(pick("false", "test -d a/empty && echo 2 >> a/b"))

@evaluation
async def outside(t):
    await t.send("touch /tmp/installed")
    assert await t.sandbox.shell("test -e /tmp/installed") and pick(1, 2)
""")
    client.images.get(debian_image()).tag(tag)
    try:
        project.run()
        regrading.switch()
        regraded = regrading.regrade()
        client.images.build(fileobj=io.BytesIO(f"FROM {debian_image()}\nENV A={tag}".encode()), tag=tag)
        rebuilt = regrading.regrade("x", "e/inside")
    finally:
        client.images.remove(tag)

    assert regraded.attempt("e/inside")["verdict"] == "passed"
    assert "came out differently" in refusal(regraded.attempt("e/outside"))
    assert "image changed" in refusal(rebuilt.attempt("e/inside"))


@pytest.mark.docker
def test_a_harbor_tasks_new_tests_are_refused_if_its_agent_worked_outside_the_work_directory(regrading):
    def rewarding(condition):
        return {"tests/test.sh": script(f"({condition} && echo 1 || echo 0) > /logs/verifier/reward.txt")}

    project = regrading.project
    debian_image()
    outside = {"instruction.md": "touch /etc/done"}
    slow = {"instruction.md": "sleep 0.1; touch done"}
    inside = rewarding("false") | {"instruction.md": "touch done"}
    apart = {
        "instruction.md": "touch done",
        "task.toml": 'artifacts = ["/app/done"]\n[verifier]\nenvironment_mode = "separate"',
    }
    write_project(
        project,
        {"apart": apart | rewarding("false"), "in": inside, "out": rewarding("true") | outside, "slow": slow},
    )
    project.write(
        "experiments/x.py", f"{HEAD}    experiment = Experiment(agent=command(['sh']), sandbox=docker())"
    )
    assert project.run().verdicts == {
        "tb/apart": "failed",
        "tb/in": "failed",
        "tb/out": "passed",
        "tb/slow": "passed",
    }
    write_task(project.root / "tasks/slow", slow | {"task.toml": "[agent]\ntimeout_sec = 0.05"})
    write_task(project.root / "tasks/apart", apart | rewarding("test -e /app/done"))
    write_task(project.root / "tasks/in", {"instruction.md": "touch done"})
    write_task(project.root / "tasks/out", rewarding("test -e /etc/done") | outside)
    regraded = regrading.regrade()

    assert regraded.attempt("tb/apart")["verdict"] == "passed", regraded.attempt("tb/apart")
    assert regraded.attempt("tb/in")["verdict"] == "passed", regraded.attempt("tb/in")
    assert "`/etc/done`" in refusal(regraded.attempt("tb/out"))
    assert "would now be stopped after 0.05 s" in refusal(regraded.attempt("tb/slow"))


def test_a_served_runner_regrades_and_still_refuses_what_it_does_not_allow(regrading, tmp_path):
    project = regrading.project
    regrading.evals(GREETING)
    project.write("experiments/x.py", f"{HEAD}    experiment = Experiment(agent=agent(lambda message: 'Hi'))")
    with Served("runner", tmp_path) as runner, JudgeServer() as stranger:
        project.write(".env", f"PROVEOUT_TOKEN={TOKEN}\nPROVEOUT_RUNNER_ADDRESS={runner.address}")
        assert project.run().verdicts == {"e/greet": "failed"}
        regrading.switch()
        with Client(project.root) as client:
            result = client.wait(client.start(regrade=True))
        project.write("proveout.toml", '[tracing]\nlisten = "127.0.0.1:0"')
        listening = regrading.regrade()
        project.write("proveout.toml", "")
        agent = f"chat(base_url={stranger.url!r}, api='openai')"
        project.write("experiments/x.py", f"{HEAD}    experiment = Experiment(agent={agent}, model='m')")
        posting = regrading.regrade()

    assert [one["verdict"] for one in result["changed"]] == ["passed"]
    assert [one.result["error"]["code"] for one in (listening, posting)] == ["not-allowed"] * 2
    assert stranger.requests == []
