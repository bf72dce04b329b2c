"""The coding agents of `proveout.agents`."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from proveout._project import arguments
from proveout._project.arguments import DeclarationError
from proveout._sdk.agent import BuiltinAgent
from proveout._sdk.upstream import upstream, web_address
from proveout_common.text.i18n import N_

HostPath: TypeAlias = str | os.PathLike[str]
McpServers: TypeAlias = Mapping[str, Mapping[str, Any]]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_SERVER_KEYS = {"command": ("command", "args", "env"), "url": ("url", "headers")}


@arguments.spellchecked("codex()")
def codex(
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    binary: HostPath | None = None,
    effort: str | None = None,
    mcp_servers: McpServers | None = None,
    skills: Sequence[HostPath] | None = None,
    env: Mapping[str, str] | None = None,
    allow_unisolated: bool = False,
) -> BuiltinAgent:
    """OpenAI's Codex. It runs in the experiment's sandbox, and reaches its model through the gateway.

    Args:
        base_url: The model API, as the vendor's SDK takes it.
        api_key_env: The host's variable that holds the key. The agent never sees the key.
        binary: The program, on the host. By default the installed package's, or else the image's.
        effort: The reasoning effort, in the agent's own words, such as "high".
        mcp_servers: By name: `command`, `args` and `env`, or else `url` and `headers`.
        skills: Folders of the host, each with a SKILL.md.
        env: Variables for the agent, beside the sandbox's.
        allow_unisolated: Lets it run, with no permission prompts, in a sandbox that reaches your files.
    """
    return _coding_agent("codex", "codex", **locals())


@arguments.spellchecked("claude_code()")
def claude_code(
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    binary: HostPath | None = None,
    effort: str | None = None,
    mcp_servers: McpServers | None = None,
    skills: Sequence[HostPath] | None = None,
    env: Mapping[str, str] | None = None,
    allow_unisolated: bool = False,
) -> BuiltinAgent:
    """Anthropic's Claude Code. The arguments are those of `codex`."""
    return _coding_agent("claude_code", "claude_code", **locals())


@arguments.spellchecked("bub()")
def bub(
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    binary: HostPath | None = None,
    effort: str | None = None,
    mcp_servers: McpServers | None = None,
    skills: Sequence[HostPath] | None = None,
    env: Mapping[str, str] | None = None,
    allow_unisolated: bool = False,
) -> BuiltinAgent:
    """bub. The arguments are those of `codex`, and the experiment must name a model."""
    return _coding_agent("bub", "bub", **locals())


@arguments.spellchecked("adapter()")
def adapter(
    name: str,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    binary: HostPath | None = None,
    effort: str | None = None,
    mcp_servers: McpServers | None = None,
    skills: Sequence[HostPath] | None = None,
    env: Mapping[str, str] | None = None,
    allow_unisolated: bool = False,
) -> BuiltinAgent:
    """The coding agent that an installed package names in the entry points `proveout.agents`.

    The other arguments are those of `codex`.
    """
    return _coding_agent("adapter", **locals())


def _coding_agent(kind: str, name: str, **given: Any) -> BuiltinAgent:
    checks = {"effort": arguments.text, "mcp_servers": mcp_server_table, "env": arguments.variables}
    options = {key: arguments.optional(check, key, given[key]) for key, check in checks.items()}
    options |= upstream(given["base_url"], given["api_key_env"])
    return BuiltinAgent(
        kind,
        arguments.text("name", name),
        {key: value for key, value in options.items() if value},
        needs_sandbox=True,
        binary=arguments.optional(_path, "binary", given["binary"]) or "",
        skills=arguments.optional(_skills, "skills", given["skills"]) or {},
        allow_unisolated=arguments.boolean("allow_unisolated", given["allow_unisolated"]),
    )


def _path(name: str, value: object) -> str:
    return os.path.expanduser(arguments.path(name, value))


def _skills(name: str, value: object) -> dict[str, str]:
    """By name, which is the folder's."""
    if not isinstance(value, list | tuple):
        raise arguments.wrong(name, 'a list of folders, such as ["skills/review"]', value)
    skills: dict[str, str] = {}
    for folder in (_path(name, one) for one in value):
        skill = os.path.basename(os.path.normpath(folder))
        if not _NAME.fullmatch(skill):
            problem = N_(
                "A skill is named after its folder, with letters, digits, - and _. {given} is not."
            ).format(given=repr(folder))
            raise DeclarationError(problem, name)
        if skills.setdefault(skill, folder) != folder:
            message = N_("Two skills have the name {name}. Rename one's folder.")
            raise DeclarationError(message.format(name=repr(skill)), name)
    return skills


def mcp_server_table(name: str, value: object) -> dict[str, dict[str, object]]:
    """No message shows a whole server, since it may hold a secret."""
    if not isinstance(value, Mapping):
        raise DeclarationError(f"{name} must be a mapping of names to servers.", name)
    for server in value:
        if not isinstance(server, str) or not _NAME.fullmatch(server):
            message = N_("An MCP server's name has letters, digits, - and _, not {given}.")
            raise DeclarationError(message.format(given=repr(server)), name)
    try:
        return {server: _mcp_server(f"{name}[{server!r}]", settings) for server, settings in value.items()}
    except DeclarationError as error:
        raise DeclarationError(str(error), name) from None


def _mcp_server(label: str, settings: object) -> dict[str, object]:
    if not isinstance(settings, Mapping) or ("command" in settings) == ("url" in settings):
        raise DeclarationError(f"{label} must be a mapping with either a command or a url.")
    known = _SERVER_KEYS["url" if "url" in settings else "command"]
    checks = {"command": arguments.text, "args": _words, "url": web_address}
    for key in settings:
        if key not in known:
            raise DeclarationError(arguments.unknown_name(f"{label} has no setting {key!r}.", key, known))
    return {key: checks.get(key, arguments.variables)(f"{label}[{key!r}]", settings[key]) for key in settings}


def _words(name: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple) or not all(isinstance(word, str) for word in value):
        raise DeclarationError(f"{name} must be a list of strings.")
    return list(value)
