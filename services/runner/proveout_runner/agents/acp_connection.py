"""JSON-RPC with an agent's process, one message a line, as the Agent Client Protocol carries it."""

import asyncio
import json
import shlex
from collections import deque
from typing import Any, Protocol

from proveout_common.matching.previews import excerpt
from proveout_common.model_apis.bodies import dig, json_text, parse
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import Exec, Output
from proveout_runner.attempt.workspace import Workspace, last_output

_LONGEST_LINE = 32 * 1024 * 1024
_MOST_UNREAD_ANSWERS = 1000
_METHOD_NOT_FOUND = {"code": -32601, "message": "Method not found"}


class Listener(Protocol):
    """A Fault that it raises ends the connection."""

    def notified(self, method: str, params: Any) -> None: ...

    def asked(self, method: str, params: Any) -> object:
        """The result, or None for a method that it does not have."""

    def unreadable(self, line: str) -> None: ...


class RpcError(Exception):
    """The agent answered a request with an error."""

    def __init__(self, method: str, error: Any) -> None:
        self.method = method
        self.code = dig(error, "code")
        words = [dig(error, "message") or json_text(error), json_text(dig(error, "data"))]
        super().__init__(excerpt(" ".join(str(word) for word in words if word), 0, 2000))


class Connection:
    """One request is open at a time. The agent's own requests are answered while it is."""

    def __init__(self, workspace: Workspace, command: Exec, listener: Listener) -> None:
        self._name = shlex.join(command.argv)[:200]
        self._listener = listener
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
        """Raises RpcError, or Fault when the process is gone."""
        self._requests += 1
        self._method, self._response = method, None
        self._outbox.append({"jsonrpc": "2.0", "id": self._requests, "method": method, "params": params})
        return await self.result()

    def notify(self, method: str, params: object) -> None:
        """It is sent while `result` waits."""
        self._outbox.append({"jsonrpc": "2.0", "method": method, "params": params})

    async def result(self) -> Any:
        """Of the open request. It may be called again after it was cancelled."""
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
            self._answer(message["id"], self._listener.asked(method, message.get("params")))
        elif isinstance(method, str):
            self._listener.notified(method, message.get("params"))
        elif "id" not in message or message.keys().isdisjoint(("result", "error")):
            self._listener.unreadable(line)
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
