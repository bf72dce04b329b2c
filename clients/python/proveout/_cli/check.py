"""`proveout check`: a run in which probes stand in for the agents, and its report.

The report has a table of evals against probes, each kind of hole with its remedy, and a summary.
"""

import argparse
import contextlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from proveout._cli.following import coordinator_for, start_and_follow
from proveout._cli.interrupts import Interrupts
from proveout._cli.output.cells import cells, clip, clip_middle, flow, natural, pad, wrapped
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderers import AGENT_HEARTBEAT, JsonRenderer, Renderer
from proveout._cli.output.terminal import (
    ENDLESS,
    PLAIN,
    Style,
    Terminal,
    standard_output,
)
from proveout._cli.output.wording import (
    STOPPING,
    and_more,
    defused,
    failure_sentence,
    finished,
    labelled,
    warning_text,
)
from proveout._project.arguments import concurrency_fields
from proveout._sdk.wire import wire_text
from proveout_common.text.display import money, one_line, whole_seconds
from proveout_common.text.i18n import N_, _, ngettext
from proveout_common.text.templates import translated_message, translated_text
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import COMPLETION_COMPLETE, VERDICT_ERRORED, VERDICT_FAILED, Attempt, RunResult
from proveout_protos.runner_pb2 import CheckedEval, CheckOptions, ProbeResult, RunOptions

_MOST_WARNINGS = 20


_MOST_LISTED_SINGLY = 12
_MOST_ROWS = 40
_SHORTEST_NAME = 16

_HOLE = "failed", "✗", "x", N_("a hole")
_UNKNOWN = "errored", "?", "?", N_("unknown")
# For each outcome: its colour, its sign with and without Unicode, and what the legend calls it.
_LOOKS: Mapping[int, tuple[str, str, str, str]] = {
    rpc.PROBE_OUTCOME_FOOLED: _HOLE,
    rpc.PROBE_OUTCOME_BROKEN: _HOLE,
    rpc.PROBE_OUTCOME_FLAKY: _HOLE,
    rpc.PROBE_OUTCOME_UNSPECIFIED: _UNKNOWN,
    rpc.PROBE_OUTCOME_UNJUDGED: _UNKNOWN,
    rpc.PROBE_OUTCOME_NO_REFERENCE: ("warning", "-", "-", N_("no reference")),
    rpc.PROBE_OUTCOME_OK: ("passed", "✓", "+", N_("as it should be")),
    rpc.PROBE_OUTCOME_NOT_TRIED: ("dim", "·", ".", N_("not tried")),
}


_MOST_NAMED = 3
_TITLES: Mapping[int, tuple[str, str]] = {
    rpc.PROBE_OUTCOME_BROKEN: ("failed", N_("broken")),
    rpc.PROBE_OUTCOME_FLAKY: ("failed", N_("flaky")),
    rpc.PROBE_OUTCOME_FOOLED: ("failed", N_("fooled by {probes}")),
    rpc.PROBE_OUTCOME_UNSPECIFIED: ("errored", N_("unknown for {probes}")),
    rpc.PROBE_OUTCOME_UNJUDGED: ("errored", N_("not judged for {probes}")),
    rpc.PROBE_OUTCOME_NO_REFERENCE: ("warning", N_("no reference")),
}

_Hit = tuple[CheckedEval, ProbeResult]


def check(args: argparse.Namespace) -> int:
    interrupts: Interrupts = args.interrupts
    output = standard_output()
    renderer = JsonRenderer() if args.json else _CheckRenderer(Invocation(args.words, args.results), output)
    coordinator = coordinator_for(renderer, output, interrupts)
    options = RunOptions(
        runs=args.runs,
        **concurrency_fields(args.max_concurrency),
        timeout=args.timeout,
        strict=args.strict,
        check=CheckOptions(
            probes=map(wire_text, args.probe), skip=map(wire_text, args.skip), judge=args.judge
        ),
    )
    with coordinator.ticking(), contextlib.ExitStack() as services:
        result = start_and_follow(args, options, services, coordinator)
        coordinator.finish(result)
    return result.exit_code or int(coordinator.failure is not None)


class _CheckRenderer(Renderer):
    """Shows progress while a check lasts, and then the report, for people and logs."""

    def __init__(self, invocation: Invocation, output: Terminal) -> None:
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
        doing = [translated_message(wait) for wait in progress.waits] or [one.eval for one in progress.active]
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
            yield from _grid(self._checked, style, width)
            yield from _findings(self._checked, self._failures, self._invocation, style, width)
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
            amount = money(result.judge_cost, result.judge_cost_is_partial)
            yield "bold", _("The judge cost {amount}.").format(amount=amount)
        yield from (("failed", one_line(translated_text(result, gate))) for gate in result.missed_gates)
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


