"""One attempt on one screen: its verdict and the cause first, then what happened."""

import textwrap
import time
from collections import defaultdict
from collections.abc import Sequence

from proveout._cli.show.activity import add_commands, add_files, add_turns
from proveout._cli.show.checks import add_checks
from proveout._cli.show.page import Page
from proveout._feedback.cells import flow
from proveout._feedback.wording import place, warning_text
from proveout._json import VERDICT_NAMES, known
from proveout._text import counted, money, one_line, seconds
from proveout_protos.model_pb2 import Attempt, Diagnostic, Error, Evidence

_LOG_LINES = 6
_PROGRESS_LINES = 5
_WARNINGS = 5
_PHASES = 5


def attempt_page(page: Page, attempt: Attempt, evidence: Evidence) -> None:
    _add_verdict(page, attempt)
    if attempt.HasField("error"):
        _add_error(page, attempt.error)
    add_checks(page, evidence.checks)
    add_turns(page, evidence.turns)
    add_commands(page, evidence.commands)
    if evidence.HasField("diff"):
        add_files(page, evidence.diff)
    _add_log(page, evidence.log, attempt.error.progress)
    _add_warnings(page, evidence.warnings)
    _add_figures(page, attempt, evidence)
    page.next(_steps(attempt, evidence))


def _add_verdict(page: Page, attempt: Attempt) -> None:
    style, verdict = page.style, VERDICT_NAMES.get(attempt.verdict, "errored")
    head = [
        f"{page.mark(verdict)} {style.paint(verdict, verdict)}",
        style.paint("bold", one_line(attempt.eval)),
    ]
    page.add(*flow([*head, attempt.locator], page.width, "  ", "  "))
    score = known(attempt, "score")
    facts = [
        f"  {page.dim('experiment')} {one_line(attempt.experiment)}",
        f"{page.dim('model')} {one_line(attempt.model)}" if attempt.model else "",
        f"{page.dim('attempt')} {attempt.number}",
        "" if score is None else f"{page.dim('score')} {score:.3g}",
        page.dim(time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(attempt.started_at))),
    ]
    page.add(*flow(facts, page.width, style.separator, "  "))
    if attempt.skip_reason:
        page.field("reason", attempt.skip_reason, indent=2)


def _add_error(page: Page, error: Error) -> None:
    where = [one_line(error.code), f"in {one_line(error.phase)}" if error.phase else ""]
    page.heading("Error", " ".join(filter(None, where)))
    page.field("", error.message, indent=2, most=10)
    if error.source.file:
        page.field("at", place(error.source), indent=2)
    for cause in error.causes:
        page.field("caused by", cause, indent=2, most=2)
    if error.traceback:
        page.field("traceback", textwrap.dedent(error.traceback), indent=2, most=8, tail=True)
    if error.progress:
        page.field("progress", "\n".join(error.progress), indent=2, most=_PROGRESS_LINES, tail=True)


def _add_log(page: Page, log: Sequence[str], progress: Sequence[str]) -> None:
    """Unless its end is the progress that the error has shown already."""
    if log and list(log[-_PROGRESS_LINES:]) != list(progress[-_PROGRESS_LINES:]):
        page.heading("Log", counted(len(log), "line"))
        page.field("", "\n".join(log[-_LOG_LINES - 1 :]), indent=2, most=_LOG_LINES, tail=True)


def _add_warnings(page: Page, warnings: Sequence[Diagnostic]) -> None:
    if warnings:
        page.heading("Warnings")
        for warning in warnings[:_WARNINGS]:
            page.field("", warning_text(warning), indent=2)
        page.more(len(warnings) - _WARNINGS, "more")


def _add_figures(page: Page, attempt: Attempt, evidence: Evidence) -> None:
    tokens = [f"{count:,} {field.name.replace('_', ' ')}" for field, count in attempt.usage.ListFields()]
    costs = [money(known(attempt, "cost"), attempt.cost_is_partial)]
    if attempt.HasField("judge_cost"):
        costs.append(f"judge {money(known(attempt, 'judge_cost'))}")
    phases = [page.dim(f"{one_line(name)} {seconds(spent)}") for name, spent in _longest_phases(evidence)]
    rows = {"Tokens": tokens or ["unknown"], "Cost": costs, "Time": [seconds(attempt.duration), *phases]}
    if evidence.spans_received:
        rows["Spans"] = [f"{len(evidence.spans):,} kept of {evidence.spans_received:,}"]
    page.gap()
    for label, (first, *rest) in rows.items():
        start = f"{page.style.paint('bold', label.ljust(6))}  {first}"
        page.add(*flow([start, *rest], page.width, page.style.separator, " " * 8))


def _longest_phases(evidence: Evidence) -> list[tuple[str, float]]:
    """In the order in which they began."""
    totals: defaultdict[str, float] = defaultdict(float)
    for phase in sorted(evidence.timing, key=lambda phase: phase.start):
        totals[phase.name] += phase.duration
    longest = sorted(totals, key=lambda name: -totals[name])[:_PHASES]
    return [(name, spent) for name, spent in totals.items() if name in longest and spent >= 0.001]


def _steps(attempt: Attempt, evidence: Evidence) -> list[tuple[list[str], str]]:
    steps = []
    if evidence.diff.files and not evidence.diff.unavailable:
        steps.append((["show", attempt.locator, "--diff"], "see what the agent changed"))
    steps.append((["show", attempt.locator, "--json"], "see all the evidence, unshortened"))
    if attempt.kept_sandbox:
        steps.append((["sandbox", "enter", attempt.kept_sandbox], "look inside its sandbox"))
    if attempt.HasField("error"):
        steps.append((["run", attempt.experiment, attempt.eval], "run it again"))
    return steps
