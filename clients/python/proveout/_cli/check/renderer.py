"""A check for people and logs: progress while it lasts, then the table, the findings and the sum of them."""

from collections import defaultdict
from collections.abc import Iterator

from proveout._cli.check.findings import findings
from proveout._cli.check.grid import grid
from proveout._cli.output.cells import clip, natural, wrapped
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderers import AGENT_HEARTBEAT, Renderer
from proveout._cli.output.terminal import ENDLESS, PLAIN, Descriptor
from proveout._cli.output.wording import STOPPING, defused, finished, warning_text
from proveout_common.text.display import money, one_line, whole_seconds
from proveout_common.text.i18n import _, ngettext
from proveout_common.text.relaying import relayed
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import COMPLETION_COMPLETE, VERDICT_ERRORED, VERDICT_FAILED, Attempt, RunResult

_MOST_WARNINGS = 20


class CheckRenderer(Renderer):
    def __init__(self, invocation: Invocation, output: Descriptor) -> None:
        self._invocation = invocation
        self._style = output.style if output.is_terminal else PLAIN
        self._is_terminal, self._can_redraw = output.is_terminal, output.can_redraw
        self._checked: list[rpc.CheckedEval] = []
        # Those whose cause a finding may quote, by locator.
        self._failures: dict[str, Attempt] = {}
        self._warnings = 0

    def durable(self, event: rpc.RunEvent, columns: int) -> list[str]:
        width, attempt = columns if self._is_terminal else ENDLESS, event.attempt
        lines: list[str] = []
        match event.WhichOneof("event"):
            case "attempt" if attempt.verdict == VERDICT_ERRORED or (
                attempt.verdict == VERDICT_FAILED and attempt.probe == "reference"
            ):
                self._failures[attempt.locator] = attempt
            case "checked":
                self._checked.append(event.checked)
            case "warning" if self._warnings < _MOST_WARNINGS:
                self._warnings += 1
                lines = wrapped(f"{self._style.mark('warning')} {warning_text(event.warning)}", width, "  ")
            case "result" if self._checked or not event.result.HasField("error"):
                lines = list(self._report(event.result, width))
        return [defused(line) for line in lines]

    def heartbeat(self, progress: rpc.Progress, age: float, silence: float) -> list[str]:
        return [self._status(progress, age)] if not self._can_redraw and silence >= AGENT_HEARTBEAT else []

    def frame(self, progress: rpc.Progress, age: float, size: tuple[int, int]) -> list[str]:
        if not self._can_redraw:
            return []
        doing = [relayed(wait.message) for wait in progress.waits] or [one.eval for one in progress.active]
        rows = [self._status(progress, age), *(self._style.paint("dim", one_line(one)) for one in doing[:1])]
        return [clip(row, size[0] - 1, self._style.ellipsis) for row in rows]

    def interrupted(self) -> list[str]:
        return [_(STOPPING)]

    def _status(self, progress: rpc.Progress, age: float) -> str:
        return _("[{duration}] Evals checked: {evals:,}. Attempts: {done:,} of about {total:,}.").format(
            duration=whole_seconds(progress.elapsed + age),
            evals=len(self._checked),
            done=finished(progress.counts),
            total=progress.counts.total,
        )

    def _report(self, result: RunResult, width: int) -> Iterator[str]:
        style = self._style
        if self._checked:
            self._checked.sort(key=lambda one: (natural(one.eval), list(one.experiments)))
            yield from [""] * bool(self._warnings)
            yield from grid(self._checked, style, width)
            yield from findings(self._checked, self._failures, self._invocation, style, width)
            yield ""
        for role, sentence in self._summary(result):
            yield from (style.paint(role, line) for line in wrapped(sentence, width))

    def _summary(self, result: RunResult) -> Iterator[tuple[str, str]]:
        outcomes: defaultdict[str, set[int]] = defaultdict(set)
        for checked in self._checked:
            outcomes[checked.eval].update(probe.outcome for probe in checked.probes)
        count = len(outcomes)
        text = ngettext(
            "Checked {count:,} eval in {duration}, and called no agent.",
            "Checked {count:,} evals in {duration}, and called no agent.",
            count,
        )
        yield "bold", text.format(count=count, duration=whole_seconds(result.duration))
        if result.HasField("judge_cost"):
            yield "bold", _("The judge cost {amount}.").format(amount=money(result.judge_cost))
        yield from (("failed", one_line(relayed(gate))) for gate in result.missed_gates)
        if lacking := sum(rpc.PROBE_OUTCOME_NO_REFERENCE in one for one in outcomes.values()):
            yield "warning", _("Evals with no reference: {count:,}.").format(count=lacking)
        if untried := sum(
            one <= {rpc.PROBE_OUTCOME_NOT_TRIED, rpc.PROBE_OUTCOME_NO_REFERENCE} for one in outcomes.values()
        ):
            yield "warning", _("Evals that no probe could test: {count:,}.").format(count=untried)
        if result.completion != COMPLETION_COMPLETE:
            yield "warning", _("The check was cut short, so nothing is known of the other evals.")
        elif not result.missed_gates and untried < count:
            yield "passed", _("The probes found no hole.")
