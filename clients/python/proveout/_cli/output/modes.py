"""Picks the renderer for a run. Only the chosen one is imported."""

from collections.abc import Mapping
from pathlib import Path

from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderer import Renderer
from proveout._cli.output.terminal import Descriptor


def choose_renderer(
    mode: str, invocation: Invocation, output: Descriptor, environ: Mapping[str, str], root: Path
) -> Renderer:
    if mode == "json":
        from proveout._cli.output.json_lines import JsonRenderer

        return JsonRenderer()
    on_github = _is_set(environ, "GITHUB_ACTIONS")
    if mode == "auto":
        mode = "ci" if is_in_ci(environ) else "human" if output.is_terminal else "agent"
    if mode == "human":
        from proveout._cli.output.human import HumanRenderer

        return HumanRenderer(invocation, output.style, can_redraw=output.can_redraw)
    if mode == "ci" and on_github:
        from proveout._cli.output.github import GithubRenderer

        return GithubRenderer(invocation, environ, root)
    from proveout._cli.output.agent import AGENT_HEARTBEAT, CI_HEARTBEAT, AgentRenderer

    return AgentRenderer(invocation, CI_HEARTBEAT if mode == "ci" else AGENT_HEARTBEAT)


def is_in_ci(environ: Mapping[str, str]) -> bool:
    return _is_set(environ, "GITHUB_ACTIONS") or _is_set(environ, "CI")


def _is_set(environ: Mapping[str, str], name: str) -> bool:
    return environ.get(name, "").lower() not in ("", "0", "false")
