"""The renderer for pipes and logs: whole lines, appended, with no escape codes."""

from proveout._cli.output.cells import ENDLESS
from proveout._cli.output.closing import closing
from proveout._cli.output.header import header
from proveout._cli.output.highlights import Highlights
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.regrading import regrade_hint
from proveout._cli.output.renderer import Renderer
from proveout._cli.output.style import PLAIN
from proveout._cli.output.wording import STOPPING, defused, failure_line, status_line, warning_line
from proveout_common.text.i18n import _
from proveout_protos.runner_pb2 import Progress, RunEvent

AGENT_HEARTBEAT = 30
CI_HEARTBEAT = 60


class AgentRenderer(Renderer):
    def __init__(self, invocation: Invocation, heartbeat: float) -> None:
        self.highlights = Highlights(per_kind=10, in_all=40)
        self._invocation = invocation
        self._heartbeat = heartbeat

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        match event.WhichOneof("event"):
            case "attempt" if self.highlights.lists_attempt(event.attempt):
                lines = [failure_line(event.attempt)]
            case "warning" if self.highlights.lists_warning(event.warning):
                lines = [warning_line(event.warning)]
            case "plan":
                lines = header(event.plan, PLAIN, ENDLESS, dry_run=self._invocation.dry_run)
                lines += regrade_hint(event.plan, self._invocation, PLAIN, ENDLESS)
            case "result":
                lines = closing(event.result, self.highlights, self._invocation, PLAIN, ENDLESS)
            case _:
                return []
        return [defused(line) for line in lines]

    def heartbeat(self, progress: Progress, age: float, silence: float) -> list[str]:
        return [defused(status_line(progress, age))] if silence >= self._heartbeat else []

    def interrupted(self) -> list[str]:
        return [_(STOPPING)]
