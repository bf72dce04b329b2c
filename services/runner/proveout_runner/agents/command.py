"""An agent that is any program: the message goes to its stdin, and its stdout is the reply."""

import shlex

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import message_of, set_message
from proveout_protos.agents_pb2 import AcpOptions, CommandOptions
from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import OWNER_INFRASTRUCTURE, TURN_STATUS_COMPLETED, Reply, Upstream
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.attempt.workspace import last_output
from proveout_runner.broker.sandbox import Gateway


class CommandAgent:
    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._workspace = context.need_workspace()
        self._options = context.experiment.agent.command
        self._gateway: Gateway | None = None

    async def set_up(self) -> None:
        """The image, or the sandbox's setup, brings the program."""
        self._gateway = await open_gateway(self._context, self._options)
        self._context.agent_version = self._context.experiment.agent.version

    async def reply(self, send: Send, turn: int) -> Reply:
        if gateway := self._gateway:
            gateway.failure = None
        env = {"PROVEOUT_SESSION": str(send.session), "PROVEOUT_TURN": str(turn)}
        env |= variables(self._context, self._options, gateway)
        answered = gateway.answered if gateway else 0
        argv = self._options.argv
        command = await self._workspace.run(Exec(argv=argv, env=env, stdin=send.message.encode()))
        if command.exit_code == 0:
            text = command.stdout.rstrip("\r\n")
            return Reply(text=text, status=TURN_STATUS_COMPLETED, duration=command.duration)
        # A crash says nothing of whether the agent could have done the task.
        message = N_("The agent `{command}` exited with code {code}.").format(
            command=shlex.join(argv)[:200], code=command.exit_code
        )
        fault = Fault("agent-exited", message + last_output(command))
        if gateway and gateway.failure:
            fault = Fault.of(gateway.failure)
            if fault.error.failure_class.retryable:
                # Nothing shows what the program did before it asked, so only a classifier may repeat it.
                fault.error.failure_class.retryable, fault.error.owner = False, OWNER_INFRASTRUCTURE
            set_message(fault.error, sentences(message_of(fault.error), message + last_output(command)))
        if gateway and gateway.answered > answered:
            # It has been paid for, so no classifier can have it tried again.
            self._context.report(Reply(text=command.stdout.rstrip("\r\n")))
        raise await self._context.classified(fault)


def gateway_upstream(options: CommandOptions | AcpOptions) -> Upstream | None:
    """The model API that a program is to reach through the gateway. None if its options name none."""
    if options.base_url or options.api_key_env:
        return Upstream(base_url=options.base_url, api_key_env=options.api_key_env)
    return None


async def open_gateway(context: AgentContext, options: CommandOptions | AcpOptions) -> Gateway | None:
    upstream = gateway_upstream(options)
    return None if upstream is None else await context.need_workspace().open_gateway(upstream)


def variables(
    context: AgentContext, options: CommandOptions | AcpOptions, gateway: Gateway | None
) -> dict[str, str]:
    """The environment that any program gets when it is the agent."""
    ticket, experiment = context.ticket, context.experiment
    ours = {
        "PROVEOUT_MODEL": experiment.model,
        "PROVEOUT_FLAGS": experiment.flags_json or "{}",
        "PROVEOUT_EVAL": ticket.eval.replace("\0", "\ufffd"),
        "PROVEOUT_ATTEMPT": str(ticket.number),
    }
    return ours | (gateway.env if gateway else {}) | dict(options.env)
