"""An agent that is any program: the message goes to its stdin, and its stdout is the reply."""

import shlex

from proveout_common.faults import Fault
from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, Reply, Upstream
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.agent import Posting
from proveout_runner.attempt.gateway import Gateway
from proveout_runner.attempt.workspace import last_output


class CommandAgent:
    def __init__(self, posting: Posting) -> None:
        self._posting = posting
        self._workspace = posting.need_workspace()
        self._options = posting.options
        self._gateway: Gateway | None = None

    async def set_up(self) -> None:
        """The image, or the sandbox's setup, brings the program."""
        base_url, variable = self._options.get("base_url"), self._options.get("api_key_env")
        if base_url or variable:
            upstream = Upstream(base_url=base_url, api_key_env=variable)
            self._gateway = await self._workspace.open_gateway(upstream)

    async def reply(self, send: Send, turn: int) -> Reply:
        ticket, experiment = self._posting.ticket, self._posting.experiment
        env = {
            "PROVEOUT_MODEL": experiment.model,
            "PROVEOUT_FLAGS": experiment.flags_json or "{}",
            "PROVEOUT_EVAL": ticket.eval.replace("\0", "\ufffd"),
            "PROVEOUT_ATTEMPT": str(ticket.number),
            "PROVEOUT_SESSION": str(send.session),
            "PROVEOUT_TURN": str(turn),
        }
        if gateway := self._gateway:
            gateway.failure = None
            env |= gateway.env
        env |= self._options.get("env") or {}
        answered = gateway.answered if gateway else 0
        argv = self._options["argv"]
        command = await self._workspace.run(Exec(argv=argv, env=env, stdin=send.message.encode()))
        if command.exit_code == 0:
            return Reply(text=command.stdout.rstrip("\r\n"), status=TURN_STATUS_COMPLETED)
        # A crash says nothing of whether the agent could have done the task.
        message = f"The agent `{shlex.join(argv)[:200]}` exited with code {command.exit_code}."
        fault = Fault("agent-exited", message + last_output(command))
        if gateway and gateway.failure:
            fault = Fault.of(gateway.failure)
            fault.error.message += f" {message}{last_output(command)}"
        if gateway and gateway.answered > answered:
            # It has been paid for, so no classifier can have it tried again.
            self._posting.report(Reply(text=command.stdout.rstrip("\r\n")))
        raise await self._posting.classified(fault)
