"""The end of a run in words: its results, what went wrong, and what to type next.

`Highlights` gathers the few failures and warnings that are listed while the run goes on.
"""

from collections import Counter
from collections.abc import Iterator

from proveout._cli.output.cells import clip, flow, next_steps, table, wrapped
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.summary import summary_table
from proveout._cli.output.terminal import Style
from proveout._cli.output.wording import and_more, cause, count_words, nonzero, verdict_word
from proveout._json.attempts import VERDICT_NAMES
from proveout._json.runs import DIVERGED, has_new_verdict
from proveout._json.values import known
from proveout_common.text.display import money, one_line, seconds
from proveout_common.text.i18n import N_, _, ngettext
from proveout_common.text.templates import translated_message, translated_text
from proveout_protos.model_pb2 import (
    COMPLETION_COMPLETE,
    COMPLETION_FAULTED,
    COMPLETION_INCOMPLETE,
    COMPLETION_INTERRUPTED,
    VERDICT_ERRORED,
    VERDICT_FAILED,
    Attempt,
    Diagnostic,
    RunResult,
    Verdict,
)

_MOST_LISTED = 50


_MOST_KEPT = 10


_MOST_GATES = 10
_FEW_EXPERIMENTS = 4
_ENDINGS = {
    COMPLETION_COMPLETE: N_("Complete in {duration}"),
    COMPLETION_INCOMPLETE: N_("Incomplete after {duration}"),
    COMPLETION_INTERRUPTED: N_("Interrupted after {duration}"),
    COMPLETION_FAULTED: N_("Stopped by an error after {duration}"),
}


class Highlights:
    """Chooses which failures and warnings of a run are listed, and counts the rest.

    Each kind has its own allowance, so that a flood of one cannot hide the first of another.
    """

    def __init__(self, per_kind: int, in_all: int) -> None:
        self.failures: list[Attempt] = []
        # By experiment.
        self.unlisted_failures: Counter[str] = Counter()
        self.unlisted_warnings = 0
        self.kept: list[Attempt] = []
        self.kept_count = 0
        self.regraded = Regraded()
        self._per_kind = per_kind
        self._in_all = in_all
        self._failure_kinds: Counter[tuple[str, str, bool]] = Counter()
        self._warning_codes: Counter[str] = Counter()

    def lists_attempt(self, attempt: Attempt) -> bool:
        """Takes note of a finished attempt, and says whether it is a failure to list."""
        self.regraded.add(attempt)
        if attempt.kept_sandbox and not attempt.reused:
            self.kept_count += 1
            if len(self.kept) < _MOST_KEPT:
                self.kept.append(_copy(attempt))
        if attempt.verdict not in (VERDICT_FAILED, VERDICT_ERRORED):
            return False
        kind = (attempt.experiment, attempt.error.code, attempt.reused)
        # Reused failures come first, and must leave room for new ones.
        room = self._in_all // 2 if attempt.reused else self._in_all
        if self._failure_kinds[kind] >= self._per_kind or len(self.failures) >= room:
            self.unlisted_failures[attempt.experiment] += 1
            return False
        self._failure_kinds[kind] += 1
        self.failures.append(_copy(attempt))
        return True

    def lists_warning(self, warning: Diagnostic) -> bool:
        """Takes note of a warning, and says whether to list it."""
        self._warning_codes[warning.code] += 1
        listed = self._warning_codes[warning.code] <= self._per_kind
        self.unlisted_warnings += not listed
        return listed


class Regraded:
    """Gathers the attempts that a run regraded, to say which verdicts changed."""

    def __init__(self) -> None:
        self.refused = 0
        self._count = 0
        self._changes: Counter[tuple[Verdict.ValueType, Verdict.ValueType]] = Counter()
        self._listed: list[Attempt] = []

    def add(self, attempt: Attempt) -> None:
        if not attempt.regraded_from or attempt.reused:
            return
        if attempt.error.code == DIVERGED:
            self.refused += 1
            return
        self._count += 1
        if has_new_verdict(attempt):
            self._changes[attempt.previous_verdict, attempt.verdict] += 1
            if len(self._listed) < _MOST_LISTED:
                self._listed.append(_copy(attempt))

    def lines(self, style: Style, columns: int) -> list[str]:
        lines = self._changed(style, columns) if self._count else []
        if self.refused:
            text = ngettext(
                "{count:,} attempt could not be replayed. Its original stays in the store.",
                "{count:,} attempts could not be replayed. Their originals stay in the store.",
                self.refused,
            )
            lines += wrapped(text.format(count=self.refused), columns)
        return lines

    def _changed(self, style: Style, columns: int) -> list[str]:
        changed = self._changes.total()
        title = _("Verdicts that changed: {changed:,} of {count:,}").format(
            changed=changed, count=self._count
        )
        rows = [
            [
                _change(one.previous_verdict, one.verdict, style),
                one.locator,
                one_line(f"{one.experiment} {one.eval} #{one.number}", 200),
                style.paint("dim", cause(one)[0]) if one.verdict in (VERDICT_FAILED, VERDICT_ERRORED) else "",
            ]
            for one in sorted(self._listed, key=lambda one: (one.experiment, one.eval, one.number))
        ]
        lines = [style.paint("bold", title), *table(rows, indent="  ")]
        if changed > len(rows):
            totals = _(", ").join(
                f"{count:,} {_change(*kind, style)}" for kind, count in self._changes.items()
            )
            text = _("{more} (--json has all). In all: {totals}")
            lines.append("  " + text.format(more=and_more(changed - len(rows)), totals=totals))
        return [clip(line, columns, style.ellipsis) for line in lines]


def _change(old: Verdict.ValueType, new: Verdict.ValueType, style: Style) -> str:
    arrow = "→" if style.unicode else "->"
    return f"{verdict_word(old)} {arrow} {style.paint(VERDICT_NAMES[new], verdict_word(new))}"


def _copy(attempt: Attempt) -> Attempt:
    """A copy to keep, since a part of a message holds its whole batch in memory."""
    return Attempt.FromString(attempt.SerializeToString())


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
            *_held_back(result, style, columns),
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
    if count := result.recalled.requests:
        text = ngettext("{count:,} request recalled", "{count:,} requests recalled", count)
        parts.append(text.format(count=count))
        if saved := known(result.recalled, "cost"):
            parts.append(_("saved {amount}").format(amount=money(saved)))
    if judge_cost is not None:
        parts.append(_("judge {amount}").format(amount=money(judge_cost, result.judge_cost_is_partial)))
    return parts


def _held_back(result: RunResult, style: Style, columns: int) -> list[str]:
    if not result.HasField("held_back"):
        return []
    text = _("Held back: {reason}").format(reason=one_line(translated_message(result.held_back)))
    return [style.paint("dim", line) for line in wrapped(text, columns, "  ")]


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
        yield from wrapped(f"{label} {one_line(translated_text(result, gate))}", columns, "  ")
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
