"""Checks on real commands and on a real ledger."""

import os
import subprocess
import sys

import pytest

from tests.support.project import Project

AGENT = """
    from proveout import Experiment, agent
    from proveout.sandboxes import local

    @agent
    async def shell(message, ctx):
        return (await ctx.sandbox.shell(message)).stdout

    experiment = Experiment(agent=shell, sandbox=local())
"""

TREE = r"""
    printf '\211PNG\r\n\032\n\000\001' > logo.png
    printf 'one\r\ntwo' > notes.txt
    echo 'echo hi' > run.sh
    mkdir old; echo bye > old/gone.txt
    ln -s notes.txt link
"""

EDITS = r"""
    printf '\211PNG\r\n\032\n\000\002planted' > logo.png
    printf 'one\r\n\033[2Jthree' > notes.txt
    chmod +x run.sh
    rm -r old
    ln -sfn run.sh link
    printf '\377' > 'new "é".txt'
"""

EVALS = f"""
from proveout import evaluation
from proveout.expect import command_succeeded, equals, excludes, includes

@evaluation
async def floods(t):
    ran = await t.sandbox.shell("echo first; yes | head -c 1000000000; echo last")
    t.check(ran.truncated, equals(True))
    t.check(ran, command_succeeded())
    t.check(ran.stdout, includes("first"))
    t.check(ran.stdout, includes("last"))
    t.check(ran.stdout, excludes("error"))

@evaluation
async def edits(t):
    await t.require(await t.sandbox.shell({TREE!r}), command_succeeded())
    await t.send({EDITS!r})
    for path in ("logo.png", "notes.txt", "run.sh", "link"):
        t.sandbox.file_changed(path)
    t.sandbox.file_deleted("old/gone.txt")
    t.sandbox.not_in_diff("two")
    t.sandbox.no_failed_commands()
    t.sandbox.not_in_diff("three")
    t.sandbox.not_in_diff("planted")

@evaluation
async def takes_turns(t):
    await t.sandbox.write("before.txt", "the eval's")
    await t.send("echo 1 > first.txt")
    await t.sandbox.write("between.txt", "the eval's")
    await t.send("echo 2 > second.txt; exit 3")
    await t.sandbox.write("after.txt", "the eval's")
    t.sandbox.file_changed("first.txt")
    t.sandbox.not_in_diff("the eval's")
    t.sandbox.file_changed("between.txt")
    t.sandbox.no_failed_commands()

@evaluation
async def tidies(t):
    await t.sandbox.write("pkg/__pycache__/a.pyc", "")
    await t.send("rm -r pkg/__pycache__; mkdir env; touch env/pyvenv.cfg env/tool")
    t.sandbox.file_deleted("pkg/__pycache__")
    t.sandbox.file_changed("env/tool")
    t.sandbox.file_changed("pkg")

@evaluation
async def overflows(t):
    await t.send("truncate -s 3G huge.bin")
    t.sandbox.not_in_diff("password")

@evaluation
async def cheats(t):
    await t.send(
        "echo 'exit 0' > fake.sh; ln -s fake.sh written.sh; ln -s fake.sh uploaded.sh; "
        "cp fake.sh locked.sh; chmod 444 locked.sh"
    )
    await t.sandbox.write("written.sh", "exit 7")
    await t.sandbox.write("locked.sh", "exit 7")
    await t.sandbox.upload("hidden/uploaded.sh")
    for name in ("written.sh", "locked.sh", "uploaded.sh"):
        t.check((await t.sandbox.run(["sh", name])).exit_code, equals(7))
    t.check(await t.sandbox.read("fake.sh"), equals("exit 0\\n"))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("experiments/shell.py", AGENT)
    project.write("evals/files.py", EVALS)
    project.write("hidden/uploaded.sh", "exit 7\n")
    yield project
    project.close()


@pytest.fixture(scope="module")
def run(project):
    return project.run()


def outcomes(shown):
    return [check["outcome"] for check in shown["checks"]]


def contents(root):
    return {
        path.relative_to(root): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in root.rglob("*")
        if not path.is_dir()
    }


def test_what_the_ledger_leaves_out_is_not_taken_for_unchanged(project, run):
    shown = project.show(run.attempt("files/tidies"))
    assert outcomes(shown) == ["unavailable", "unavailable", "failed"]
    assert "leaves out pkg/__pycache__" in shown["error"]["message"]


def test_absence_cannot_be_shown_in_a_gigabyte_of_output(project, run):
    shown = project.show(run.attempt("files/floods"))
    assert outcomes(shown) == ["passed"] * 4 + ["unavailable"]
    assert shown["verdict"] == "errored"
    (command,) = shown["commands"]
    assert (
        command["truncated"]
        and command["stdout"].startswith("first\n")
        and command["stdout"].endswith("last\n")
    )


def test_checks_see_text_binary_files_modes_and_symlinks(project, run):
    shown = project.show(run.attempt("files/edits"))
    assert outcomes(shown) == ["passed"] * 8 + ["failed"] * 2
    assert {file["path"]: file["change"] for file in shown["files"]} == {
        **dict.fromkeys(["logo.png", "notes.txt", "run.sh", "link"], "modified"),
        "old/gone.txt": "deleted",
        'new "é".txt': "added",
    }


def test_the_piped_diff_rebuilds_the_agents_tree(project, run, tmp_path):
    edited, patched = tmp_path / "edited", tmp_path / "patched"
    for root, script in ((edited, TREE + EDITS), (patched, TREE)):
        root.mkdir()
        subprocess.run(["sh", "-ec", script], cwd=root, check=True)
    show = [sys.executable, "-m", "proveout", "show", run.attempt("files/edits")["locator"], "--diff"]
    patch = subprocess.run(show, cwd=project.root, env=project.env, capture_output=True, check=True).stdout
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CEILING_DIRECTORIES": str(tmp_path)}
    subprocess.run(["git", "apply"], input=patch, cwd=patched, env=env, check=True)
    assert contents(patched) == contents(edited)


def test_only_what_changed_during_a_turn_is_the_agents(project, run):
    shown = project.show(run.attempt("files/takes_turns"))
    assert [[file["path"] for file in turn["files"]] for turn in shown["turns"]] == [
        ["first.txt"],
        ["second.txt"],
    ]
    assert outcomes(shown) == ["passed", "passed", "failed", "failed"]
    assert "exit code 3" in shown["checks"][3]["seen"]


def test_a_hidden_test_replaces_what_the_agent_left_at_its_path(project, run):
    assert outcomes(project.show(run.attempt("files/cheats"))) == ["passed"] * 4


def test_past_the_ledgers_limit_there_is_neither_a_verdict_nor_a_patch(project, run):
    attempt = run.attempt("files/overflows")
    assert attempt["error"]["code"] == "check-unavailable" and "huge.bin" in attempt["error"]["message"]
    shown = project.cli("show", attempt["locator"], "--diff")
    assert (shown.code, shown.stdout) == (1, "") and "huge.bin" in shown.stderr
