"""Reads the AgentSpec that a worker gave for an experiment: its kind, its options, and their faults."""

import json
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message

from proveout_common.model_apis.upstream import APIS, VENDORS
from proveout_common.text.i18n import N_
from proveout_protos.agents_pb2 import AcpOptions, AgentSpec, ChatOptions, CommandOptions, McpServer
from proveout_protos.model_pb2 import Upstream
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.model.faults import has_unknown_fields, invalid

_KINDS = [field.name for field in AgentSpec.DESCRIPTOR.oneofs_by_name["kind"].fields]
# The kinds whose turns are the user's own code, with no protocol that tells of their events or failures.
OWN_CODE_KINDS = ("function", "command")
_REQUIRED = {"command": "argv", "acp": "argv", "http": "url"}


def kind_of(agent: AgentSpec) -> str:
    """Such as "function" or "codex". Empty only where `proveout check` has taken the agent out."""
    return agent.WhichOneof("kind") or ""


def option_values(agent: AgentSpec) -> dict[str, Any]:
    """The options that are set, as JSON values named as in the SDK.

    Stored fingerprints digest these, so their shape must not change.
    """
    values = _values(getattr(agent, kind)) if (kind := kind_of(agent)) else {}
    if "mcp_servers" in values:
        values["mcp_servers"] = mcp_server_table(values["mcp_servers"])
    if "parameters_json" in values:
        values["parameters"] = json.loads(values.pop("parameters_json"))
    return {"env": {}} | values if kind == "command" else values


def mcp_server_table(servers: Iterable[McpServer]) -> dict[str, dict[str, Any]]:
    """Each server's settings by its name, as the user wrote them."""
    table = {}
    for server in servers:
        settings = _values(server)
        for key in settings.pop("given_empty", ()):
            settings.setdefault(key, [] if key == "args" else {})
        table[settings.pop("name", "")] = settings
    return table


def gateway_upstream(options: CommandOptions | AcpOptions) -> Upstream | None:
    """The model API that a program is to reach through the gateway. None if its options name none."""
    if options.base_url or options.api_key_env or options.api:
        return Upstream(vendor=options.api, base_url=options.base_url, api_key_env=options.api_key_env)
    return None


def check_agent(experiment: ExperimentSpec) -> None:
    """Raises a Fault unless this runner can run the agent just as the worker has described it."""
    agent = experiment.agent
    if not kind_of(agent) or has_unknown_fields(agent):
        message = (
            f"The agent of {experiment.id} has no kind, or has a field that this runner does not know. "
            f"In its AgentSpec, set one of {', '.join(_KINDS)}, as this runner's agents.proto has them."
        )
        raise invalid("unknown-agent", message)
    if option := _wrong_option(agent):
        message = f"The agent of {experiment.id} has a missing or wrong {option}. See agents.proto."
        raise invalid("bad-request", message)
    kind = kind_of(agent)
    is_unseen = kind == "http" or (kind in ("command", "acp") and not gateway_upstream(getattr(agent, kind)))
    if is_unseen and (experiment.max_requests or experiment.max_tokens):
        message = N_(
            "{experiment} sets max_requests or max_tokens, but the model requests of its {agent}(...) cannot "
            "be seen. Leave the limit out or, for a program, give it base_url or api_key_env."
        )
        raise invalid("limit-unenforceable", message.format(experiment=experiment.id, agent=kind))


def _values(message: Message) -> dict[str, Any]:
    """Maps are sorted, since the order in which protobuf gives their keys differs between processes."""
    values: dict[str, Any] = {}
    for field, value in message.ListFields():
        if hasattr(value, "items"):
            value = dict(sorted(value.items()))
        values[field.name] = value if isinstance(value, str | dict | int | float) else list(value)
    return values


def _wrong_option(agent: AgentSpec) -> str:
    kind = kind_of(agent)
    options = getattr(agent, kind)
    if kind in _REQUIRED and not getattr(options, _REQUIRED[kind]):
        return _REQUIRED[kind]
    if kind in ("command", "acp") and options.api not in ("", *VENDORS):
        return "api"
    servers = getattr(options, "mcp_servers", ())
    if len({one.name for one in servers if one.name and (one.command or one.url)}) < len(servers):
        return "mcp_servers"
    return _wrong_chat_option(agent.chat)


def _wrong_chat_option(options: ChatOptions) -> str:
    if options.api and options.api not in APIS:
        return "api"
    try:
        is_object = isinstance(json.loads(options.parameters_json or "{}"), dict)
    except (ValueError, RecursionError):
        is_object = False
    return "" if is_object else "parameters_json"
