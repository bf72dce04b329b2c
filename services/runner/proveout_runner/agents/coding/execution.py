"""One run of a coding agent's program, followed by its output and by its model requests."""

import asyncio
import json
from typing import Any

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.guest_pb2 import Exec, Output
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Command, Reply
from proveout_protos.sandbox_pb2 import Exchange
from proveout_runner.agents.coding.adapter import Adapter, Launch
from proveout_runner.agents.coding.files import file_sizes, read_file, session_files
from proveout_runner.agents.coding.known import coding_options
from proveout_runner.agents.coding.reading import LONGEST_RECORD, MOST_EVENTS, Reader
from proveout_runner.agents.coding.transcript import ModelCall, Transcript, parse_arguments
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.attempt.workspace import last_output
from proveout_runner.broker.sandbox import Gateway

_SHOWN_INPUT = 200
_SHOWN_ERROR = 2000
_SEARCHED_STDERR = 64 * 1024
_UNAUTHORIZED, _RATE_LIMITED = 401, 429


class Execution:
    def __init__(
        self, context: AgentContext, adapter: Adapter, gateway: Gateway, transcript: Transcript
    ) -> None:
        self.transcript = transcript
        self._context = context
        self._adapter = adapter
        self._gateway = gateway
        self._name = context.experiment.agent.name
        self._options = coding_options(context.experiment.agent)
        self._workspace = context.need_workspace()
        self._reader = Reader(transcript, self._on_unread)
        self._answered = gateway.answered
        self._calls: list[ModelCall] = []
        self._ended = False
        self._met_unpriced = False
        self._process: asyncio.Task[Command] | None = None
        # Why it was stopped from here, if it was.
        self._refusal: Fault | None = None
        # What it lacks of the experiment's settings. However such a turn ends, it must get no verdict.
        self._lack: Fault | None = None
        self._stderr = bytearray()
        # How long its program ran, once that has ended.
        self._seconds: float | None = None

    @property
    def has_begun(self) -> bool:
        """Whether anything has been paid for or done."""
        acted = any(event.type != "error" for event in self.transcript.events)
        return acted or self._gateway.answered > self._answered

    async def run(self, launch: Launch, sessions: str) -> Fault | None:
        """`sessions` is the folder of the agent's sessions. Returns why the turn broke off, if it did."""
        self._gateway.failure = None
        request = Exec(argv=launch.argv, env=self._variables(launch), stdin=launch.stdin.encode())
        on_output = None if launch.transcript_file else self._on_output
        # The program is the agent, and not one of the commands that checks hold it to.
        running = self._workspace.run(request, by_agent=False, on_output=on_output)
        self._process = process = asyncio.create_task(running)
        try:
            await asyncio.wait([process])
        finally:
            if process.cancel():
                await asyncio.wait([process])
        if self._lack:
            return self._lack
        if self._refusal and process.cancelled():
            return self._refusal
        command = process.result()
        self._seconds = command.duration
        self._reader.end_line()
        if launch.transcript_file:
            await self._read_file(launch.transcript_file)
        if self.transcript.session and self.transcript.wants_session(self._calls):
            for data in await session_files(self._workspace.sandbox, sessions, self.transcript.session):
                self.transcript.read_session(data)
        fault = self._fault(command)
        self._ended = fault is None
        return fault

    def reply(self) -> Reply:
        """All that is known of the turn, however it ended. Asked for once."""
        reader = self._reader
        self.transcript.reconcile(self._calls, whole=self._ended and not reader.unread)
        reply = self.transcript.reply()
        if self._seconds is not None:
            reply.duration = self._seconds
        if not self._met_unpriced:
            # One table for all agents, and the user's prices before the agent's.
            reply.ClearField("cost")
        if reader.overflowed:
            reply.reports_events = False
            message = N_(
                "The agent {agent} did more in one turn than can be kept, so later events are missing."
            )
            self._warn("agent-output-too-long", message)
        return reply

    def on_exchange(self, exchange: Exchange) -> None:
        if exchange.HasField("usage"):
            prices, models = self._context.prices, (exchange.model, exchange.served_model)
            self._met_unpriced |= all(prices.cost(model, exchange.usage) is None for model in models)
        if not exchange.HasField("error"):
            for made in exchange.tool_calls[: MOST_EVENTS - len(self._calls)]:
                self._calls.append(call := ModelCall(made.id, made.name, parse_arguments(made.arguments)))
                if not self._adapter.announces_calls:
                    self._show(call.name, call.input)
        elif exchange.error.failure_class.retryable and not self.has_begun and self._process:
            # The runner waits better than the agent would: it gives its slot up, and its tries are bounded.
            self._refusal = Fault.of(exchange.error)
            self._process.cancel()

    def _variables(self, launch: Launch) -> dict[str, str]:
        own, gateway = self._options.env, self._gateway
        for name, value in launch.env.items():
            if name in own and (value == gateway.token or value in (gateway.origin, f"{gateway.origin}/v1")):
                message = N_(
                    "The agent {agent} finds the gateway by {variable}, so env cannot set that. "
                    "Give base_url and api_key_env instead."
                )
                text = message.format(agent=self._name, variable=name)
                raise Fault("agent-unusable", text, scope=FAILURE_SCOPE_EXPERIMENT)
        return {**launch.env, **own}

    def _on_output(self, output: Output) -> None:
        if output.is_stderr:
            self._hear_complaints(output.data)
            return
        events = self.transcript.events
        known = len(events)
        self._reader.feed(output.data)
        if self._adapter.announces_calls:
            for event in events[known:]:
                if event.type == "action.called":
                    self._show(event.name, json.loads(event.input_json or "null"))
        for server, status in self.transcript.missing_servers.items():
            # The task's repository may name servers of its own.
            if any(server == given.name for given in self._options.mcp_servers):
                message = N_(
                    "The agent {agent} could not connect to the MCP server {server} ({status}). "
                    "Check that its command or url works inside the sandbox."
                )
                text = message.format(agent=self._name, server=server, status=status)
                self._stop(Fault("agent-mcp-failed", text))

    def _hear_complaints(self, data: bytes) -> None:
        """Only in the first turn: by a later one, the agent may have changed its skills itself."""
        pattern, begin = self._adapter.complaint, self._stderr.rfind(b"\n") + 1
        if pattern is None or self._answered or len(self._stderr) >= _SEARCHED_STDERR:
            return
        self._stderr += data[:_SEARCHED_STDERR]
        *lines, _unfinished = self._stderr[begin:].decode("utf-8", "replace").split("\n")
        for found in filter(None, (pattern.search(line[:_SHOWN_ERROR]) for line in lines)):
            if found.groupdict().get("skill") in (None, *self._context.experiment.agent.skills):
                message = N_("The agent {agent} would go on without one of its settings: {complaint}")
                text = message.format(agent=self._name, complaint=found[0])
                self._stop(Fault("agent-unusable", text, scope=FAILURE_SCOPE_EXPERIMENT))

    def _stop(self, lack: Fault) -> None:
        if self._lack is None and self._process:
            self._lack = lack
            self._process.cancel()

    async def _read_file(self, path: str) -> None:
        sandbox = self._workspace.sandbox
        if path.encode() in await file_sizes(sandbox, path):
            self._reader.take(await read_file(sandbox, path.encode(), LONGEST_RECORD))

    def _fault(self, command: Command) -> Fault | None:
        transcript = self.transcript
        if transcript.gave_up or (not command.exit_code and not transcript.error and self._reader.understood):
            return None
        if failure := self._gateway.failure:
            return Fault.of(failure)
        if transcript.error:
            message = N_("The agent {agent} broke off: {error}")
            text = message.format(agent=self._name, error=transcript.error[:_SHOWN_ERROR])
        elif command.exit_code:
            message = N_("The agent {agent} exited with code {code}.")
            text = message.format(agent=self._name, code=command.exit_code) + last_output(command)
        else:
            message = N_(
                "The agent {agent} exited without a transcript. Check that its binary is that agent."
            )
            text = message.format(agent=self._name) + last_output(command)
        if transcript.http_status == _UNAUTHORIZED:
            return Fault("model-key-rejected", text, scope=FAILURE_SCOPE_EXPERIMENT)
        if transcript.http_status == _RATE_LIMITED:
            return Fault("model-rate-limited", text, retryable=True)
        return Fault("agent-exited", text)

    def _show(self, tool: str, input: Any) -> None:
        texts = input.values() if isinstance(input, dict) else [input]
        detail = next((text for text in texts if isinstance(text, str)), "")
        self._context.recorder.note(" ".join([tool, *detail[:_SHOWN_INPUT].split()]))

    def _on_unread(self, line: str) -> None:
        self._context.recorder.log(f"unread output of {self._name}: {line}")
        if self._reader.unread == 1:
            message = N_(
                "The agent {agent} wrote output that was not understood. It is kept in the attempt's log. "
                "The agent may be newer than its adapter."
            )
            self._warn("agent-output-unread", message)

    def _warn(self, code: str, message: str) -> None:
        text = message.format(agent=self._name)
        self._context.recorder.warn(new_warning(code, text, key=f"{code}:{self._name}"))
