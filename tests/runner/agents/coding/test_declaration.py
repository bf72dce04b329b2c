"""What is refused before a coding agent starts, what counts for reuse, and programs that misbehave.

A shell script that prints Codex's lines is the binary here: no model is involved.
"""

import json
import sys

import pytest

from proveout.agents import claude_code, codex
from proveout.testing import ModelServer
from proveout_runner.agents.coding.bub import Bub
from proveout_runner.agents.coding.installation import not_found
from tests.support.bubblewrap import WITHOUT_ISOLATION, need_bubblewrap
from tests.support.docker_images import busybox_image

LINES = [
    {"type": "thread.started", "thread_id": "one"},
    {"type": "item.completed", "item": {"id": "item_0", "type": "agent_message", "text": "Done."}},
    {"type": "turn.completed", "usage": {"input_tokens": 10, "output_tokens": 2}},
]
ANSWER = "".join(f"echo '{json.dumps(line)}'\n" for line in LINES)


@pytest.fixture
def project(project):
    with ModelServer([]) as server:
        project.env |= {"OPENAI_API_KEY": "a-key-that-is-never-sent", "OPENAI_BASE_URL": server.base_url}
        yield project
    assert not server.requests


def write_program(project, name, body):
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo "codex-cli 9.1.0" && exit\n{body}'
    project.write(name, script).chmod(0o755)


def write_experiment(project, name, agent, sandbox="local()"):
    project.write(
        "evals/task.py",
        """
        from proveout import evaluation

        @evaluation
        async def ask(t):
            await t.send("Go.")
            t.message_includes("Done.")
        """,
    )
    project.write(
        f"experiments/{name}.py",
        f"""
        from proveout import Experiment
        from proveout.agents import bub, codex
        from proveout.sandboxes import docker, local

        experiment = Experiment(agent={agent}, sandbox={sandbox})
        """,
    )


def by_experiment(run):
    return {line["experiment"]: line for line in run.attempts}


def test_an_unisolated_sandbox_is_refused_unless_the_user_allows_it(project, tmp_path):
    for name in ("careful", "bold"):
        write_program(project, f"bin/{name}", f"touch {tmp_path / name}\n{ANSWER}")
        write_experiment(project, name, f"codex(binary='bin/{name}', allow_unisolated={name == 'bold'})")
    attempts = by_experiment(project.run(env=WITHOUT_ISOLATION))
    error = attempts["careful"]["error"]
    assert error["code"] == "provider-unavailable" and "allow_unisolated=True" in error["message"]
    assert not (tmp_path / "careful").exists()
    assert attempts["bold"]["verdict"] == "passed" and (tmp_path / "bold").exists()


def test_the_binary_and_the_skills_count_for_reuse_and_their_paths_do_not(project):
    def reason():
        (planned,) = (line for line in project.run("--dry-run").lines if line["type"] == "plan")
        return planned["reason"]

    need_bubblewrap()
    write_program(project, "bin/codex", ANSWER)
    project.write("skills/review/SKILL.md", "Be kind.")
    write_experiment(project, "main", "codex(binary='bin/codex', skills=['skills/review'])")
    (attempt,) = project.run().attempts
    assert (attempt["verdict"], attempt["agent_version"]) == ("passed", "9.1.0")

    (project.root / "bin").rename(project.root / "tools")
    write_experiment(project, "main", "codex(binary='tools/codex', skills=['skills/review'])")
    assert project.run().attempts[0]["reused"]

    write_program(project, "tools/codex", f"true\n{ANSWER}")
    project.write("skills/review/SKILL.md", "Be strict.")
    assert "agent version" in (said := reason()) and "skill review" in said


def test_odd_output_is_kept_and_a_program_that_crashes_or_is_no_agent_is_an_error(project):
    need_bubblewrap()
    bodies = {
        "chatty": f"echo 'Update available!'\n{ANSWER}",
        "crash": "echo 'Out of luck' >&2; exit 7",
        "mute": "true",
    }
    for name, body in bodies.items():
        write_program(project, f"bin/{name}", body)
        write_experiment(project, name, f"codex(binary='bin/{name}')")
    run = project.run()
    chatty, crash, mute = (by_experiment(run)[name] for name in bodies)
    assert chatty["verdict"] == "passed" and "Update available!" in json.dumps(project.show(chatty)["log"])
    assert [line["code"] for line in run.warnings] == ["agent-output-unread"]
    assert crash["error"]["code"] == mute["error"]["code"] == "agent-exited"
    assert "code 7" in crash["error"]["message"] and "Out of luck" in crash["error"]["message"]
    assert "without a transcript" in mute["error"]["message"]


@pytest.mark.docker
def test_with_no_copy_on_the_host_the_images_is_used(project):
    write_program(project, "image/codex", ANSWER)
    project.write("image/Dockerfile", f"FROM {busybox_image()}\nCOPY codex /bin/codex\n")
    write_experiment(project, "with", "codex()", "docker(dockerfile='image/Dockerfile')")
    write_experiment(project, "without", "codex()", f"docker(image={busybox_image()!r})")
    attempts = by_experiment(project.run())
    assert (attempts["with"]["verdict"], attempts["with"]["agent_version"]) == ("passed", "9.1.0")
    assert attempts["without"]["error"]["code"] == "agent-not-found"


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        ("codex()", "Install the package openai-codex-cli-bin"),
        ("codex(binary='missing')", "missing is not an executable file"),
        ("codex(skills=['evals'])", "no SKILL.md in evals"),
        ("bub()", "no model of its own"),
    ],
)
def test_an_agent_that_cannot_start_stops_the_run(project, agent, said):
    write_experiment(project, "main", agent)
    run = project.run()
    assert run.code == 2 and not run.attempts and said in run.result["error"]["message"], run


def test_nobody_is_told_to_install_bub_on_a_python_that_would_get_an_old_one():
    message = not_found(Bub(), "bub").error.message
    assert ("beside proveout" in message) == (sys.version_info >= (3, 12)) and "binary=" in message


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"efort": "low"}, "Did you mean 'effort'"),
        ({"api_key_env": "sk-1234"}, "not the key"),
        ({"binary": 3}, "binary must be a string"),
        ({"skills": "skills/review"}, "a list of folders"),
        ({"skills": ["a/review", "b/review/"]}, "Two skills"),
        ({"skills": [".."]}, "named after its folder"),
        ({"mcp_servers": {"a b": {"command": "x"}}}, "server's name"),
        ({"mcp_servers": {"a": {"args": []}}}, "either a command or a url"),
        ({"mcp_servers": {"a": {"command": "x", "args": "-v"}}}, "a list of strings"),
        ({"mcp_servers": {"a": {"url": "https://example.com", "header": {}}}}, "Did you mean 'headers'"),
        ({"allow_unisolated": "no"}, "true or false"),
    ],
)
def test_a_wrong_argument_is_named(arguments, said):
    for make in (codex, claude_code):
        with pytest.raises(TypeError, match=said):
            make(**arguments)
