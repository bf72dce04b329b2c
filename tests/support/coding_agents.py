"""The real coding agents that tools/install_agents brings, and projects that run them."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import pytest

from proveout.testing import ToolCall
from tests.support.bubblewrap import need_bubblewrap
from tests.support.gateways import KEY, KEY_VARIABLE
from tests.support.manual import blocks
from tests.support.project import Project

CHECKOUT = Path(__file__).resolve().parents[2]
INSTALLED = CHECKOUT / ".cache" / "agents"


class Real(NamedTuple):
    folder: str
    program: str
    version: str
    model: str
    # Its shell tool, and that tool's argument.
    tool: str
    argument: str

    @property
    def binary(self):
        if not (INSTALLED / f"{self.folder}.installed").exists():
            pytest.skip(f"{self.folder} is not installed: run tools/install_agents")
        return INSTALLED / self.folder / self.program

    def shell(self, script):
        return ToolCall(self.tool, {self.argument: script})


AGENTS = {
    "codex": Real("codex", "codex_cli_bin/bin/codex", "0.167.0", "gpt-5.5", "exec_command", "cmd"),
    "claude_code": Real(
        "claude-code", "claude_agent_sdk/_bundled/claude", "2.1.358", "claude-sonnet-4-5", "Bash", "command"
    ),
    "bub": Real("bub", "bin/bub", "0.5.1", "gpt-5.5", "bash", "command"),
}
MINI = Real("mini", "bin/mini", "2.4.6", "gpt-5.5", "bash", "command")


def new_project(tmp_path_factory):
    """For a fixture of a whole module. Its key is in .env, as a user's is."""
    need_bubblewrap()
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("proveout.toml", "max_concurrency = 4")
    project.write(".env", f"{KEY_VARIABLE}={KEY}")
    return contextlib.closing(project)


def write_experiment(project, name, kind, server, *, agent="", model="", settings=""):
    """The experiment's sandbox has no network, so the agent can reach nothing but the gateway."""
    real = AGENTS[kind]
    project.write(
        f"experiments/{name}.py",
        f"""
        from proveout import Experiment, agents, sandboxes

        agent = agents.{kind}(
            binary="{real.binary}", base_url="{server.base_url}", api_key_env="{KEY_VARIABLE}", {agent}
        )
        sandbox = sandboxes.local(network=False)
        experiment = Experiment(agent=agent, model="{model or real.model}", sandbox=sandbox, {settings})
        """,
    )


def events_of(shown, type):
    return [event for turn in shown["turns"] for event in turn["events"] if event["type"] == type]


def documented_adapter():
    """The Python and the TOML of the adapter with which docs/reference/agents.md ends."""
    return [block.text for block in blocks("docs/reference/agents.md", "python", "toml")[-2:]]
