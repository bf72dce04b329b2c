"""The renderer for a person at a terminal."""

from proveout._cli.output.agent import AGENT_HEARTBEAT
from proveout._cli.output.cells import cells, clip, flow, folded, pad, wrapped
from proveout._cli.output.closing import closing
from proveout._cli.output.dashboard import dashboard
from proveout._cli.output.header import header
from proveout._cli.output.highlights import Highlights
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.regrading import regrade_hint
from proveout._cli.output.renderer import Renderer
from proveout._cli.output.style import Style
from proveout._cli.output.wording import (
    STOPPING,
    cause,
    defused,
    particulars,
    place,
    status_line,
    warning_text,
)
from proveout._json.runs import VERDICT_NAMES
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import Progress, RunEvent

_LABELS = ("error", "cause", "progress", "expected", "seen")
# About how many lines each of a failure's particulars may take, if more than one.
_LINES = {"error": 4, "seen": 2}


class HumanRenderer(Renderer):
    def __init__(self, invocation: Invocation, style: Style, *, can_redraw: bool) -> None:
        self._invocation = invocation
        self._style = style
        self._can_redraw = can_redraw
        self._highlights = Highlights(per_kind=5, in_all=16)
        self._stopping = False
        self._after_header = False

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        lines = self._lines(event, columns)
        # What cannot be redrawn may be the log of a CI job.
        return lines if self._can_redraw else [defused(line) for line in lines]

    def _lines(self, event: RunEvent, columns: int) -> list[str]:
        style = self._style
        match event.WhichOneof("event"):
            case "attempt" if self._highlights.lists_attempt(event.attempt):
                return self._spaced(self._failure(event.attempt, columns))
            case "warning" if self._highlights.lists_warning(event.warning):
                text = f"{style.mark('warning')} {warning_text(event.warning)}"
                return self._spaced(wrapped(text, columns, "  "))
            case "plan":
                self._after_header = True
                lines = header(event.plan, style, columns, dry_run=self._invocation.dry_run)
                return lines + regrade_hint(event.plan, self._invocation, style, columns)
            case "result":
                return closing(event.result, self._highlights, self._invocation, style, columns)
        return []

    def heartbeat(self, progress: Progress, age: float, silence: float) -> list[str]:
        return [status_line(progress, age)] if not self._can_redraw and silence >= AGENT_HEARTBEAT else []

    def frame(self, progress: Progress, age: float, size: tuple[int, int]) -> list[str]:
        return (
            dashboard(progress, age, size, self._style, stopping=self._stopping) if self._can_redraw else []
        )

    def interrupted(self) -> list[str]:
        self._stopping = True
        return [] if self._can_redraw else [_(STOPPING)]

    def _spaced(self, lines: list[str]) -> list[str]:
        gap, self._after_header = self._after_header, False
        return ["", *lines] if gap else lines

    def _failure(self, attempt: Attempt, columns: int) -> list[str]:
        style = self._style
        verdict = VERDICT_NAMES[attempt.verdict]
        name, source = cause(attempt)
        title = [
            f"{style.mark(verdict)} {style.paint('bold', attempt.locator)}",
            style.paint("dim", one_line(attempt.experiment, 200)),
            one_line(attempt.eval, 200)
            + (style.paint("dim", f" #{attempt.number}") if attempt.number else ""),
            style.paint(verdict, name),
            style.paint("dim", place(source)),
            style.paint("reused", _("(reused)")) if attempt.reused else "",
        ]
        lines = flow(title, columns, "  ", "    ")
        label_width = max(cells(_(label)) for label in _LABELS)
        room = max(columns - label_width - 6, 2)
        for label, text in particulars(attempt):
            body = folded(one_line(text, _LINES.get(label, 1) * room), room)
            labels = [style.paint("dim", pad(_(label), label_width)), *[" " * label_width] * len(body)]
            lines += [f"    {start}  {line}" for start, line in zip(labels, body, strict=False)]
        return [clip(line, columns, style.ellipsis) for line in lines]
