"""Drives a coding agent through its turns, as its adapter says."""

import posixpath

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, TURN_STATUS_FAILED, Reply
from proveout_protos.sandbox_pb2 import Exchange
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.coding.adapter import Launch, Request
from proveout_runner.agents.coding.execution import Execution
from proveout_runner.agents.coding.files import file_sizes, rewind, write_file
from proveout_runner.agents.coding.known import adapter_for, coding_options, coding_upstream
from proveout_runner.agents.coding.setup import Placement, place
from proveout_runner.agents.coding.transcript import Transcript
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.broker.sandbox import Gateway
from proveout_runner.model.agent_spec import mcp_server_table


class CodingAgent:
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
        self._gateway = await self._workspace.open_gateway(self._upstream, self._on_exchange)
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
        """A try that failed has left its prompt in the session, where the next would put it again."""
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

    def _keep(self, session: int, execution: Execution) -> None:
        """An eval may give up on a turn and send another, which then goes on from what this one did."""
        self._context.report(execution.reply())
        if execution.has_begun and execution.transcript.session:
            self._sessions[session] = execution.transcript

    def _on_exchange(self, exchange: Exchange) -> None:
        if self._execution:
            self._execution.on_exchange(exchange)
