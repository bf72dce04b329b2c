"""An agent that is any program: the message goes to its stdin, and its stdout is the reply."""

import shlex

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import message_of, set_message
from proveout_common.text.truncation import start_of
from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import OWNER_INFRASTRUCTURE, TURN_STATUS_COMPLETED, Reply
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.attempt.workspace import last_output
from proveout_runner.broker.sandbox import Gateway
from proveout_runner.model.agent_spec import gateway_upstream


class CommandAgent:
    """Runs the program in the sandbox, once for each turn."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._workspace = context.need_workspace()
        self._options = context.experiment.agent.command
        self._gateway: Gateway | None = None

    async def set_up(self) -> None:
        """Opens the gateway, if one is wanted. The image, or the sandbox's setup, brings the program."""
        if (upstream := gateway_upstream(self._options)) is not None:
            self._gateway = await self._workspace.open_gateway(upstream, self._context.requests)
            self._context.prices.load()
        self._context.agent_version = self._context.experiment.agent.version

    async def reply(self, send: Send, turn: int) -> Reply:
        requests = self._context.requests
        requests.failure, answered = None, requests.answered
        env = {"PROVEOUT_SESSION": str(send.session), "PROVEOUT_TURN": str(turn)}
        env |= self._context.variables(self._options.env, self._gateway)
        argv = self._options.argv
        command = await self._workspace.run(Exec(argv=argv, env=env, stdin=send.message.encode()))
        if command.exit_code == 0:
            text = command.stdout.rstrip("\r\n")
            return Reply(text=text, status=TURN_STATUS_COMPLETED, duration=command.duration)
        # A crash says nothing of whether the agent could have done the task.
        message = N_("The agent `{command}` exited with code {code}.").format(
            command=start_of(shlex.join(argv), 200), code=command.exit_code
        )
        fault = Fault("agent-exited", message + last_output(command))
        if requests.failure:
            fault = Fault.of(requests.failure)
            if fault.error.failure_class.retryable:
                # Nothing shows what the program did before it asked, so only a classifier may repeat it.
                fault.error.failure_class.retryable, fault.error.owner = False, OWNER_INFRASTRUCTURE
            set_message(fault.error, sentences(message_of(fault.error), message + last_output(command)))
        if requests.answered > answered:
            # It has been paid for, so no classifier can have it tried again.
            self._context.report(Reply(text=command.stdout.rstrip("\r\n")))
        raise await self._context.classified(fault)
