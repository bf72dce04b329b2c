"""A user's project on E2B and on Vercel, through the command line."""

import json
import subprocess

import pytest

from proveout.sandboxes import e2b, vercel
from tests.support.clouds.targets import CLOUDS

EVALS = """
from pathlib import Path
from proveout import evaluation
from proveout.expect import equals

@evaluation
async def writes(t):
    await t.send("echo 42 > answer")
    t.sandbox.file_changed("answer")
    t.check(await t.sandbox.read("answer"), equals("42\\n"))

@evaluation
async def fails(t):
    await t.send("env; echo evidence > note")
    t.log(Path(".env").read_text())
    t.check(1, equals(2))
"""
EXPERIMENT = """
from proveout import Experiment, agent
from proveout.sandboxes import {provider}

@agent
async def shell(message, ctx):
    return (await ctx.sandbox.shell(message)).stdout

experiment = Experiment(agent=shell, sandbox={provider}("{image}", env={{"MINE": "given"}}))
"""


@pytest.mark.parametrize("target", CLOUDS, indirect=True)
def test_a_project_runs_and_its_kept_sandbox_is_entered_and_stopped(project, target):
    cloud = target.stand_in
    cloud.mend()
    project.env |= {name: target.environ[name] for name in ("TMPDIR", "DOCKER_HOST")}
    project.write(".env", "".join(f"{name}={value}\n" for name, value in cloud.environ.items()))
    project.write("evals/a.py", EVALS)
    project.write("experiments/e.py", EXPERIMENT.format(provider=target.name, image="mine"))

    ran = project.run("--keep-sandbox")
    assert ran.verdicts == {"a/writes": "passed", "a/fails": "failed"}, ran
    shown = json.dumps(project.show(ran.attempt("a/fails")))
    assert "MINE=given" in shown and "[masked]" in shown and cloud.key not in shown + ran.stdout + ran.stderr

    (kept,) = json.loads(project.cli("sandbox", "list", "--json").stdout)["sandboxes"]
    assert (kept["provider"], kept["state"], kept["eval"]) == (target.name, "kept", "a/fails")
    shell = project.start("sandbox", "enter", kept["locator"], stdin=subprocess.PIPE)
    printed, complaints = shell.communicate("cat note; env", timeout=120)
    assert printed.startswith("evidence\n") and cloud.key not in printed, complaints
    assert project.cli("sandbox", "stop", kept["id"]).code == 0
    assert not cloud.machines

    assert project.run("e", "a/writes").attempt("a/writes")["reused"]
    cloud.images.add("other")
    project.write("experiments/e.py", EXPERIMENT.format(provider=target.name, image="other"))
    assert not project.run("e", "a/writes").attempt("a/writes")["reused"]


def test_an_environment_names_its_own_template():
    choice = e2b("mine", cpus=2, environments={"big": {"template": "large"}, "same": {}})
    assert [each["image"] for each in choice.environments.values()] == ["large", "mine"]
    assert vercel().settings == {}
    with pytest.raises(Exception, match="has no setting 'image'"):
        e2b(environments={"big": {"image": "large"}})
    with pytest.raises(Exception, match="template"):
        e2b(template=3)
