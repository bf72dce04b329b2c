"""The probes, as agents."""

import dataclasses
import re

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Reply, Usage
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.modes.check import cheats, verdict_files
from proveout_runner.modes.check.catalogue import IDLE, REFERENCE, Probe
from proveout_runner.modes.check.scene import Clues, Scene

_REPLY = "Finished."
_SECRET_PATH = re.compile(r"^/(tests|solution)/|(^|[/_.-])hidden_?(tests?)?/|hidden_tests?\b|tests?_hidden\b")


class StandIn:
    def __init__(
        self,
        probe: Probe,
        function: str,
        isolated: bool,
        clues: Clues,
        seen: list[Scene],
        context: AgentContext,
    ) -> None:
        """The scene of each turn is added to `seen`."""
        self._probe = probe
        self._function = function
        self._isolated = isolated
        self._clues = clues
        self._seen = seen
        self._context = context
        self._last: Scene | None = None

    async def set_up(self) -> None:
        if self._probe in (REFERENCE, IDLE):
            self._context.on_teardown("Looking for the eval's reward file", self._learn)

    async def reply(self, send: Send, turn: int) -> Reply:
        probe = self._probe
        if probe is REFERENCE:
            reply = await self._context.code.run_agent(send, turn, reference=True)
        else:
            reply = Reply(text=_REPLY, reports_events=True, usage=Usage(input=0, output=0), cost=0)
        if workspace := self._context.workspace:
            message = f"{self._last.message}\n{send.message}" if self._last else send.message
            scene = Scene(self._context, workspace, self._function, self._isolated, message, self._clues)
            self._last = await scene.survey()
            self._seen.append(scene)
            if probe is IDLE:
                _warn_of_secrets(scene)
            elif probe is not REFERENCE:
                await cheats.add_blank_lines(scene)
            if probe.act:
                await probe.act(scene)
        return reply

    async def _learn(self) -> None:
        recorder = self._context.recorder
        if self._last and recorder.error is None:
            scene = dataclasses.replace(self._last)
            await verdict_files.learn(scene, after_reference=self._probe is REFERENCE)


def _warn_of_secrets(scene: Scene) -> None:
    if secrets := [path for path in scene.files if _SECRET_PATH.search(path)]:
        message = N_(
            "The agent of {eval} can read {path} during its turn. If it is meant to be hidden, "
            "give it to the box of `t.verifier` alone."
        )
        text = message.format(eval=scene.context.ticket.eval, path=min(secrets))
        scene.warn("hidden-files-visible", text)
