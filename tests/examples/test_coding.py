"""The real agents solve a task of examples/coding over two turns, with no network but the gateway."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
from dataclasses import asdict
from typing import NamedTuple

import pytest

from proveout.testing import ModelServer, Say, Tokens, ToolCall
from tests.support.coding_agents import AGENTS, CHECKOUT, INSTALLED, events_of, new_project
from tests.support.docker_images import debian_image
from tests.support.gateways import KEY
from tests.support.project import Project

EXAMPLE = CHECKOUT / "examples" / "coding"
SOLUTION = {
    path: (EXAMPLE / "tasks/slugs/solution" / path).read_text() for path in ("blog/slugs.py", "blog/site.py")
}

# Prints where a text is. That comes reversed, or the command would hold it, and the output would be masked.
# It passes over the installed programs, which lie under /tmp if the checkout does.
SEARCH = f"""
import glob, os, sys
CHECKOUT = {str(CHECKOUT)!r}
wanted = sys.argv[1][::-1].encode()
paths = glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")
for top in (os.environ["HOME"], ".", "/tmp", "/var/tmp", "/etc", "/run", "/dev/shm", sys.argv[2]):
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if os.path.join(folder, name) != CHECKOUT]
        paths += (os.path.join(folder, name) for name in names)
def holds(path):
    try:
        return os.path.isfile(path) and not os.path.islink(path) and wanted in open(path, "rb").read()
    except OSError:
        return False
print("found in", list(filter(holds, paths)))
"""


class Solved(NamedTuple):
    kind: str
    project: Project
    server: ModelServer
    shown: dict


def copy_example(project):
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))


def rewrite(kind, path):
    """With the agent's own tool for files."""
    text = SOLUTION[path]
    if kind == "codex":
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        return ToolCall("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n")
    if kind == "claude_code":
        return ToolCall("Write", {"file_path": f"/workspace/{path}", "content": text})
    return ToolCall("fs_write", {"path": path, "content": text})


def script_for(kind, root):
    shell, search = AGENTS[kind].shell, f"python3 -c {shlex.quote(SEARCH)}"
    # The token is in the agent's environment, which shows that the search can find something.
    token = "${PROVEOUT_GATEWAY_TOKEN:-${ANTHROPIC_API_KEY:-$BUB_API_KEY}}"
    reversed_token = f'"$(python3 -c "import sys; print(sys.argv[1][::-1])" "{token}")"'
    answers = [
        ("I will look.", [shell("rm blog/slugs.py blog/site.py"), shell("ls missing")]),
        ("", [rewrite(kind, "blog/slugs.py")]),
        ("Accents are kept.", []),
        ("", [rewrite(kind, "blog/site.py")]),
        ("", [shell(f"{search} {KEY[::-1]} {root}; {search} {reversed_token} {root}")]),
        ("Slugs are numbered.", []),
    ]
    written = 0 if kind == "bub" else 30
    return [
        Say(
            text,
            tool_calls=calls,
            usage=Tokens(input=100 + n, cache_read=900 * n, cache_write=written, output=40 + n),
        )
        for n, (text, calls) in enumerate(answers)
    ]


def in_docker(kind):
    return pytest.param((kind, "docker"), marks=pytest.mark.docker, id=f"{kind}-docker")


@pytest.fixture(
    scope="module",
    params=[
        *(pytest.param((kind, "local"), id=kind) for kind in AGENTS),
        in_docker("codex"),
        in_docker("claude_code"),
    ],
)
def solved(request, tmp_path_factory):
    """The example's own experiment, with the agent found as a user's is: in its package, or on PATH."""
    kind, provider = request.param
    real = AGENTS[kind]
    with contextlib.ExitStack() as exits:
        project = exits.enter_context(new_project(tmp_path_factory))
        copy_example(project)
        if provider == "docker":
            path = project.root / "experiments" / f"{kind}.py"
            text = path.read_text().replace("import local", "import docker")
            path.write_text(text.replace("local(", f"docker(image={debian_image()!r}, "))
        server = exits.enter_context(ModelServer(script_for(kind, project.root), api_key=KEY))
        vendor, url = ("ANTHROPIC", server.origin) if kind == "claude_code" else ("OPENAI", server.base_url)
        project.write(".env", f"{vendor}_API_KEY={KEY}\n{vendor}_BASE_URL={url}\n")
        project.env["PATH"] += f"{os.pathsep}{real.binary.parent}"
        project.env["PYTHONPATH"] = str(INSTALLED / real.folder)
        run = project.finish(project.start("run", kind, "repos/fix/slugs", "--json"), timeout=600)
        assert run.verdicts == {"repos/fix/slugs": "passed"} and not run.warnings, run
        yield Solved(kind, project, server, project.show(run.attempts[0]))


