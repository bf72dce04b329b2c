"""Built-in agents, for `Experiment(agent=...)`.

Each function checks its arguments where the user wrote them, and puts them in its message of agents.proto.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

from proveout._project import arguments
from proveout._project.arguments import DeclarationError
from proveout._sdk.agent import BuiltinAgent
from proveout_common.rpc.addresses import split_web_url
from proveout_common.text.i18n import N_
from proveout_protos import agents_pb2

__all__ = ["acp", "adapter", "bub", "chat", "claude_code", "codex", "command", "http"]

HostPath: TypeAlias = str | os.PathLike[str]
McpServers: TypeAlias = Mapping[str, Mapping[str, Any]]
_Vendor: TypeAlias = Literal["openai", "anthropic", "azure", "gemini", "bedrock"]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_SERVER_KEYS = {"command": ("command", "args", "env"), "url": ("url", "headers")}
_OWN_PARAMETERS = ("model", "messages", "system", "stream", "n")
_OWN_IN_RESPONSES = ("input", "instructions", "background", "previous_response_id", "conversation")
_OWN_PARAMETERS_BY_API = {
    "responses": _OWN_IN_RESPONSES,
    "azure-responses": _OWN_IN_RESPONSES,
    "gemini": ("contents", "systemInstruction", "system_instruction"),
}


@arguments.spellchecked("command()")
def command(
    argv: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None = None,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    api: _Vendor | None = None,
    version: str | None = None,
) -> BuiltinAgent:
    """Any program as an agent. It runs in the experiment's sandbox, once for each turn.

    Args:
        argv: The program and its arguments. No shell reads them.
        env: Variables for it, beside the sandbox's.
        base_url: A model API. With this, `api_key_env` or `api`, the program reaches it through the gateway.
        api_key_env: The host's variable that holds the key. The program never sees the key.
        api: The vendor whose usual variables apply, and whose own paths are forwarded too.
        version: Change it after a change that proveout cannot see, so that old results are not reused.
    """
    options = agents_pb2.CommandOptions(
        argv=arguments.program("argv", argv),
        env=arguments.optional(arguments.variables, "env", env),
        api=arguments.optional(arguments.vendor, "api", api) or "",
        **_upstream(base_url, api_key_env),
    )
    version = arguments.optional(arguments.text, "version", version) or ""
    return BuiltinAgent("command", "command", options, needs_sandbox=True, version=version)


@arguments.spellchecked("acp()")
def acp(
    argv: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None = None,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    api: _Vendor | None = None,
    mcp_servers: McpServers | None = None,
    auth_method: str | None = None,
    allow_unisolated: bool = False,
    version: str | None = None,
) -> BuiltinAgent:
    """A program that speaks the Agent Client Protocol on stdio. It runs in the experiment's sandbox.

    Args:
        argv: The program and its arguments. No shell reads them.
        env: Variables for it, beside the sandbox's.
        base_url: A model API. With this, `api_key_env` or `api`, the program reaches it through the gateway.
        api_key_env: The host's variable that holds the key. The program never sees the key.
        api: The vendor whose usual variables apply, and whose own paths are forwarded too.
        mcp_servers: By name: `command`, `args` and `env`, or else `url` and `headers`.
        auth_method: The id of one of the agent's ways to authenticate, if it wants to be told.
        allow_unisolated: Lets it run, with every permission granted, in a sandbox that reaches your files.
        version: Change it after a change that proveout cannot see, so that old results are not reused.
    """
    options = agents_pb2.AcpOptions(
        argv=arguments.program("argv", argv),
        env=arguments.optional(arguments.variables, "env", env),
        mcp_servers=arguments.optional(_mcp_servers, "mcp_servers", mcp_servers),
        auth_method=arguments.optional(arguments.text, "auth_method", auth_method) or "",
        api=arguments.optional(arguments.vendor, "api", api) or "",
        **_upstream(base_url, api_key_env),
    )
    is_allowed = arguments.boolean("allow_unisolated", allow_unisolated)
    version = arguments.optional(arguments.text, "version", version) or ""
    return BuiltinAgent(
        "acp", "acp", options, needs_sandbox=True, allow_unisolated=is_allowed, version=version
    )


@arguments.spellchecked("http()")
def http(
    url: str,
    *,
    api_key_env: str | None = None,
    api_key_header: str | None = None,
    headers: Mapping[str, str] | None = None,
    version: str | None = None,
) -> BuiltinAgent:
    """A deployed agent. Each turn is one POST of JSON to `url`.

    Args:
        api_key_env: The variable that holds its key, which is sent as a bearer token.
        api_key_header: The header that takes the key instead, such as "x-api-key".
        headers: More headers for each request.
        version: Results are reused only if it has one. Change it with each deployment.
    """
    if "@" in urlsplit(_web_address("url", url)).netloc:
        message = N_("url holds a password. Name the key's variable in api_key_env instead.")
        raise DeclarationError(message, "url")
    if api_key_header is not None and api_key_env is None:
        raise DeclarationError(N_("api_key_header needs api_key_env, which names the key."), "api_key_header")
    options = agents_pb2.HttpOptions(
        url=url.strip(),
        api_key_header=arguments.optional(arguments.header_name, "api_key_header", api_key_header) or "",
        headers=arguments.optional(arguments.headers, "headers", headers),
        api_key_env=arguments.optional(arguments.key_variable, "api_key_env", api_key_env) or "",
    )
    version = arguments.optional(arguments.text, "version", version)
    return BuiltinAgent("http", "http", options, needs_sandbox=False, version=version or "")


@arguments.spellchecked("chat()")
def chat(
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    api: _Vendor | Literal["responses", "azure-responses"] | None = None,
    system: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> BuiltinAgent:
    """The experiment's model, bare. Each turn is one request, with the session's history.

    Args:
        base_url: The model API, as the vendor's SDK takes it.
        api_key_env: The variable that holds the key.
        api: By default Chat Completions or Messages, as `base_url` and the model's name suggest.
        system: The system prompt.
        parameters: More fields for each request, such as {"temperature": 0}.
        headers: More headers for each request.
    """
    options = agents_pb2.ChatOptions(
        api=arguments.optional(arguments.api, "api", api) or "",
        system=arguments.optional(arguments.text, "system", system) or "",
        parameters_json="" if parameters is None else _parameters("parameters", parameters, api or ""),
        headers=arguments.optional(arguments.headers, "headers", headers),
        **_upstream(base_url, api_key_env),
    )
    return BuiltinAgent("chat", "chat", options, needs_sandbox=False)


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
    options = agents_pb2.CodingOptions(
        effort=arguments.optional(arguments.text, "effort", given["effort"]) or "",
        mcp_servers=arguments.optional(_mcp_servers, "mcp_servers", given["mcp_servers"]),
        env=arguments.optional(arguments.variables, "env", given["env"]),
        **_upstream(given["base_url"], given["api_key_env"]),
    )
    return BuiltinAgent(
        kind,
        arguments.text("name", name),
        options,
        needs_sandbox=True,
        binary=arguments.optional(_path, "binary", given["binary"]) or "",
        skills=arguments.optional(_skills, "skills", given["skills"]) or {},
        allow_unisolated=arguments.boolean("allow_unisolated", given["allow_unisolated"]),
    )


def _upstream(base_url: object, api_key_env: object) -> dict[str, Any]:
    """The options that name a model API. No message shows a value, since a key may have been put there."""
    return {
        "base_url": arguments.optional(_web_address, "base_url", base_url),
        "api_key_env": arguments.optional(arguments.key_variable, "api_key_env", api_key_env),
    }


def _web_address(name: str, value: object) -> str:
    address = arguments.text(name, value)
    if split_web_url(address) is None:
        raise DeclarationError(f"{name} must be a URL that starts with http:// or https://.", name)
    return address


def _path(name: str, value: object) -> str:
    return os.path.expanduser(arguments.path(name, value))


def _skills(name: str, value: object) -> dict[str, str]:
    """Each skill's folder by its name, which is the folder's own."""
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


def _mcp_servers(name: str, value: object) -> list[agents_pb2.McpServer]:
    """Checks the MCP servers. No message shows a whole server, since it may hold a secret."""
    if not isinstance(value, Mapping):
        raise DeclarationError(f"{name} must be a mapping of names to servers.", name)
    for server in value:
        if not isinstance(server, str) or not _NAME.fullmatch(server):
            message = N_("An MCP server's name has letters, digits, - and _, not {given}.")
            raise DeclarationError(message.format(given=repr(server)), name)
    try:
        return [_mcp_server(server, f"{name}[{server!r}]", settings) for server, settings in value.items()]
    except DeclarationError as error:
        raise DeclarationError(str(error), name) from None


def _mcp_server(name: str, label: str, settings: object) -> agents_pb2.McpServer:
    if not isinstance(settings, Mapping) or ("command" in settings) == ("url" in settings):
        raise DeclarationError(f"{label} must be a mapping with either a command or a url.")
    known = _SERVER_KEYS["url" if "url" in settings else "command"]
    checks = {"command": arguments.text, "args": _words, "url": _web_address}
    for key in settings:
        if key not in known:
            raise DeclarationError(arguments.unknown_name(f"{label} has no setting {key!r}.", key, known))
    fields: dict[str, Any] = {
        key: checks.get(key, arguments.variables)(f"{label}[{key!r}]", settings[key]) for key in settings
    }
    return agents_pb2.McpServer(name=name, given_empty=[key for key in fields if not fields[key]], **fields)


def _words(name: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple) or not all(isinstance(word, str) for word in value):
        raise DeclarationError(f"{name} must be a list of strings.")
    return list(value)


def _parameters(name: str, value: object, api: str) -> str:
    if not isinstance(value, Mapping):
        raise arguments.wrong(name, 'a mapping, such as {"temperature": 0}', value)
    for field in (*_OWN_PARAMETERS, *_OWN_PARAMETERS_BY_API.get(api, ())):
        if field in value:
            message = N_("{name} cannot have {field}, which chat() decides itself.")
            raise DeclarationError(message.format(name=name, field=repr(field)), name)
    try:
        encoded = json.dumps(dict(value), allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        message = N_("{name} must hold only JSON values: {error}")
        raise DeclarationError(message.format(name=name, error=error), name) from None
    return encoded.decode() if value else ""
