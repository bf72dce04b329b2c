"""The agents of `proveout.agents` that are reached by a protocol."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal
from urllib.parse import urlsplit

from proveout._project import arguments
from proveout._project.arguments import DeclarationError
from proveout._sdk.agent import BuiltinAgent
from proveout._sdk.coding_agents import McpServers, mcp_server_table
from proveout._sdk.upstream import upstream, web_address
from proveout_common.text.i18n import N_

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_OWN_PARAMETERS = ("model", "messages", "system", "stream", "n")


@arguments.spellchecked("acp()")
def acp(
    argv: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None = None,
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    mcp_servers: McpServers | None = None,
    auth_method: str | None = None,
    allow_unisolated: bool = False,
    version: str | None = None,
) -> BuiltinAgent:
    """A program that speaks the Agent Client Protocol on stdio. It runs in the experiment's sandbox.

    Args:
        argv: The program and its arguments. No shell reads them.
        env: Variables for it, beside the sandbox's.
        base_url: A model API. With this or `api_key_env`, the program reaches it through the gateway.
        api_key_env: The host's variable that holds the key. The program never sees the key.
        mcp_servers: By name: `command`, `args` and `env`, or else `url` and `headers`.
        auth_method: The id of one of the agent's ways to authenticate, if it wants to be told.
        allow_unisolated: Lets it run, with every permission granted, in a sandbox that reaches your files.
        version: Change it after a change that proveout cannot see, so that old results are not reused.
    """
    options = _given(
        argv=arguments.program("argv", argv),
        env=arguments.optional(arguments.variables, "env", env),
        mcp_servers=arguments.optional(mcp_server_table, "mcp_servers", mcp_servers),
        auth_method=arguments.optional(arguments.text, "auth_method", auth_method),
        **upstream(base_url, api_key_env),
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
        version: Change it with each deployment, so that old results are not reused.
    """
    if "@" in urlsplit(web_address("url", url)).netloc:
        message = N_("url holds a password. Name the key's variable in api_key_env instead.")
        raise DeclarationError(message, "url")
    if api_key_header is not None and api_key_env is None:
        raise DeclarationError(N_("api_key_header needs api_key_env, which names the key."), "api_key_header")
    options = _given(
        url=url.strip(),
        api_key_header=arguments.optional(_header_name, "api_key_header", api_key_header),
        headers=arguments.optional(_headers, "headers", headers),
        **upstream(None, api_key_env),
    )
    version = arguments.optional(arguments.text, "version", version)
    return BuiltinAgent("http", "http", options, needs_sandbox=False, version=version or "")


@arguments.spellchecked("chat()")
def chat(
    *,
    base_url: str | None = None,
    api_key_env: str | None = None,
    api: Literal["openai", "anthropic"] | None = None,
    system: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> BuiltinAgent:
    """The experiment's model, bare. Each turn is one request, with the session's history.

    Args:
        base_url: The model API, as the vendor's SDK takes it.
        api_key_env: The variable that holds the key.
        api: Chat Completions or Messages. By default it is told from `base_url` and the model's name.
        system: The system prompt.
        parameters: More fields for each request, such as {"temperature": 0}.
        headers: More headers for each request.
    """
    if api not in (None, "openai", "anthropic"):
        raise arguments.wrong("api", '"openai" or "anthropic"', api)
    options = _given(
        api=api,
        system=arguments.optional(arguments.text, "system", system),
        parameters=arguments.optional(_parameters, "parameters", parameters),
        headers=arguments.optional(_headers, "headers", headers),
        **upstream(base_url, api_key_env),
    )
    return BuiltinAgent("chat", "chat", options, needs_sandbox=False)


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value}


def _header_name(name: str, value: object) -> str:
    is_name = isinstance(value, str) and _HEADER_NAME.fullmatch(value)
    if not is_name or str(value).lower() in _FRAMING_HEADERS:
        raise DeclarationError(N_("{name} names a header that cannot be sent.").format(name=name), name)
    return str(value)


def _headers(name: str, value: object) -> dict[str, str]:
    """No message shows a value, since it may be a secret."""
    if not isinstance(value, Mapping):
        message = N_("{name} must be a mapping of header names to strings.")
        raise DeclarationError(message.format(name=name), name)
    for header, content in value.items():
        _header_name(name, header)
        if not (isinstance(content, str) and content.isascii() and content.strip().isprintable()):
            message = N_("{name}[{header}] must be one line of ASCII text.")
            raise DeclarationError(message.format(name=name, header=repr(header)), name)
    return {header: content.strip() for header, content in value.items()}


def _parameters(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise arguments.wrong(name, 'a mapping, such as {"temperature": 0}', value)
    for field in _OWN_PARAMETERS:
        if field in value:
            message = N_("{name} cannot have {field}, which chat() decides itself.")
            raise DeclarationError(message.format(name=name, field=repr(field)), name)
    try:
        return dict(json.loads(json.dumps(dict(value), allow_nan=False, ensure_ascii=False).encode()))
    except (TypeError, ValueError, RecursionError) as error:
        message = N_("{name} must hold only JSON values: {error}")
        raise DeclarationError(message.format(name=name, error=error), name) from None
