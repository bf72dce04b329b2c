"""Drives a coding agent through its turns, as its adapter says."""

import asyncio
import json
import posixpath
from typing import Any

from proveout_common.model_apis.formats.answer import Answer
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_common.text.truncation import start_of
from proveout_protos.guest_pb2 import Exec, Output
from proveout_protos.model_pb2 import (
    FAILURE_SCOPE_EXPERIMENT,
    TURN_STATUS_COMPLETED,
    TURN_STATUS_FAILED,
    Command,
    RecordedRequest,
    Reply,
)
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.coding.adapter import Adapter, Launch, Request
from proveout_runner.agents.coding.known import adapter_for, coding_options, coding_upstream
from proveout_runner.agents.coding.sandbox import (
    Placement,
    file_sizes,
    place,
    read_file,
    rewind,
    session_files,
    write_file,
)
from proveout_runner.agents.coding.transcript import (
    LONGEST_RECORD,
    MOST_EVENTS,
    ModelCall,
    Reader,
    Transcript,
    parse_arguments,
)
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.attempt.workspace import last_output
from proveout_runner.broker.sandbox import Gateway
from proveout_runner.model.agent_spec import mcp_server_table

_SHOWN_INPUT = 200
_SHOWN_ERROR = 2000
_SEARCHED_STDERR = 64 * 1024
_UNAUTHORIZED, _RATE_LIMITED = 401, 429


class CodingAgent:
    """One attempt's coding agent: its place in the sandbox, its gateway and its sessions."""

    _gateway: Gateway
    _placement: Placement

    def __init__(self, context: AgentContext) -> None:
        self._adapter = adapter_for(context.experiment.agent)
        context.traces.mapping = self._adapter.spans
        self._context = context
        self._options = coding_options(context.experiment.agent)
        self._upstream = coding_upstream(context.experiment)
        self._workspace = context.need_workspace()
        # Each session's last transcript, by the session's number.
        self._sessions: dict[int, Transcript] = {}
        # The turn that was tried last, and the sizes of the sessions' files before its first try.
        self._tried: tuple[int, dict[bytes, int]] | None = None
        self._execution: Execution | None = None

    async def set_up(self) -> None:
        experiment = self._context.experiment
        self._context.prices.load()
        self._context.requests.on_answer(self._on_answer)
        self._gateway = await self._workspace.open_gateway(self._upstream, self._context.requests)
        self._placement = await place(self._adapter, experiment, self._workspace)
        self._context.agent_version = self._placement.version or experiment.agent.version

    async def reply(self, send: Send, turn: int) -> Reply:
        earlier = self._sessions.get(send.session)
        if earlier:
            await self._ready_to_resume(turn)
        launch = await self._launch(send.message, earlier)
        transcript = self._adapter.transcript(earlier)
        self._execution = execution = Execution(self._context, self._adapter, self._gateway, transcript)
        try:
            fault = await execution.run(launch, self._sessions_folder)
            if fault:
                await self._context.classified(fault)
        except BaseException:
            self._keep(send.session, execution)
            raise
        finally:
            self._execution = None
        if fault:
            if execution.has_begun or not fault.error.failure_class.retryable:
                self._keep(send.session, execution)
                fault.error.failure_class.retryable = False
            raise fault
        self._sessions[send.session] = transcript
        reply = execution.reply()
        reply.status = TURN_STATUS_FAILED if transcript.gave_up else TURN_STATUS_COMPLETED
        if transcript.gave_up and all(event.type != "error" for event in reply.events):
            message = N_("The agent stopped before it was done.")
            reply.events.add(type="error", text=transcript.error or message)
        return reply

    @property
    def _sessions_folder(self) -> str:
        return posixpath.join(self._placement.home, self._adapter.sessions)

    async def _ready_to_resume(self, turn: int) -> None:
        """Puts the session's files back as they were before this turn's first try.

        A try that failed has left its prompt in the session, where the next would put it again.
        """
        if not self._adapter.sessions:
            message = N_(
                "The agent {agent} takes one message in a session. Call t.new_session() for another."
            )
            raise Fault("agent-cannot-resume", message.format(agent=self._context.experiment.agent.name))
        folder = self._sessions_folder
        if self._tried and self._tried[0] == turn:
            await rewind(self._workspace.sandbox, folder, self._tried[1])
        else:
            self._tried = turn, await file_sizes(self._workspace.sandbox, folder)

    async def _launch(self, message: str, earlier: Transcript | None) -> Launch:
        placement = self._placement
        request = Request(
            message=message,
            model=self._context.experiment.model,
            session=earlier.session if earlier else "",
            program=placement.program,
            python=placement.python,
            home=placement.home,
            origin=self._gateway.origin,
            vendor=self._upstream.vendor,
            token=self._gateway.token,
            otlp_endpoint=self._workspace.env.get("OTEL_EXPORTER_OTLP_ENDPOINT", ""),
            effort=self._options.effort,
            mcp_servers=mcp_server_table(self._options.mcp_servers),
        )
        try:
            launch = self._adapter.launch(request)
        except Fault:
            raise
        except Exception as error:
            message = N_("The adapter of {agent} could not start a turn: {error}")
            name, problem = self._context.experiment.agent.name, f"{type(error).__name__}: {error}"
            raise Fault("adapter-failed", message.format(agent=name, error=problem)) from error
        # An earlier turn's transcript must not pass for this one's.
        emptied = {launch.transcript_file: ""} if launch.transcript_file else {}
        for path, text in {**emptied, **launch.files}.items():
            await write_file(self._workspace.sandbox, path.encode(), text.encode())
        return launch

    def _keep(self, session: int, execution: "Execution") -> None:
        """Records a turn that broke off. The eval may send another, which goes on from what this one did."""
        self._context.report(execution.reply())
        if execution.has_begun and execution.transcript.session:
            self._sessions[session] = execution.transcript

    def _on_answer(self, recorded: RecordedRequest, answer: Answer) -> None:
        if self._execution:
            self._execution.on_answer(recorded, answer)


