"""The client's side of the Agent Client Protocol, version 1, for one process."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from proveout_common.host.version import VERSION
from proveout_common.matching.previews import excerpt, preview
from proveout_common.model_apis.bodies import dig
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.agents_pb2 import McpServer
from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_runner.agents.acp_connection import Connection, RpcError
from proveout_runner.agents.acp_transcript import Transcript
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.workspace import Workspace

_PROTOCOL_VERSION = 1
_CANCELLING_TIME = 2.0


@dataclass
class Prompt:
    """A prompt that is under way."""

    session: str
    on_cost: "Callable[[Prompt], None]"
    transcript: Transcript = field(default_factory=Transcript)
    is_cancelled: bool = False
    # The agent's answer, also to a prompt that was cancelled.
    response: Any = None
    # The dollars that the agent says the whole session has cost, if it has said so during this prompt.
    session_cost: float | None = None


class Client:
    """It offers no files and no terminal: the agent is in the sandbox, and has them at hand."""

    def __init__(self, workspace: Workspace, command: Exec, recorder: Recorder) -> None:
        self.connection = Connection(workspace, command, self)
        # What the agent said of itself.
        self.greeting: Any = None
        self._recorder = recorder
        self._prompt: Prompt | None = None
        self._has_warned = False

    async def initialize(self, auth_method: str) -> None:
        capabilities = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
        request = {
            "protocolVersion": _PROTOCOL_VERSION,
            "clientCapabilities": capabilities,
            "clientInfo": {"name": "proveout", "version": VERSION},
        }
        self.greeting = await self.connection.request("initialize", request)
        if (version := dig(self.greeting, "protocolVersion")) != _PROTOCOL_VERSION:
            message = N_(
                "The agent speaks version {version} of the protocol, and acp(...) version 1."
            ).format(version=preview(version))
            raise Fault("agent-protocol-error", message, scope=FAILURE_SCOPE_EXPERIMENT)
        if isinstance(about := dig(self.greeting, "agentInfo"), dict):
            self._recorder.log(excerpt(f"The agent is {about.get('name')} {about.get('version')}.", 0, 200))
        if auth_method:
            await self.connection.request("authenticate", {"methodId": auth_method})

    async def new_session(self, cwd: str, mcp_servers: Iterable[McpServer], model: str) -> str:
        servers = [self._mcp_server(server) for server in mcp_servers]
        made = await self.connection.request("session/new", {"cwd": cwd, "mcpServers": servers})
        if not isinstance(session := dig(made, "sessionId"), str):
            message = N_("The agent's new session has no id: {value}.")
            raise Fault("agent-protocol-error", message.format(value=preview(made)))
        for option in _items(made, "configOptions"):
            if model and dig(option, "category") == "model" and dig(option, "currentValue") != model:
                await self._select_model(session, option, model)
        return session

    async def prompt(self, prompt: Prompt, blocks: list[dict[str, str]]) -> None:
        """If this is cancelled, the agent has stopped or is dead when it raises."""
        self._prompt = prompt
        try:
            request = {"sessionId": prompt.session, "prompt": blocks}
            prompt.response = await self.connection.request("session/prompt", request)
        except asyncio.CancelledError:
            await self._cancel(prompt)
            raise
        finally:
            self._prompt = None

    def notified(self, method: str, params: Any) -> None:
        prompt = self._prompt
        if method != "session/update" or prompt is None or dig(params, "sessionId") != prompt.session:
            return
        update = params.get("update")
        amount = dig(update, "cost", "amount")
        if dig(update, "cost", "currency") == "USD" and type(amount) in (int, float) and 0 <= amount < 1e15:
            prompt.session_cost = amount
            prompt.on_cost(prompt)
        else:
            self._note(prompt.transcript.add(update))

    def asked(self, method: str, params: Any) -> object:
        if method != "session/request_permission":
            return None
        cancelled = {"outcome": {"outcome": "cancelled"}}
        if (prompt := self._prompt) is None or prompt.is_cancelled:
            return cancelled
        self._note(prompt.transcript.add_call(dig(params, "toolCall")))
        # Allowing once comes first, since an agent may write "always" into the work directory.
        for kind in ("allow_once", "allow_always"):
            for option in _items(params, "options"):
                if dig(option, "kind") == kind:
                    return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        prompt.transcript.reject_call(dig(params, "toolCall"))
        return cancelled

    def unreadable(self, line: str) -> None:
        self._recorder.log(f"Not a message of the protocol: {excerpt(line, 0, 1000)}")
        if self._prompt and "sessionUpdate" in line:
            self._prompt.transcript.is_whole = False
        if not self._has_warned:
            self._has_warned = True
            message = N_(
                "The agent wrote lines to stdout that are not messages of the protocol. "
                "They are in the attempt's log."
            )
            self._recorder.warn(new_warning("agent-output-unreadable", message))

    async def _cancel(self, prompt: Prompt) -> None:
        prompt.is_cancelled = True
        self.connection.notify("session/cancel", {"sessionId": prompt.session})
        has_stopped = False
        try:
            with contextlib.suppress(TimeoutError, Fault):
                async with asyncio.timeout(_CANCELLING_TIME):
                    with contextlib.suppress(RpcError):
                        prompt.response = await self.connection.result()
                has_stopped = True
        finally:
            if not has_stopped:
                await self.connection.kill()

    async def _select_model(self, session: str, option: Any, model: str) -> None:
        offered = list(_values(option))
        if model == option.get("currentValue") and model not in offered:
            return
        if model in offered:
            choice = {"sessionId": session, "configId": option.get("id"), "value": model}
            await self.connection.request("session/set_config_option", choice)
            return
        message = N_(
            "The agent does not offer the model {model}, and uses {used}. It offers: {models}. "
            "Give one of those as the experiment's model, or none."
        ).format(
            model=model, used=preview(option.get("currentValue")), models=excerpt(", ".join(offered), 0, 500)
        )
        raise Fault("model-not-selected", message, scope=FAILURE_SCOPE_EXPERIMENT)

    def _mcp_server(self, server: McpServer) -> dict[str, Any]:
        name = server.name
        if server.command:
            return {
                "name": name,
                "command": server.command,
                "args": [*server.args],
                "env": _pairs(server.env),
            }
        if not dig(self.greeting, "agentCapabilities", "mcpCapabilities", "http"):
            message = f"The agent cannot reach an MCP server by URL. Give {name!r} a command instead."
            raise Fault("agent-protocol-error", message, scope=FAILURE_SCOPE_EXPERIMENT)
        return {"type": "http", "name": name, "url": server.url, "headers": _pairs(server.headers)}

    def _note(self, line: str) -> None:
        if line:
            self._recorder.note(line)


def auth_methods(client: Client) -> list[str]:
    return [str(dig(method, "id")) for method in _items(client.greeting, "authMethods")]


def _items(holder: Any, name: str) -> list[Any]:
    return items if isinstance(items := dig(holder, name), list) else []


def _values(option: Any) -> Iterator[str]:
    """A choice is a value, or a group of them."""
    for choice in _items(option, "options"):
        for each in _items(choice, "options") or [choice]:
            if isinstance(value := dig(each, "value"), str):
                yield value


def _pairs(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in sorted(values.items())]
