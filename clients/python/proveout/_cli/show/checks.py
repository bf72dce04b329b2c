"""An attempt's checks. Those that need attention are shown first when not all fit."""

from collections import Counter
from collections.abc import Sequence

from proveout._cli.output.wording import check_name, place
from proveout._cli.show.page import Page
from proveout._cli.show.words import tally, turn_name
from proveout._json.attempts import outcome_name
from proveout._json.values import known
from proveout_common.matching.findings import shown_scores, threshold_of
from proveout_common.text.i18n import _
from proveout_common.text.relaying import relayed
from proveout_protos.model_pb2 import CHECK_OUTCOME_FAILED, CHECK_OUTCOME_UNAVAILABLE, Check

_MOST = 12
_MOST_EXPLAINED = 4
# The urgency of a check that cannot change the verdict, and of one that needs no attention.
_MINOR, _FINE = 2, 3


def add_checks(page: Page, checks: Sequence[Check]) -> None:
    if not checks:
        return
    page.heading(_("Checks"), checks_tally(checks))
    chosen = sorted(checks, key=check_urgency)[:_MOST]
    explained = {check.index for check in chosen[:_MOST_EXPLAINED]}
    for check in sorted(chosen, key=lambda check: check.index):
        page.sided(
            f"  {page.mark(outcome_name(check))} {check_name(check)}",
            [*check_notes(check), place(check.source)],
        )
        if check.index in explained or check_urgency(check) != _MINOR:
            add_explanation(page, check, indent=4)
    page.more(len(checks) - _MOST)


def checks_tally(checks: Sequence[Check]) -> str:
    return tally(Counter(map(outcome_name, checks)))


def check_urgency(check: Check) -> int:
    if check.outcome == CHECK_OUTCOME_UNAVAILABLE:
        return _MINOR if check.optional else 0
    if check.outcome == CHECK_OUTCOME_FAILED:
        return _MINOR if check.soft else 1
    return _FINE


def add_explanation(page: Page, check: Check, *, indent: int) -> None:
    outcome, is_minor = outcome_name(check), check_urgency(check) == _MINOR
    if outcome == "failed" and not check.measurement:
        page.field(_("expected"), check.expected, indent=indent, most=2 if is_minor else 3)
        page.field(_("seen"), check.seen, indent=indent, most=3 if is_minor else 26)
    elif outcome == "unavailable":
        page.field(_("missing"), relayed(check.seen), indent=indent, most=4)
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
