"""One attempt on one screen: its verdict and the cause first, then what happened."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from proveout._cli.output.cells import flow, pad
from proveout._cli.output.wording import part_words, place, verdict_word, warning_text
from proveout._cli.show.activity import add_commands, add_files, add_turns
from proveout._cli.show.checks import add_checks
from proveout._cli.show.page import Page
from proveout._cli.show.words import moment, verdict_of, word
from proveout._json.values import known
from proveout_common.results.owners import OWNER_NAMES, owner_of
from proveout_common.text.display import money, one_line, seconds
from proveout_common.text.i18n import N_, _, ngettext
from proveout_common.text.relaying import relayed
from proveout_protos.model_pb2 import Acceptance, Attempt, Diagnostic, Error, Evidence

_LOG_LINES = 6
_PROGRESS_LINES = 5
_WARNINGS = 5
_PHASES = 5
_BUCKETS = {
    "input": N_("{count} input"),
    "cache_read": N_("{count} cache read"),
    "cache_write": N_("{count} cache write"),
    "output": N_("{count} output"),
    "reasoning": N_("{count} reasoning"),
}


def add_attempt(page: Page, attempt: Attempt, evidence: Evidence) -> None:
    add_verdict(page, attempt)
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


def add_verdict(page: Page, attempt: Attempt) -> None:
    style, verdict = page.style, verdict_of(attempt)
    head = [
        f"{page.mark(verdict)} {style.paint(verdict, word(verdict))}",
        style.paint("bold", page.name(attempt.eval, page.width - 2)),
    ]
    page.add(*flow([*head, attempt.locator], page.width, "  ", "  "))
    score = known(attempt, "score")
    facts = [
        f"  {page.dim(_('experiment'))} {one_line(attempt.experiment)}",
        f"{page.dim(_('model'))} {one_line(attempt.model)}" if attempt.model else "",
        f"{page.dim(_('agent'))} {one_line(attempt.agent_version, 60)}" if attempt.agent_version else "",
        f"{page.dim(_('attempt'))} {attempt.number}",
        "" if score is None else f"{page.dim(_('score'))} {score:.3g}",
        page.dim(moment(attempt.started_at)),
    ]
    page.add(*flow(facts, page.width, style.separator, "  "))
    if attempt.probe:
        page.field(_("probe"), _("{name}, in the agent's place").format(name=attempt.probe), indent=2)
    if attempt.regraded_from:
        text = _("{locator}, where the agent took these turns; the verdict was {verdict}")
        before = verdict_word(attempt.previous_verdict)
        page.field(_("regraded from"), text.format(locator=attempt.regraded_from, verdict=before), indent=2)
    page.field(_("accepted"), "\n".join(dict.fromkeys(map(_accepted, attempt.accepted))), indent=2, most=10)
    if attempt.HasField("error"):
        page.field(_("error owner"), OWNER_NAMES[owner_of(attempt.error)], indent=2)
    page.field(_("reason"), attempt.skip_reason, indent=2)


def _accepted(one: Acceptance) -> str:
    change = part_words([one.change])
    # The others' digests are hashes.
    if one.was and one.now and one.change.partition(" ")[0] in ("package", "proveout", "timeout"):
        change = _("{name}, from {old} to {new}").format(name=change, old=one.was, new=one.now)
    return f"{change} ({moment(one.at)})"


def error_name(error: Error) -> str:
    text = _("{code} in {phase}") if error.phase else "{code}"
    return one_line(text.format(code=error.code, phase=error.phase))


def _add_error(page: Page, error: Error) -> None:
    page.heading(_("Error"), error_name(error))
    page.field("", relayed(error.message), indent=2, most=10)
    page.field(_("at"), place(error.source), indent=2)
    for cause in error.causes:
        page.field(_("caused by"), cause, indent=2, most=2)
    page.field(_("traceback"), textwrap.dedent(error.traceback), indent=2, most=8, tail=True)
    page.field(_("progress"), "\n".join(error.progress), indent=2, most=_PROGRESS_LINES, tail=True)


def _add_log(page: Page, log: Sequence[str], progress: Sequence[str]) -> None:
    """Unless its end is the progress that the error has shown already."""
    if log and list(log[-_PROGRESS_LINES:]) != list(progress[-_PROGRESS_LINES:]):
        page.heading(
            _("Log"), ngettext("{count} line", "{count} lines", len(log)).format(count=f"{len(log):,}")
        )
        page.field("", "\n".join(log[-_LOG_LINES - 1 :]), indent=2, most=_LOG_LINES, tail=len(log) > 1)


def _add_warnings(page: Page, warnings: Sequence[Diagnostic]) -> None:
    if warnings:
        page.heading(_("Warnings"))
        for warning in warnings[:_WARNINGS]:
            page.field("", warning_text(warning), indent=2)
        page.more(len(warnings) - _WARNINGS)


def _add_figures(page: Page, attempt: Attempt, evidence: Evidence) -> None:
    tokens = [
        _(_BUCKETS[field.name]).format(count=f"{count:,}") for field, count in attempt.usage.ListFields()
    ]
    costs = [money(known(attempt, "cost"), attempt.cost_is_partial)]
    if attempt.regraded_from and attempt.HasField("cost"):
        costs.append(page.dim(_("spent by the original")))
    if attempt.HasField("judge_cost"):
        costs.append(_("judge {cost}").format(cost=money(known(attempt, "judge_cost"))))
    phases = [page.dim(f"{one_line(name)} {seconds(spent)}") for name, spent in _longest_phases(evidence)]
    rows = {
        _("Tokens"): tokens or [_("unknown")],
        _("Cost"): costs,
        _("Time"): [seconds(attempt.duration), *phases],
    }
    if evidence.spans_received:
        rows[_("Spans")] = [spans_kept(evidence)]
    page.gap()
    for label, (first, *rest) in rows.items():
        start = f"{page.style.paint('bold', pad(label, 6))}  {first}"
        page.add(*flow([start, *rest], page.width, page.style.separator, " " * 8))


def spans_kept(evidence: Evidence) -> str:
    return _("{kept} kept of {count}").format(
        kept=f"{len(evidence.spans):,}", count=f"{evidence.spans_received:,}"
    )


def _longest_phases(evidence: Evidence) -> list[tuple[str, float]]:
    """In the order in which they began."""
    totals: defaultdict[str, float] = defaultdict(float)
    for phase in sorted(evidence.timing, key=lambda phase: phase.start):
        totals[phase.name] += phase.duration
    longest = sorted(totals, key=lambda name: -totals[name])[:_PHASES]
    return [(name, spent) for name, spent in totals.items() if name in longest and spent >= 0.001]