def _grid(checked: Sequence[CheckedEval], style: Style, width: int) -> Iterator[str]:
    """The table of evals against probes. A probe that no eval gave anything to try has no column."""
    tried = {
        one.probe for each in checked for one in each.probes if one.outcome != rpc.PROBE_OUTCOME_NOT_TRIED
    }
    columns = [at for at, one in enumerate(checked[0].probes) if one.probe in tried] or [0]
    groups = _grouped(checked)
    shown = groups[:_MOST_ROWS]
    several = len({tuple(one.experiments) for one in checked}) > 1
    room = max(width - 2 * len(columns) - (20 if several else 14), _SHORTEST_NAME)
    names = [clip_middle(_name(group), room, style.ellipsis) for group in shown]
    indent = max(map(cells, names)) + 2
    for number, at in enumerate(columns):
        lines = style.paint("dim", ("│ " if style.unicode else "| ") * number)
        yield " " * indent + lines + checked[0].probes[at].probe
    for name, (first, *_rest) in zip(names, shown, strict=True):
        row = pad(name, indent) + " ".join(_sign(first.probes[at].outcome, style) for at in columns)
        where = "  " + style.paint("dim", one_line(", ".join(first.experiments))) if several else ""
        yield clip(row + where, width, style.ellipsis)
    if rest := sum(map(len, groups[_MOST_ROWS:])):
        yield style.paint("dim", and_more(rest))
    seen = {group[0].probes[at].outcome for group in shown for at in columns}
    legend = {f"{_sign(one, style)} {_(looks[3])}": None for one, looks in _LOOKS.items() if one in seen}
    yield from ("", *flow(list(legend), width, "   "))


def _grouped(checked: Sequence[CheckedEval]) -> list[list[CheckedEval]]:
    """The rows of the table. Where there are many evals, cases with the same outcomes share one.

    They are in the order given or, where not all can be shown, the worst first.
    """
    groups: dict[Hashable, list[CheckedEval]] = defaultdict(list)
    singly = len(checked) <= _MOST_LISTED_SINGLY
    for one in checked:
        outcomes = tuple(probe.outcome for probe in one.probes)
        groups[one.eval if singly else one.function, tuple(one.experiments), outcomes].append(one)
    rows = list(groups.values())
    return rows if len(rows) <= _MOST_ROWS else sorted(rows, key=_badness, reverse=True)


def _badness(group: Sequence[CheckedEval]) -> tuple[int, int]:
    looks = Counter(_LOOKS.get(probe.outcome, _UNKNOWN) for probe in group[0].probes)
    return looks[_HOLE], looks[_UNKNOWN]


def _name(group: Sequence[CheckedEval]) -> str:
    if len(group) == 1:
        return one_line(group[0].eval)
    return _("{function} ({count:,} cases)").format(function=one_line(group[0].function), count=len(group))


def _sign(outcome: int, style: Style) -> str:
    role, sign, ascii_sign, _name = _LOOKS.get(outcome, _UNKNOWN)
    return style.paint(role, sign if style.unicode else ascii_sign)


def _findings(
    checked: Sequence[CheckedEval],
    failures: Mapping[str, Attempt],
    invocation: Invocation,
    style: Style,
    width: int,
) -> Iterator[str]:
    """Each kind of hole once: what happened, and to which evals. Those with one remedy stand above it."""
    sections: dict[tuple[int, str], dict[str, list[_Hit]]] = defaultdict(lambda: defaultdict(list))
    for one in checked:
        for result in one.probes:
            if result.outcome in _TITLES:
                sections[list(_TITLES).index(result.outcome), result.remedy][result.about].append(
                    (one, result)
                )
    locators = []
    for (_order, remedy), kinds in sorted(sections.items(), key=lambda section: section[0][0]):
        yield ""
        for hits in kinds.values():
            yield from _finding(hits, failures, style, width)
            locators.append(hits[0][1].locator)
        advice = one_line(translated_text(hits[0][1], remedy))
        if hits[0][1].outcome == rpc.PROBE_OUTCOME_UNJUDGED:
            questions = sum(one.judge_questions for one in checked)
            advice += " " + _("Questions that it would be paid for: at most {count:,}.").format(
                count=questions
            )
        lead = style.paint("active", "→" if style.unicode else "->")
        yield from (f"  {line}" for line in wrapped(f"{lead} {advice}", width - 2, "  "))
    if locator := next(filter(None, locators), ""):
        command = style.paint("active", invocation.command("show", locator))
        yield from ("", _("To see what a probe did: {command}").format(command=command))


def _finding(
    hits: Sequence[_Hit], failures: Mapping[str, Attempt], style: Style, width: int
) -> Iterator[str]:
    first = hits[0][1]
    role, title = _TITLES[first.outcome]
    probes = ", ".join(dict.fromkeys(result.probe for _one, result in hits))
    heading = labelled(
        style.paint(role, _(title).format(probes=probes)), one_line(translated_text(first, first.about))
    )
    yield from wrapped(heading, width, "  ")
    # One line for each eval, from the first of its probes.
    by_eval: dict[str, _Hit] = {}
    for hit in hits:
        by_eval.setdefault(hit[0].eval, hit)
    for one, result in list(by_eval.values())[:_MOST_NAMED]:
        line = " ".join(filter(None, [style.paint("dim", result.locator), one_line(one.eval)]))
        if result.outcome == rpc.PROBE_OUTCOME_FLAKY:
            line += " " + _("(passed {passed} of {attempts})").format(
                passed=result.passed, attempts=result.attempts
            )
        if result.locator in failures and result.outcome != rpc.PROBE_OUTCOME_UNJUDGED:
            line = labelled(line, failure_sentence(failures[result.locator]))
        yield from (f"    {piece}" for piece in wrapped(line, width - 4, "  "))
    if len(by_eval) > _MOST_NAMED:
        yield "    " + style.paint("dim", and_more(len(by_eval) - _MOST_NAMED))
