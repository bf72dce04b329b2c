"""One attempt on one screen: its verdict and the cause first, then its checks and what happened."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from proveout._cli.output.cells import flow, pad
from proveout._cli.output.wording import check_name, error_name, part_words, verdict_word, warning_text
from proveout._cli.show.page import Page, moment, tally, turn_name, verdict_of, word
from proveout._cli.show.results import Subject
from proveout._json.attempts import change_name, outcome_name, status_name
from proveout._json.values import known
from proveout_common.matching.findings import Urgency, check_urgency, shown_scores, threshold_of
from proveout_common.results.owners import OWNER_NAMES, owner_of
from proveout_common.text.display import money, one_line, place, seconds
from proveout_common.text.i18n import N_, _, ngettext
from proveout_common.text.templates import translated_message, translated_text
from proveout_protos.model_pb2 import (
    Acceptance,
    Attempt,
    Check,
    Command,
    Diagnostic,
    Diff,
    Error,
    Evidence,
    Turn,
)
from proveout_protos.views_pb2 import Card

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

_CHECKS = 12
_EXPLAINED_CHECKS = 4
_LAST_TURNS = 2
_COMMANDS = 6
_FILES = 10
_TURN_ROLES = {"completed": "dim", "failed": "failed", "waiting": "warning"}
_FILE_ROLES = {"added": "passed", "deleted": "failed"}


def add_attempt(page: Page, subject: Subject) -> None:
    attempt, evidence = subject.attempt, subject.evidence
    add_verdict(page, attempt)
    if attempt.HasField("error"):
        _add_error(page, attempt.error)
    _add_checks(page, evidence.checks)
    _add_turns(page, evidence.turns)
    _add_commands(page, evidence.commands, subject.command_cards)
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
    if recalled := attempt.recalled.requests:
        text = ngettext(
            "{count:,} model request, answered at {time}",
            "{count:,} model requests, the oldest answered at {time}",
            recalled,
        )
        page.field(_("recalled"), text.format(count=recalled, time=moment(attempt.recalled.oldest)), indent=2)
    page.field(_("servers"), ", ".join(attempt.servers), indent=2)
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


def _add_error(page: Page, error: Error) -> None:
    page.heading(_("Error"), error_name(error))
    page.field("", translated_message(error), indent=2, most=10)
    page.field(_("at"), place(error.source), indent=2)
    for cause in error.causes:
        page.field(_("caused by"), cause, indent=2, most=2)
    page.field(_("traceback"), textwrap.dedent(error.traceback), indent=2, most=8, tail=True)
    page.field(_("progress"), "\n".join(error.progress), indent=2, most=_PROGRESS_LINES, tail=True)


def _add_log(page: Page, log: Sequence[str], progress: Sequence[str]) -> None:
    """Shows the end of the log, unless that is the progress which the error has shown already."""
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
        _(_BUCKETS[field.name]).format(count=f"{count:,}")
        for field, count in attempt.usage.ListFields()
        if field.name in _BUCKETS
    ] or [_("unknown")]
    if count := attempt.usage.requests:
        tokens.append(ngettext("{count:,} request", "{count:,} requests", count).format(count=count))
    if attempt.limit_reached:
        tokens.append(_("stopped at {limit}").format(limit=attempt.limit_reached))
    costs = [money(known(attempt, "cost"), attempt.cost_is_partial)]
    if attempt.regraded_from and attempt.HasField("cost"):
        costs.append(page.dim(_("spent by the original")))
    if attempt.HasField("judge_cost"):
        costs.append(_("judge {cost}").format(cost=money(attempt.judge_cost, attempt.judge_cost_is_partial)))
    phases = [page.dim(f"{one_line(name)} {seconds(spent)}") for name, spent in _longest_phases(evidence)]
    rows = {
        _("Tokens"): tokens,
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
    """The phases that took the most time in all, in the order in which they began."""
    totals: defaultdict[str, float] = defaultdict(float)
    for phase in sorted(evidence.timing, key=lambda phase: phase.start):
        totals[phase.name] += phase.duration
    longest = sorted(totals, key=lambda name: -totals[name])[:_PHASES]
    return [(name, spent) for name, spent in totals.items() if name in longest and spent >= 0.001]


def _add_checks(page: Page, checks: Sequence[Check]) -> None:
    """Lists the checks. When not all fit, it takes those that need attention."""
    if not checks:
        return
    page.heading(_("Checks"), checks_tally(checks))
    chosen = sorted(checks, key=check_urgency)[:_CHECKS]
    explained = {check.index for check in chosen[:_EXPLAINED_CHECKS]}
    for check in sorted(chosen, key=lambda check: check.index):
        page.sided(
            f"  {page.mark(outcome_name(check))} {check_name(check)}",
            [*check_notes(check), place(check.source)],
        )
        if check.index in explained or check_urgency(check) != Urgency.MINOR:
            add_explanation(page, check, indent=4)
    page.more(len(checks) - _CHECKS)


def checks_tally(checks: Sequence[Check]) -> str:
    return tally(Counter(map(outcome_name, checks)))


def add_explanation(page: Page, check: Check, *, indent: int) -> None:
    """Shows why a check was missed or is unavailable, and what its judge said."""
    outcome, is_minor = outcome_name(check), check_urgency(check) == Urgency.MINOR
    if outcome == "failed" and not check.measurement:
        page.field(_("expected"), check.expected, indent=indent, most=2 if is_minor else 3)
        page.field(_("seen"), check.seen, indent=indent, most=3 if is_minor else 26)
    elif outcome == "unavailable":
        page.field(_("missing"), translated_text(check, check.seen), indent=indent, most=4)
    page.field(_("judge"), check.judgement.reasoning, indent=indent, most=2 if outcome == "passed" else 6)


def check_notes(check: Check) -> list[str]:
    notes = []
    score, threshold = known(check, "score"), threshold_of(check)
    if score is not None and (0 < score < 1 or check.measurement or check.HasField("judge")):
        text = _("score {score}, needs {threshold}") if threshold else _("score {score}")
        reached, needed = shown_scores(check)
        notes.append(text.format(score=reached, threshold=needed))
    if check.evidence.HasField("turn"):
        notes.append(turn_name(check.evidence.turn))
    if check.evidence.HasField("session"):
        notes.append(_("session {number}").format(number=check.evidence.session))
    if check.HasField("points"):
        notes.append(_("points {points}").format(points=f"{check.points:g}"))
    return [*notes, _("soft") if check.soft else "", _("optional") if check.optional else ""]


def _add_turns(page: Page, turns: Sequence[Turn]) -> None:
    """Shows the first turn, which sets the task, and the last few."""
    if not turns:
        return
    page.heading(_("Turns"), f"{len(turns):,}")
    has_sessions = any(turn.session for turn in turns)
    most = 4 if len(turns) == 1 else 2
    _add_turn(page, turns[0], has_sessions, most)
    page.more(len(turns) - 1 - _LAST_TURNS)
    for turn in turns[1:][-_LAST_TURNS:]:
        _add_turn(page, turn, has_sessions, most)


def add_turn_heading(page: Page, turn: Turn, has_sessions: bool, indent: str = "  ") -> None:
    status = status_name(turn)
    notes = [
        _("session {number}").format(number=turn.session) if has_sessions else "",
        seconds(turn.duration),
        money(known(turn.reply, "cost"), turn.reply.cost_is_partial) if turn.reply.HasField("cost") else "",
        _("{count} tries").format(count=len(turn.retries) + 1) if turn.retries else "",
        place(turn.source),
    ]
    name = turn_name(turn.index) if indent else page.style.paint("bold", turn_name(turn.index))
    page.sided(
        f"{indent}{name}  {page.style.paint(_TURN_ROLES.get(status or '', 'errored'), word(status))}", notes
    )


def _add_turn(page: Page, turn: Turn, has_sessions: bool, most: int) -> None:
    reply = turn.reply
    add_turn_heading(page, turn, has_sessions)
    page.field(_("answered") if turn.HasField("responds_to") else _("sent"), turn.message, most=min(most, 3))
    page.field(_("with"), ", ".join(turn.files), most=1)
    calls = Counter(event.name for event in reply.events if event.type == "action.called")
    page.field(_("tools"), ", ".join(f"{name} ({n})" if n > 1 else name for name, n in calls.items()), most=2)
    page.field(_("reply"), reply.text, most=most)
    page.field(_("data"), reply.data_json, most=2)
    page.field(
        _("asks"), "\n".join(each.text for each in reply.events if each.type == "input.requested"), most=2
    )


def _add_commands(page: Page, commands: Sequence[Command], cards: Mapping[int, Card]) -> None:
    """Lists the last commands, and failures first when not all fit."""
    if not commands:
        return
    failed = {at for at, card in cards.items() if card.status == "failed"}
    page.heading(
        _("Commands"), _(", ").join(filter(None, [f"{len(commands):,}", tally({"failed": len(failed)})]))
    )
    for position in sorted(sorted(cards, key=lambda at: (at in failed, at))[-_COMMANDS:]):
        command, card = commands[position], cards[position]
        mark = page.mark("failed" if position in failed else "passed")
        page.sided(
            f"  {mark} {page.short(card.command_line, page.width)}",
            [*command_notes(command), card.id],
        )
        if position in failed:
            page.field(_("stdout"), command.stdout, most=2, tail=True)
            page.field(_("stderr"), command.stderr, most=2, tail=True)
    page.more(len(commands) - _COMMANDS)


def command_notes(command: Command) -> list[str]:
    by_agent = _("agent, turn {number}").format(number=command.turn)
    return [
        command_ending(command),
        _("verifier {number}").format(number=command.verifier) if command.verifier else "",
        _("truncated") if command.truncated else "",
        seconds(command.duration),
        by_agent if command.HasField("turn") else place(command.source) or one_line(command.phase),
    ]


def command_ending(command: Command) -> str:
    """How a command ended, in words. Empty for a success."""
    if command.timed_out:
        return _("timed out")
    if not command.HasField("exit_code"):
        return word(None)
    return _("exit {code}").format(code=command.exit_code) if command.exit_code else ""


def add_files(page: Page, diff: Diff) -> None:
    changed = _("{count} changed").format(count=f"{len(diff.files):,}")
    page.heading(_("Files"), changed if diff.files else "" if diff.unavailable else _("none changed"))
    page.field(_("missing"), translated_text(diff, diff.unavailable), indent=2)
    for file in diff.files[:_FILES]:
        change = change_name(file) or "modified"
        label = page.style.paint(_FILE_ROLES.get(change, "warning"), pad(word(change), 8))
        page.add(f"  {label}  {page.name(file.path, page.width - 12)}")
    page.more(len(diff.files) - _FILES)
