"""Cuts the slices that were asked for from named attempts, or from those of a scope that matter most."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from proveout._cli.damage import unless_lost
from proveout._cli.output.cells import natural
from proveout._cli.show.attempt import add_attempt, add_verdict
from proveout._cli.show.execution import add_execution
from proveout._cli.show.listing import cause, is_failure, urgency
from proveout._cli.show.page import Page, Step
from proveout._cli.show.patch import PATCH_LINES_AMONG_MANY, add_diff
from proveout._cli.show.request import Request
from proveout._cli.show.results import Results, Subject, read_subject
from proveout._cli.show.source import add_source
from proveout._cli.show.timing import add_phase_table, add_timing, add_trace
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _, ngettext
from proveout_protos.model_pb2 import Attempt

_MOST_SHOWN = 4
_MOST_SHOWN_OF_A_SEARCH = 10
_MOST_READ = 2000
_MOST_AVERAGED = 500

_SUGGESTED_SLICES = 3


class _Slice(NamedTuple):
    """How to show a slice, and what an attempt must have for it to show anything."""

    add: Callable[[Page, Subject], None]
    content: Callable[[Subject], object]


_SLICES = {
    "source": _Slice(add_source, lambda subject: subject.evidence.sources),
    "execution": _Slice(add_execution, lambda subject: subject.cards),
    "timing": _Slice(add_timing, lambda subject: subject.evidence.timing),
    "diff": _Slice(
        add_diff, lambda subject: subject.evidence.diff.files or subject.evidence.diff.unavailable
    ),
    "trace": _Slice(add_trace, lambda subject: subject.evidence.spans),
}


class _Entry(NamedTuple):
    """As much of an attempt as its place in the order needs."""

    locator: str
    experiment: str
    eval: str
    urgency: int
    started_at: float
    duration: float


def attempt_page(page: Page, subjects: Sequence[Subject]) -> None:
    for position, subject in enumerate(subjects):
        if position:
            page.rule()
        if subject.request.slices:
            _add_slices(page, subject)
        else:
            add_attempt(page, subject)
        page.next(_attempt_steps(subject))


def refuse_unknown_card(subject: Subject) -> None:
    wanted = subject.request.expand
    if wanted not in (None, "all") and not subject.cards:
        message = _("{locator} has no card {id}. To list its cards, type: {command}")
        command = subject.results.invocation.command(*subject.command("--execution"))
        raise Fault(
            "nothing-selected", message.format(locator=subject.attempt.locator, id=wanted, command=command)
        )


def scope_page(page: Page, attempts: Iterable[Attempt], request: Request, results: Results) -> None:
    """Shows the slices of the few attempts of a scope that matter most."""
    entries = [
        _Entry(a.locator, a.experiment, a.eval, urgency(a), a.started_at, a.duration) for a in attempts
    ]
    places = {name: request.place_of(name) for name in {each.experiment for each in entries}}
    entries.sort(key=lambda each: places[each.experiment])
    if "timing" in request.slices:
        sample = entries[:: -(-len(entries) // _MOST_AVERAGED)]
        found = (unless_lost(each.locator, results.attempt) for each in sample)
        add_phase_table(page, (one for one in found if not isinstance(one, Fault)), len(entries))
    most = _MOST_SHOWN_OF_A_SEARCH if request.picks_cards else _MOST_SHOWN
    if request.is_side_by_side:
        # Every experiment gets its place for an eval that is shown.
        most = min(max(most - most % len(places), len(places)), _MOST_SHOWN_OF_A_SEARCH)
    ordered, how = _ordered(entries, request)
    shown: list[Subject] = []
    views = request.views(for_page=True)
    views.most_lines = PATCH_LINES_AMONG_MANY

    def add(locator: str) -> None:
        subject = read_subject(locator, request, results, views, is_one_of_many=True)
        wanted = ["execution"] if request.picks_cards else request.slices
        if any(_SLICES[name].content(subject) for name in wanted):
            if shown or "timing" in request.slices:
                page.rule()
            shown.append(subject)
            _add_slices(page, subject)

    read = 0
    for entry in ordered[:_MOST_READ]:
        if len(shown) == most:
            break
        before = len(shown)
        read += unless_lost(entry.locator, add) is None or len(shown) > before
    if shown:
        page.rule()
    _add_account(page, len(entries), read, len(shown), how, request)
    steps: list[Step] = [(["show", ordered[0].locator], _("see the attempt on one screen"))]
    if shown:
        steps = [
            (shown[0].command(*request.slice_words()), _("see the first of these alone, with more room"))
        ]
    if read < len(entries):
        whole = ["show", *request.scope_words(), *request.slice_words(), "--json"]
        steps += [
            (["show", *request.scope_words()], _("list them, to pick one")),
            (whole, _("get them all, unshortened")),
        ]
    page.next(steps)


def _add_slices(page: Page, subject: Subject) -> None:
    add_verdict(page, subject.attempt)
    if not subject.attempt.skip_reason and (why := cause(page, subject.attempt)):
        page.add(f"  {page.dim(_('cause'))} {why}")
    for name in subject.request.slices:
        _SLICES[name].add(page, subject)


def _add_account(page: Page, total: int, read: int, shown: int, how: str, request: Request) -> None:
    """Says how many attempts were shown, had nothing to show, and were not read."""
    page.say(how.format(shown=f"{shown:,}", total=f"{total:,}") if shown else _("There is nothing to show."))
    if empty := read - shown:
        if request.picks_cards:
            text = ngettext("{count} attempt has no such card.", "{count} attempts have no such card.", empty)
        else:
            text = ngettext(
                "{count} attempt has no such evidence.", "{count} attempts have no such evidence.", empty
            )
        page.say(text.format(count=f"{empty:,}"))
    if unread := total - read:
        text = ngettext("{count} attempt was not read.", "{count} attempts were not read.", unread)
        page.say(text.format(count=f"{unread:,}"))


def _ordered(entries: list[_Entry], request: Request) -> tuple[list[_Entry], str]:
    """The attempts that matter most first, and a sentence that says which those are."""
    if request.history:
        return sorted(entries, key=lambda each: -each.started_at), _(
            "Shown: {shown} of {total} attempts, newest first."
        )
    if request.slices == ["timing"]:
        return sorted(entries, key=lambda each: -each.duration), _(
            "Shown: {shown} of {total} attempts, slowest first."
        )
    # Each eval gets a place before any gets a second.
    seen: Counter[tuple[str, str]] = Counter()
    repeat = {}
    worst: defaultdict[str, set[int]] = defaultdict(set)
    for each in sorted(entries, key=lambda each: each.urgency):
        repeat[each] = seen[each.experiment, each.eval]
        seen[each.experiment, each.eval] += 1
        if not repeat[each]:
            worst[each.eval].add(each.urgency)
    if request.is_side_by_side:
        ordered = sorted(
            entries, key=lambda e: (repeat[e], len(worst[e.eval]) == 1, min(worst[e.eval]), natural(e.eval))
        )
        return ordered, _(
            "Shown: {shown} of {total} attempts, first of the evals on which the experiments differ."
        )
    ordered = sorted(entries, key=lambda each: (each.urgency, repeat[each], natural(each.eval)))
    return ordered, _("Shown: {shown} of {total} attempts, failures first.")


def _attempt_steps(subject: Subject) -> list[Step]:
    """The commands worth typing after a look at one attempt, the likeliest first."""
    attempt, evidence, request = subject.attempt, subject.evidence, subject.request
    slices = [
        (name, why)
        for name, why, is_useful in (
            ("timing", _("see where the time went"), attempt.error.code == "timeout"),
            ("execution", _("read what the agent said and did"), evidence.turns or evidence.commands),
            (
                "diff",
                _("see what the agent changed"),
                evidence.diff.patch_sha256 and not evidence.diff.unavailable,
            ),
            ("trace", _("see the agent's spans"), evidence.spans),
            ("source", _("see the checks in the eval's code"), evidence.sources),
        )
        if is_useful and (name not in request.slices or (name == "execution" and request.picks_cards))
    ]
    steps: list[Step] = []
    calls = [card for card in subject.views.transcript.cards if card.status]
    if calls and (failure := calls[-1]).status == "failed" and is_failure(attempt) and not request.expand:
        steps.append(
            (
                subject.command("--execution", "--expand", failure.id),
                _("read the last call, which failed"),
            )
        )
    elif request.slices == ["execution"] and subject.cards and not request.picks_cards:
        steps.append((subject.command("--execution", "--expand", "all"), _("read every card in full")))
    steps += [(subject.command(f"--{name}"), why) for name, why in slices[:_SUGGESTED_SLICES]]
    if request.slices:
        return [*steps[:_SUGGESTED_SLICES], (subject.command(), _("see the attempt on one screen"))]
    if attempt.kept_sandbox:
        steps.append((["sandbox", "enter", attempt.kept_sandbox], _("look inside its sandbox")))
    if attempt.HasField("error"):
        steps.append((["run", attempt.experiment, attempt.eval], _("run it again")))
    if len(steps) <= _SUGGESTED_SLICES:
        steps.append((subject.command("--json"), _("see all the evidence, unshortened")))
    return steps
