"""Built-in agents, for `Experiment(agent=...)`."""

import os
from collections.abc import Mapping, Sequence

from proveout._sdk import arguments
from proveout._sdk.agent import BuiltinAgent
from proveout._sdk.coding_agents import adapter, bub, claude_code, codex
from proveout._sdk.upstream import upstream

__all__ = ["adapter", "bub", "claude_code", "codex", "command"]


@arguments.spellchecked("command()")
def command(
    argv: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None = None,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
) -> BuiltinAgent:
    """Any program as an agent. It runs in the experiment's sandbox, once for each turn.

    Args:
        argv: The program and its arguments. No shell reads them.
        env: Variables for it, beside the sandbox's.
        base_url: A model API. With this or `api_key_env`, the program reaches it through the gateway.
        api_key_env: The host's variable that holds the key. The program never sees the key.
    """
    wanted = 'a list of strings, such as ["python3", "agent.py"]'
    if not isinstance(argv, list | tuple) or not argv:
        raise arguments.wrong("argv", wanted, argv)
    words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in argv]
    if not words[0] or not all(isinstance(word, str) and "\0" not in word for word in words):
        raise arguments.wrong("argv", wanted, argv)
    options = {"argv": words, "env": arguments.optional(arguments.variables, "env", env) or {}}
    return BuiltinAgent("command", "command", options | upstream(base_url, api_key_env), needs_sandbox=True)
