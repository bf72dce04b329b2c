"""Takes an attempt's turns through an ACP agent, and decides what its failures mean."""

import posixpath
from dataclasses import dataclass
from urllib.parse import quote

from proveout_common.matching.previews import preview
from proveout_common.model_apis.bodies import dig
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import message_of, set_message
from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Reply
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.acp.client import Client, Prompt, RpcError
from proveout_runner.agents.acp.transcript import read_usage
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.broker.sandbox import Gateway
from proveout_runner.model.agent_spec import gateway_upstream

_AUTH_REQUIRED = -32000


@dataclass
class _Session:
    client: Client
    id: str
    # What its earlier turns cost, by the agent's own account.
    cost: float = 0.0


class AcpAgent:
    """Keeps one process for the whole attempt, with an ACP session for each of the eval's sessions."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._workspace = context.need_workspace()
        self._options = context.experiment.agent.acp
        self._gateway: Gateway | None = None
        self._client: Client | None = None
        # Those in which the agent has begun a turn. Any other is opened anew for each try.
        self._sessions: dict[int, _Session] = {}

    async def set_up(self) -> None:
        """Opens any gateway. The process starts with the first turn, once tracing's variables are known."""
        if (upstream := gateway_upstream(self._options)) is not None:
            self._gateway = await self._workspace.open_gateway(upstream, self._context.requests)
        self._context.prices.load()
        self._context.agent_version = self._context.experiment.agent.version

    async def reply(self, send: Send, turn: int) -> Reply:
        self._context.requests.failure = None
        try:
            session = self._sessions.get(send.session) or await self._open_session()
            return await self._take_turn(session, send)
        except RpcError as error:
            fault = self._fault_of(error)
        except Fault as error:
            fault = error
        failure = self._context.requests.failure
        if failure and fault.error != failure:
            cause, fault = fault, Fault.of(failure)
            set_message(fault.error, sentences(message_of(failure), message_of(cause.error)))
        raise await self._context.classified(fault)

    async def _open_session(self) -> _Session:
        if self._client is None or self._client.connection.is_over:
            command = Exec(
                argv=self._options.argv, env=self._context.variables(self._options.env, self._gateway)
            )
            self._client = Client(self._workspace, command, self._context.recorder)
            try:
                await self._client.initialize(self._options.auth_method)
            except BaseException:
                await self._client.connection.kill()
                raise
        cwd, servers = self._workspace.sandbox.workdir, self._options.mcp_servers
        return _Session(
            self._client, await self._client.new_session(cwd, servers, self._context.experiment.model)
        )

    async def _take_turn(self, session: _Session, send: Send) -> Reply:
        if session.client.connection.is_over:
            raise Fault("agent-exited", N_("The agent's process has ended, and this session ended with it."))
        requests = self._context.requests
        answered = requests.answered
        prompt = Prompt(session.id, on_cost=lambda prompt: self._report_cost(session, prompt))
        try:
            await session.client.prompt(prompt, self._blocks(send))
            if requests.failure:
                # Agents often tell of a failed model request in words, and end the turn as usual.
                raise Fault.of(requests.failure)
            if not isinstance(reason := dig(prompt.response, "stopReason"), str):
                message = N_("The agent ended its turn with no stop reason: {value}.").format(
                    value=preview(prompt.response)
                )
                raise Fault("agent-protocol-error", message)
            self._sessions[send.session] = session
            return self._reply(session, prompt, reason)
        except BaseException:
            transcript = prompt.transcript
            spent = (
                requests.answered > answered
                if self._gateway
                else not transcript.is_empty or prompt.session_cost
            )
            if spent or transcript.used_tools or prompt.is_cancelled:
                self._sessions[send.session] = session
                self._context.report(self._reply(session, prompt))
            raise
        finally:
            session.cost = max(session.cost, prompt.session_cost or 0.0)

    def _reply(self, session: _Session, prompt: Prompt, stop_reason: str | None = None) -> Reply:
        reply = prompt.transcript.reply(stop_reason)
        # What the gateway has metered is better than the agent's word.
        if self._context.requests.answered:
            return reply
        if (usage := read_usage(dig(prompt.response, "usage"))) is not None:
            reply.usage.CopyFrom(usage)
        if prompt.session_cost is not None:
            reply.cost = max(0.0, prompt.session_cost - session.cost)
        return reply

    def _report_cost(self, session: _Session, prompt: Prompt) -> None:
        """Reports what the running turn has cost, so that `attempt_budget` can stop the agent in mid-turn."""
        if (
            self._context.experiment.HasField("attempt_budget")
            and (prompt.session_cost or 0.0) > session.cost
        ):
            self._context.report(self._reply(session, prompt))

    def _blocks(self, send: Send) -> list[dict[str, str]]:
        """The message as text, with links to its files in the sandbox. Every agent must take both."""
        blocks = [{"type": "text", "text": send.message}]
        for name in send.files:
            path = posixpath.join(self._workspace.sandbox.workdir, name)
            blocks.append({"type": "resource_link", "name": name, "uri": f"file://{quote(path)}"})
        return blocks

    def _fault_of(self, error: RpcError) -> Fault:
        message = f"The agent answered {error.method} with an error: {error}"
        # Libraries of JSON-RPC also use this code for any fault of a server.
        wants_key = error.code == _AUTH_REQUIRED and "auth" in str(error).lower()
        if not self._client or not (wants_key or error.method == "authenticate"):
            return Fault("agent-error", message)
        methods = ", ".join(self._client.auth_methods) or "none"
        advice = N_(
            "Give the agent its key with api_key_env or env. Its values for auth_method are: {methods}."
        ).format(methods=methods)
        return Fault("agent-key-rejected", sentences(advice, message), scope=FAILURE_SCOPE_EXPERIMENT)
