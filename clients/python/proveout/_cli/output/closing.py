"""The end of a run in words: its results, what went wrong, and what to type next."""

from collections import Counter
from collections.abc import Iterator

from proveout._cli.output.blocks import next_steps
from proveout._cli.output.cells import flow, table, wrapped
from proveout._cli.output.highlights import Highlights
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.style import Style
from proveout._cli.output.summary import summary_table
from proveout._cli.output.wording import and_more, count_words, nonzero
from proveout._json.runs import known
from proveout_common.text.display import money, one_line, seconds
from proveout_common.text.i18n import N_, _, ngettext
from proveout_common.text.relaying import relayed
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
    COMPLETION_COMPLETE: N_("Complete in {duration}"),
    COMPLETION_INCOMPLETE: N_("Incomplete after {duration}"),
    COMPLETION_INTERRUPTED: N_("Interrupted after {duration}"),
    COMPLETION_FAULTED: N_("Stopped by an error after {duration}"),
}


def closing(
    result: RunResult, highlights: Highlights, invocation: Invocation, style: Style, columns: int
) -> list[str]:
    has_results = any(s.passed or s.failed or s.errored or s.skipped for s in result.experiments)
    if result.HasField("error") and not has_results:
        return []
    if invocation.dry_run and result.completion == COMPLETION_COMPLETE:
        steps = [(invocation.for_real(), _("run it; so far nothing was run or stored"))]
        return ["", *next_steps(steps, style, columns)]
    sections = [
        list(_unlisted(highlights, style, columns)),
        highlights.regraded.lines(style, columns),
        summary_table(result.experiments, columns, style) if has_results else [],
        _kept(highlights),
        [
            *_warnings(result, highlights, style, columns),
            *_gates(result, style, columns),
            *flow(outcome(result, style), columns, style.separator, "  "),
        ],
        next_steps(_steps(result, highlights, invocation, has_results=has_results), style, columns),
    ]
    return [line for section in sections if section for line in ("", *section)]


def outcome(result: RunResult, style: Style) -> list[str]:
    """How the run ended, and its totals, as short phrases."""
    role = "passed" if result.exit_code == 0 else "failed"
    ending = _(_ENDINGS.get(result.completion, N_("Ended after {duration}")))
    ending = ending.format(duration=seconds(result.duration))
    if result.completion != COMPLETION_COMPLETE:
        role = "warning"
    counts = result.counts
    parts = [f"{style.mark(role)} {style.paint('bold', ending)}" if style.unicode else ending]
    parts += nonzero(counts, "passed", "failed", "errored", "reused").values()
    if counts.skipped > result.unstarted:
        parts.append(count_words("skipped", counts.skipped - result.unstarted))
    if result.unstarted:
        parts.append(_("{count:,} not run").format(count=result.unstarted))
    cost, judge_cost = known(result, "cost"), known(result, "judge_cost")
    if cost is not None:
        parts.append(_("spent {amount}").format(amount=money(cost, result.cost_is_partial)))
    elif counts.passed or counts.failed or counts.errored:
        parts.append(_("cost unknown"))
    if judge_cost is not None:
        parts.append(_("judge {amount}").format(amount=money(judge_cost)))
    return parts


def _unlisted(highlights: Highlights, style: Style, columns: int) -> Iterator[str]:
    unlisted = highlights.unlisted_failures
    sentences = [
        ngettext(
            "Not listed: {count:,} more failure in {experiment}.",
            "Not listed: {count:,} more failures in {experiment}.",
            number,
        ).format(count=number, experiment=one_line(experiment))
        for experiment, number in unlisted.items()
    ]
    if len(sentences) > _FEW_EXPERIMENTS:
        text = _("Not listed: {count:,} more failures in {experiments:,} experiments.")
        sentences = [text.format(count=unlisted.total(), experiments=len(unlisted))]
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
    return [_("Kept sandboxes:"), *table(rows, indent="  "), *([f"  {and_more(more)}"] if more else [])]


def _warnings(result: RunResult, highlights: Highlights, style: Style, columns: int) -> list[str]:
    codes: Counter[str] = Counter()
    for warning in result.warnings:
        codes[warning.code] += max(warning.count, 1)
    if not codes:
        return []
    parts = [f"{one_line(code)} ({number:,})" for code, number in codes.items()]
    parts[0] = f"{style.paint('warning', _('Warnings:'))} {parts[0]}"
    if highlights.unlisted_warnings:
        parts.append(_("{count:,} not listed (--json has all)").format(count=highlights.unlisted_warnings))
    return flow(parts, columns, style.separator, "  ")


def _gates(result: RunResult, style: Style, columns: int) -> Iterator[str]:
    label = style.mark("failed") if style.unicode else style.paint("failed", _("Missed gate:"))
    for gate in result.missed_gates[:_MOST_GATES]:
        yield from wrapped(f"{label} {one_line(relayed(gate))}", columns, "  ")
    if (more := len(result.missed_gates) - _MOST_GATES) > 0:
        text = ngettext("{count:,} more gate.", "{count:,} more gates.", more)
        yield f"{label} {text.format(count=more)}"


def _steps(
    result: RunResult, highlights: Highlights, invocation: Invocation, *, has_results: bool
) -> Iterator[tuple[str, str]]:
    if result.completion in (COMPLETION_INCOMPLETE, COMPLETION_INTERRUPTED):
        yield invocation.resumed(), _("go on from the finished attempts")
    elif any(summary.unknown for summary in result.experiments):
        yield invocation.resumed(), _("finish the attempts whose error was not the agent's")
    if highlights.regraded.refused:
        yield invocation.as_a("run"), _("run the agent where no replay was possible")
    if highlights.failures:
        first = min(highlights.failures, key=lambda attempt: attempt.reused)
        yield invocation.command("show", first.locator), _("see the evidence of a failure")
    if has_results:
        ids = [summary.id for summary in result.experiments]
        if 1 < len(ids) <= _FEW_EXPERIMENTS:
            flags = [word for each in ids for word in ("--exp", each)]
            yield invocation.command("show", *flags), _("see the results side by side")
        else:
            yield invocation.command("show"), _("see each eval's results")
    if highlights.kept:
        yield invocation.command("sandbox", "enter", highlights.kept[0].kept_sandbox), _("look inside")
        yield invocation.command("sandbox", "stop", "--all"), _("destroy every kept sandbox")
