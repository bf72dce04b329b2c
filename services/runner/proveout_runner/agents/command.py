"""An agent that is any program: the message goes to its stdin, and its stdout is the reply."""

import shlex

from proveout_common.faults import Fault
from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, Reply
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.agent import Posting
from proveout_runner.attempt.workspace import last_output


class CommandAgent:
    def __init__(self, posting: Posting) -> None:
        self._posting = posting
        self._workspace = posting.need_workspace()
        self._options = posting.options

    async def set_up(self) -> None:
        """The image, or the sandbox's setup, brings the program."""

    async def reply(self, send: Send, turn: int) -> Reply:
        ticket, experiment = self._posting.ticket, self._posting.experiment
        env = {
            "PROVEOUT_MODEL": experiment.model,
            "PROVEOUT_FLAGS": experiment.flags_json or "{}",
            "PROVEOUT_EVAL": ticket.eval.replace("\0", "\ufffd"),
            "PROVEOUT_ATTEMPT": str(ticket.number),
            "PROVEOUT_SESSION": str(send.session),
            "PROVEOUT_TURN": str(turn),
        } | (self._options.get("env") or {})
        argv = self._options["argv"]
        command = await self._workspace.run(Exec(argv=argv, env=env, stdin=send.message.encode()))
        if command.exit_code == 0:
            return Reply(text=command.stdout.rstrip("\r\n"), status=TURN_STATUS_COMPLETED)
        # A crash says nothing of whether the agent could have done the task.
        message = f"The agent `{shlex.join(argv)[:200]}` exited with code {command.exit_code}."
        raise await self._posting.classified(Fault("agent-exited", message + last_output(command)))
