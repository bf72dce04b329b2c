"""Built-in agents, for `Experiment(agent=...)`."""

import os
from collections.abc import Mapping, Sequence

from proveout._project import arguments
from proveout._sdk.agent import BuiltinAgent
from proveout._sdk.coding_agents import adapter, bub, claude_code, codex
from proveout._sdk.protocol_agents import acp, chat, http
from proveout._sdk.upstream import upstream

__all__ = ["acp", "adapter", "bub", "chat", "claude_code", "codex", "command", "http"]


@arguments.spellchecked("command()")
def command(
    argv: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None = None,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    version: str | None = None,
) -> BuiltinAgent:
    """Any program as an agent. It runs in the experiment's sandbox, once for each turn.

    Args:
        argv: The program and its arguments. No shell reads them.
        env: Variables for it, beside the sandbox's.
        base_url: A model API. With this or `api_key_env`, the program reaches it through the gateway.
        api_key_env: The host's variable that holds the key. The program never sees the key.
        version: Change it after a change that proveout cannot see, so that old results are not reused.
    """
    words = arguments.program("argv", argv)
    options = {"argv": words, "env": arguments.optional(arguments.variables, "env", env) or {}}
    options |= upstream(base_url, api_key_env)
    version = arguments.optional(arguments.text, "version", version) or ""
    return BuiltinAgent("command", "command", options, needs_sandbox=True, version=version)
