import pytest

from tests.support.docker_images import debian_image
from tests.support.harbor_tasks import APP, facts, script, steps, write_project

TWO_STEPS = steps("one", "two") | {"task.toml": '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'}
AGENT = """
    from proveout import Experiment
    from proveout.sandboxes import docker


    async def agent(message, ctx):
        ctx.state["turns"] = ctx.state.get("turns", 0) + 1
        await ctx.sandbox.write(message.split()[-1].rstrip("."), "")
        return f"turn {ctx.state['turns']}"


    experiment = Experiment(agent=agent, sandbox=docker())
    """


@pytest.mark.docker
def test_an_agent_does_the_tasks_and_only_a_changed_one_runs_again(project):
    debian_image()
    offline = {
        "task.toml": "[environment]\nallow_internet = false\nstorage_mb = 100\n",
        "instruction.md": "<!-- CANARY 1234 -->\n\nMake the file done.\n",
        "tests/test.sh": facts(reward="[ -e done ] && [ ! -e /sys/class/net/eth0 ]"),
    }
    write_project(project, {"offline": offline, "steps": TWO_STEPS})
    project.write(
        "evals/resumed.py", 'from proveout import *\nevals = harbor_tasks("tasks/steps", resume=True)'
    )
    project.write("experiments/x.py", AGENT)
    first = project.run()
    assert first.verdicts == dict.fromkeys(["tb/offline", "tb/steps", "resumed/steps"], "passed"), first
    assert "environment.storage_mb in a task.toml has no effect" in str(first.warnings)
    told = {
        line["extra"]["proveout"]["eval"]: [step["message"] for step in line["steps"]]
        for line in project.cli("export", "--format=atif").lines
    }
    assert told == {
        "tb/offline": ["Make the file done.\n", "turn 1"],
        "tb/steps": ["Make the file one.\n", "turn 1", "Make the file two.\n", "turn 1"],
        "resumed/steps": ["Make the file one.\n", "turn 1", "Make the file two.\n", "turn 2"],
    }

    project.write("tasks/offline/tests/test.sh", facts(reward="false"))
    again = project.run()
    assert again.attempt("tb/offline")["verdict"] == "failed"
    assert again.result["counts"]["reused"] == 2


@pytest.mark.docker
def test_check_finds_a_hole_that_a_separate_verifier_closes(project):
    debian_image()
    shared = {"tests/test.sh": facts(reward="python3 -c 'import sys; open(sys.argv[1])' done")}
    apart = shared | {"task.toml": 'artifacts = ["/app/done"]\nverifier.environment_mode = "separate"\n'}
    write_project(project, {"shared": shared, "apart": apart})
    checked = project.cli("check", "--probe=fake-runner", "--json")
    found = {line["eval"]: line["probes"]["fake-runner"] for line in checked.lines if line["type"] == "eval"}
    assert {name: one["outcome"] for name, one in found.items()} == {"tb/shared": "fooled", "tb/apart": "ok"}
    assert 'environment_mode = "separate"' in found["tb/shared"]["remedy"]
    assert checked.code == 1


@pytest.mark.docker
def test_a_link_out_of_an_artifact_does_not_reach_the_verifier(project):
    debian_image()
    files = {
        "task.toml": 'artifacts = ["/app"]\nverifier.environment_mode = "separate"\n',
        "solution/solve.sh": script("touch done; ln -s done inner; ln -s /tests/test.sh outer"),
        "tests/test.sh": facts(reward="[ -e done ] && [ -L inner ] && [ ! -L outer ]"),
    }
    write_project(project, {"links": files})
    checked = project.cli("check", "--probe=reference", "--runs=1", "--json")
    assert checked.verdicts == {"tb/links": "passed"}, checked


@pytest.mark.docker
def test_no_part_of_a_running_task_sees_a_variable_that_is_not_passed(project):
    debian_image()
    curious = {
        "task.toml": """
            environment.env = { A = "${MINE:-none}", B = "x ${MINE}", C = "$MINE", MINE = "" }
            solution.env.PASSED = "${HARBOR_TEST_VALUE}"
            verifier.collect = [{ command = 'echo "${MINE}" > collected' }]
        """,
        "environment/Dockerfile": APP + "ARG MINE\nENV BUILT=${MINE}\nRUN env > built\n",
        "solution/solve.sh": script("env > solved"),
        "tests/test.sh": facts(reward="grep PASSED=given solved && env > tested && ! grep -r private ."),
    }
    write_project(project, {"curious": curious, "greedy": {"task.toml": 'solution.env.X = "${MINE}"'}})
    host = {"MINE": "private", "HARBOR_TEST_VALUE": "given"}
    checked = project.cli("check", "--probe=reference", "--runs=1", "--json", env=host)
    assert checked.verdicts == {"tb/curious": "passed", "tb/greedy": "errored"}, checked
    assert "['MINE']" in checked.attempt("tb/greedy")["error"]["message"]


def test_each_refusal_is_translated(project):
    write_project(project, {"a": {"task.toml": "environment.gpus = 1"}, "b": {"tests/test.sh": None}})
    said = project.cli("list", env={"PROVEOUT_LANG": "zh"}).stderr
    assert "exclude=['a', 'b']。\na: 不支持 environment.gpus。\nb: 它缺少 tests/test.sh。" in said


def test_a_task_needs_docker(project):
    write_project(project, {"plain": {}})
    project.write("experiments/x.py", AGENT.replace("docker", "local"))
    ran = project.cli("run")
    assert ran.code == 2
    assert "The Harbor task tb/plain runs in Docker" in ran.stdout + ran.stderr
