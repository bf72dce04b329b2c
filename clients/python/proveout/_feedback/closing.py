"""The end of a run in words: its results, what went wrong, and what to type next."""

from collections import Counter
from collections.abc import Iterator

from proveout._feedback.cells import cells, flow, table, wrapped
from proveout._feedback.highlights import Highlights
from proveout._feedback.invocation import Invocation
from proveout._feedback.style import Style
from proveout._feedback.summary import summary_table
from proveout._feedback.wording import nonzero
from proveout._json import known
from proveout._text import counted, money, one_line, seconds
from proveout_protos.model_pb2 import (
    COMPLETION_COMPLETE,
    COMPLETION_FAULTED,
    COMPLETION_INCOMPLETE,
    COMPLETION_INTERRUPTED,
    RunResult,
)

_MOST_GATES = 10
_FEW_EXPERIMENTS = 4
_ENDINGS = {
    COMPLETION_COMPLETE: "Complete",
    COMPLETION_INCOMPLETE: "Incomplete",
    COMPLETION_INTERRUPTED: "Interrupted",
    COMPLETION_FAULTED: "Stopped by an error",
}


def closing(
    result: RunResult, highlights: Highlights, invocation: Invocation, style: Style, columns: int
) -> list[str]:
    has_results = any(s.passed or s.failed or s.errored or s.skipped for s in result.experiments)
    if result.HasField("error") and not has_results:
        return []
    if invocation.dry_run and result.completion == COMPLETION_COMPLETE:
        steps = [(invocation.for_real(), "run it; so far nothing was run or stored")]
        return ["", *_next(steps, style, columns)]
    sections = [
        list(_unlisted(highlights, style, columns)),
        summary_table(result.experiments, columns, style) if has_results else [],
        _kept(highlights),
        [
            *_warnings(result, highlights, style, columns),
            *_gates(result, style, columns),
            *flow(outcome(result, style), columns, style.separator, "  "),
        ],
        _next(list(_steps(result, highlights, invocation, has_results=has_results)), style, columns),
    ]
    return [line for section in sections if section for line in ("", *section)]


def outcome(result: RunResult, style: Style) -> list[str]:
    """How the run ended, and its totals, as short phrases."""
    role = "passed" if result.exit_code == 0 else "failed"
    ending = f"{_ENDINGS.get(result.completion, 'Ended')} in {seconds(result.duration)}"
    if result.completion != COMPLETION_COMPLETE:
        role, ending = "warning", ending.replace(" in ", " after ")
    counts = result.counts
    parts = [f"{style.mark(role)} {style.paint('bold', ending)}" if style.unicode else ending]
    parts += [words for _, words in nonzero(counts, "passed", "failed", "errored", "reused")]
    if counts.skipped > result.unstarted:
        parts.append(f"{counts.skipped - result.unstarted:,} skipped")
    if result.unstarted:
        parts.append(f"{result.unstarted:,} not run")
    cost, judge_cost = known(result, "cost"), known(result, "judge_cost")
    if cost is not None:
        parts.append(f"spent {money(cost, result.cost_is_partial)}")
    elif counts.passed or counts.failed or counts.errored:
        parts.append("cost unknown")
    if judge_cost is not None:
        parts.append(f"judge {money(judge_cost)}")
    return parts


def _unlisted(highlights: Highlights, style: Style, columns: int) -> Iterator[str]:
    unlisted = highlights.unlisted_failures
    sentences = [
        f"Not listed: {counted(number, 'more failure')} in {one_line(experiment)}."
        for experiment, number in unlisted.items()
    ]
    if len(sentences) > _FEW_EXPERIMENTS:
        sentences = [f"Not listed: {unlisted.total():,} more failures in {len(unlisted):,} experiments."]
    for sentence in sentences:
        yield from (style.paint("dim", line) for line in wrapped(sentence, columns, "  "))


def _kept(highlights: Highlights) -> list[str]:
    if not highlights.kept:
        return []
    rows = [
        [one_line(kept.kept_sandbox), kept.locator, one_line(f"{kept.experiment} {kept.eval}", 200)]
        for kept in highlights.kept
    ]
    more = highlights.kept_count - len(rows)
    return ["Kept sandboxes:", *table(rows, indent="  "), *([f"  and {more:,} more"] if more else [])]


def _warnings(result: RunResult, highlights: Highlights, style: Style, columns: int) -> list[str]:
    codes: Counter[str] = Counter()
    for warning in result.warnings:
        codes[warning.code] += max(warning.count, 1)
    if not codes:
        return []
    parts = [f"{one_line(code)} ({number:,})" for code, number in codes.items()]
    parts[0] = f"{style.paint('warning', 'Warnings:')} {parts[0]}"
    if highlights.unlisted_warnings:
        parts.append(f"{highlights.unlisted_warnings:,} not listed (--json has all)")
    return flow(parts, columns, style.separator, "  ")


def _gates(result: RunResult, style: Style, columns: int) -> Iterator[str]:
    label = style.paint("failed", style.sign("missed"))
    for gate in result.missed_gates[:_MOST_GATES]:
        yield from wrapped(f"{label} {one_line(gate)}", columns, "  ")
    if len(result.missed_gates) > _MOST_GATES:
        yield f"{label} {counted(len(result.missed_gates) - _MOST_GATES, 'more gate')}."


def _steps(
    result: RunResult, highlights: Highlights, invocation: Invocation, *, has_results: bool
) -> Iterator[tuple[str, str]]:
    if result.completion in (COMPLETION_INCOMPLETE, COMPLETION_INTERRUPTED):
        yield invocation.resumed(), "go on from the finished attempts"
    elif result.counts.errored:
        yield invocation.resumed(), "run the errored attempts again"
    if highlights.failures:
        first = min(highlights.failures, key=lambda attempt: attempt.reused)
        yield invocation.command("show", first.locator), "see the evidence of a failure"
    if has_results:
        ids = [summary.id for summary in result.experiments]
        if 1 < len(ids) <= _FEW_EXPERIMENTS:
            flags = [word for each in ids for word in ("--exp", each)]
            yield invocation.command("show", *flags), "see the results side by side"
        else:
            yield invocation.command("show"), "see each eval's results"
    if highlights.kept:
        yield invocation.command("sandbox", "enter", highlights.kept[0].kept_sandbox), "look inside"
        yield invocation.command("sandbox", "stop", "--all"), "destroy every kept sandbox"


def _next(steps: list[tuple[str, str]], style: Style, columns: int) -> list[str]:
    if not steps:
        return []
    rows = [[style.paint("active", command), style.paint("dim", f"# {why}")] for command, why in steps]
    lines = table(rows, indent="  ")
    if max(map(cells, lines)) > columns:
        lines = [f"  {cell}" for row in rows for cell in reversed(row)]
    return ["Next:", *lines]
