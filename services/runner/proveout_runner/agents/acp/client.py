"""The client's side of the Agent Client Protocol, version 1, and the JSON-RPC that carries it."""

import asyncio
import contextlib
import json
import shlex
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from proveout_common.host.version import VERSION
from proveout_common.matching.previews import excerpt, preview
from proveout_common.model_apis.bodies import dig, json_text, parse
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_common.text.truncation import start_of
from proveout_protos.agents_pb2 import McpServer
from proveout_protos.guest_pb2 import Exec, Output
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_runner.agents.acp.transcript import Transcript
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.workspace import Workspace, last_output

_LONGEST_LINE = 32 * 1024 * 1024
_MOST_UNREAD_ANSWERS = 1000
_METHOD_NOT_FOUND = {"code": -32601, "message": "Method not found"}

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


class RpcError(Exception):
    """The agent answered a request with an error."""

    def __init__(self, method: str, error: Any) -> None:
        self.method = method
        self.code = dig(error, "code")
        words = [dig(error, "message") or json_text(error), json_text(dig(error, "data"))]
        super().__init__(excerpt(" ".join(str(word) for word in words if word), 0, 2000))


class Client:
    """Speaks the protocol with one process, and grants every permission that it asks for.

    It offers no files and no terminal: the agent is in the sandbox, and has them at hand.
    """

    def __init__(self, workspace: Workspace, command: Exec, recorder: Recorder) -> None:
        self.connection: Connection = Connection(workspace, command, self)
        # What the agent said of itself.
        self.greeting: Any = None
        self._recorder = recorder
        self._prompt: Prompt | None = None
        self._has_warned = False

    @property
    def auth_methods(self) -> list[str]:
        return [str(dig(method, "id")) for method in _items(self.greeting, "authMethods")]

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
        """Sends a prompt, and waits for its end. If it is cancelled, it first stops or kills the agent."""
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
        """Takes a notification of the agent's."""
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
        """Answers a request of the agent's. None for a method that this client does not have."""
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
        """Takes a line of stdout that is no message."""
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
            launch = {"command": server.command, "args": list(server.args)}
            return {"name": name, **launch, "env": _pairs(server.env)}
        if not dig(self.greeting, "agentCapabilities", "mcpCapabilities", "http"):
            message = N_(
                "The agent cannot reach an MCP server by URL. Give {name} a command instead."
            ).format(name=repr(name))
            raise Fault("agent-protocol-error", message, scope=FAILURE_SCOPE_EXPERIMENT)
        return {"type": "http", "name": name, "url": server.url, "headers": _pairs(server.headers)}

    def _note(self, line: str) -> None:
        if line:
            self._recorder.note(line)


class Connection:
    """JSON-RPC with an agent's process, one message a line.

    One request is open at a time, and the client answers the agent's own requests while it is. A Fault that
    the client raises ends the connection.
    """

    def __init__(self, workspace: Workspace, command: Exec, client: Client) -> None:
        self._name = start_of(shlex.join(command.argv), 200)
        self._client = client
        self._line = bytearray()
        self._outbox: deque[object] = deque()
        self._news = asyncio.Event()
        self._requests = 0
        self._method = ""
        self._response: dict[str, Any] | None = None
        self._failure: Fault | None = None
        self._process = workspace.start(command, self._on_output)
        self._process.task.add_done_callback(lambda _: self._news.set())

    @property
    def is_over(self) -> bool:
        return self._process.task.done()

    async def request(self, method: str, params: object) -> Any:
        """Sends a request, and returns its result. Raises RpcError, or Fault when the process is gone."""
        self._requests += 1
        self._method, self._response = method, None
        self._outbox.append({"jsonrpc": "2.0", "id": self._requests, "method": method, "params": params})
        return await self.result()

    def notify(self, method: str, params: object) -> None:
        """Queues a notification, which is sent while `result` waits."""
        self._outbox.append({"jsonrpc": "2.0", "method": method, "params": params})

    async def result(self) -> Any:
        """Waits for the open request's result. It may be called again after it was cancelled."""
        while self._failure is None and self._response is None:
            if self.is_over:
                await self._note_exit()
            elif self._outbox:
                await self._process.write(json.dumps(self._outbox[0]).encode() + b"\n")
                self._outbox.popleft()
            else:
                self._news.clear()
                await self._news.wait()
        if self._failure:
            await self.kill()
            raise self._failure
        if (error := dig(self._response, "error")) is not None:
            raise RpcError(self._method, error)
        return dig(self._response, "result")

    async def kill(self) -> None:
        await self._process.kill()

    async def _note_exit(self) -> None:
        command = await self._process.wait()
        # Its last line may have no line break.
        self._on_output(Output(data=b"\n"))
        if self._failure is None and self._response is None:
            message = N_(
                "The agent `{command}` exited with code {code} before it had answered {method}."
            ).format(command=self._name, code=command.exit_code, method=self._method)
            self._failure = Fault("agent-exited", message + last_output(command))

    def _on_output(self, output: Output) -> None:
        if output.is_stderr or self._failure:
            return
        *ends, rest = output.data.split(b"\n")
        try:
            for end in ends:
                self._extend_line(end)
                line, self._line = self._line.decode("utf-8-sig", "replace").strip(), bytearray()
                if line:
                    self._take(line)
            self._extend_line(rest)
        except Fault as fault:
            self._failure, self._line = fault, bytearray()
            self._process.task.cancel()
        self._news.set()

    def _extend_line(self, data: bytes) -> None:
        self._line += data
        if len(self._line) > _LONGEST_LINE:
            message = N_(
                "The agent `{command}` wrote a line longer than the limit of 32 MiB, and was stopped."
            ).format(command=self._name)
            raise Fault("agent-reply-too-large", message)

    def _take(self, line: str) -> None:
        try:
            message = parse(line) if line.startswith("{") else {}
        except ValueError:
            message = {}
        method = message.get("method")
        if isinstance(method, str) and "id" in message:
            self._answer(message["id"], self._client.asked(method, message.get("params")))
        elif isinstance(method, str):
            self._client.notified(method, message.get("params"))
        elif "id" not in message or message.keys().isdisjoint(("result", "error")):
            self._client.unreadable(line)
        # An error with a null id is about a request that the agent could not parse.
        elif message["id"] in (self._requests, None) and self._response is None:
            self._response = message

    def _answer(self, request: object, result: object) -> None:
        if len(self._outbox) >= _MOST_UNREAD_ANSWERS:
            message = N_("The agent `{command}` kept making requests without reading the answers.").format(
                command=self._name
            )
            raise Fault("agent-protocol-error", message)
        outcome = {"error": _METHOD_NOT_FOUND} if result is None else {"result": result}
        self._outbox.append({"jsonrpc": "2.0", "id": request, **outcome})


def _items(holder: Any, name: str) -> list[Any]:
    return items if isinstance(items := dig(holder, name), list) else []


def _values(option: Any) -> Iterator[str]:
    """The values that a session's option offers, alone or in groups."""
    for choice in _items(option, "options"):
        for each in _items(choice, "options") or [choice]:
            if isinstance(value := dig(each, "value"), str):
                yield value


def _pairs(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in sorted(values.items())]