class Execution:
    """One run of the agent's program, followed through its output and its model requests."""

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
        self._answered = context.requests.answered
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
        return acted or self._context.requests.answered > self._answered

    async def run(self, launch: Launch, sessions_folder: str) -> Fault | None:
        """Runs the program, and returns why the turn broke off, if it did."""
        self._context.requests.failure = None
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
            sandbox, session = self._workspace.sandbox, self.transcript.session
            for data in await session_files(sandbox, sessions_folder, session):
                self.transcript.read_session(data)
        fault = self._fault(command)
        self._ended = fault is None
        return fault

    def reply(self) -> Reply:
        """All that is known of the turn, however it ended. Call it only once."""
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

    def on_answer(self, recorded: RecordedRequest, answer: Answer) -> None:
        self._met_unpriced |= recorded.HasField("usage") and not recorded.HasField("cost")
        if not recorded.HasField("error"):
            for made in answer.calls[: MOST_EVENTS - len(self._calls)]:
                given = parse_arguments(made["input"]) if isinstance(made["input"], str) else made["input"]
                self._calls.append(call := ModelCall(made["call_id"], made["name"], given))
                if not self._adapter.announces_calls:
                    self._show(call.name, call.input)
        elif recorded.error.failure_class.retryable and not self.has_begun and self._process:
            # The runner waits better than the agent would: it gives its slot up, and its tries are bounded.
            self._refusal = Fault.of(recorded.error)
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
        """Stops the agent if its stderr says that it goes on without one of its settings.

        Only in the first turn: by a later one, the agent may have changed its skills itself.
        """
        pattern, begin = self._adapter.complaint, self._stderr.rfind(b"\n") + 1
        if pattern is None or self._answered or len(self._stderr) >= _SEARCHED_STDERR:
            return
        self._stderr += data[:_SEARCHED_STDERR]
        *lines, _unfinished = self._stderr[begin:].decode("utf-8", "replace").split("\n")
        for found in filter(None, (pattern.search(start_of(line, _SHOWN_ERROR)) for line in lines)):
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
        if failure := self._context.requests.failure:
            return Fault.of(failure)
        if transcript.error:
            message = N_("The agent {agent} broke off: {error}")
            text = message.format(agent=self._name, error=start_of(transcript.error, _SHOWN_ERROR))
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
        self._context.recorder.note(" ".join([tool, *start_of(detail, _SHOWN_INPUT).split()]))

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