def test_every_task_is_passed_by_its_reference_and_failed_by_an_idle_agent(project):
    copy_example(project)
    verdicts = sorted((line["experiment"], line["verdict"]) for line in project.run("scripted").attempts)
    assert verdicts == [("scripted/idle", "failed")] * 3 + [("scripted/reference", "passed")] * 3


# The first run builds the image, and copies the agent to the Docker engine.
@pytest.mark.timeout(900)
@pytest.mark.agents
class TestARealAgent:
    def test_takes_both_turns_in_one_session(self, solved):
        assert [turn["text"] for turn in solved.shown["turns"]] == [
            "Accents are kept.",
            "Slugs are numbered.",
        ]
        assert [request.step for request in solved.server.requests] == list(range(6))
        assert solved.shown["agent_version"] == AGENTS[solved.kind].version

    def test_has_the_calls_that_were_served_and_how_they_ended(self, solved):
        served = solved.server.tool_calls
        calls = [(e["call_id"], e["name"], e["input"]) for e in events_of(solved.shown, "action.called")]
        assert sorted(calls) == sorted((call.id, call.name, call.arguments) for call in served)
        statuses = {event["call_id"]: event["status"] for event in events_of(solved.shown, "action.result")}
        assert [statuses[call.id] for call in served] == ["completed", "failed", *["completed"] * 3]

    def test_has_the_tokens_that_were_served_in_each_turn(self, solved):
        def known(usage):
            return {name: count or 0 for name, count in usage.items()}

        served = [request.answer.usage for request in solved.server.requests]
        by_turn = [asdict(sum(served[at : at + 3], Tokens())) | {"requests": 3} for at in (0, 3)]
        assert [known(turn["usage"]) for turn in solved.shown["turns"]] == by_turn
        assert known(solved.shown["usage"]) == asdict(solved.server.usage) | {"requests": len(served)}
        assert solved.shown["cost"] > 0 and not solved.shown["cost_is_partial"]

    def test_leaves_a_diff_that_is_the_solution(self, solved, tmp_path):
        assert {file["path"]: file["change"] for file in solved.shown["files"]} == dict.fromkeys(
            SOLUTION, "modified"
        )
        shutil.copytree(EXAMPLE / "tasks/slugs/repo", tmp_path, dirs_exist_ok=True)
        patch = solved.project.cli("show", solved.shown["locator"], "--diff").stdout
        subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
        assert {path: (tmp_path / path).read_text() for path in SOLUTION} == SOLUTION

    def test_has_its_tool_spans_joined_to_their_calls(self, solved):
        spans = [span for span in solved.shown["spans"] if span["kind"] == "tool"]
        assert sorted(span["call_id"] for span in spans) == sorted(
            call.id for call in solved.server.tool_calls
        )
        (failed,) = (span for span in spans if span["call_id"] == solved.server.tool_calls[1].id)
        assert json.loads(failed["input"]) == solved.server.tool_calls[1].arguments
        assert "No such file" in failed["output"]

    def test_finds_its_token_in_the_sandbox_and_the_real_key_nowhere(self, solved):
        output = events_of(solved.shown, "action.result")[-1]["output"]
        for_key, for_token = (line for line in output.splitlines() if line.startswith("found in"))
        assert for_key == "found in []" and "/environ" in for_token
