"""An attempt's checks. Those that need attention are shown first when not all fit."""

from collections import Counter
from collections.abc import Sequence

from proveout._cli.show.page import Page
from proveout._feedback.wording import check_name, place
from proveout._json import known
from proveout._json_detail import outcome_name
from proveout_common.matching.thresholds import threshold_of
from proveout_protos.model_pb2 import CHECK_OUTCOME_FAILED, CHECK_OUTCOME_UNAVAILABLE, Check

_MOST = 12


def add_checks(page: Page, checks: Sequence[Check]) -> None:
    if not checks:
        return
    outcomes = Counter(outcome_name(check) or "not judged" for check in checks)
    names = ("failed", "unavailable", "not judged", "passed")
    page.heading("Checks", ", ".join(f"{outcomes[name]:,} {name}" for name in names if outcomes[name]))
    for check in sorted(sorted(checks, key=_urgency)[:_MOST], key=lambda check: check.index):
        _add_check(page, check)
    page.more(len(checks) - _MOST, "more")


def _urgency(check: Check) -> int:
    if check.outcome == CHECK_OUTCOME_UNAVAILABLE:
        return 2 if check.optional else 0
    if check.outcome == CHECK_OUTCOME_FAILED:
        return 2 if check.soft else 1
    return 3


def _add_check(page: Page, check: Check) -> None:
    outcome = outcome_name(check)
    page.sided(f"  {page.mark(outcome)} {check_name(check)}", page.dim("  ".join(_notes(check))))
    if outcome == "failed" and not check.measurement:
        for label, text, most in (("expected", check.expected, 3), ("seen", check.seen, 26)):
            if text:
                page.field(label, text, most=most)
    elif outcome == "unavailable":
        page.field("missing", check.seen, most=4)
    if check.judgement.reasoning:
        page.field("judge", check.judgement.reasoning, most=2 if outcome == "passed" else 6)


def _notes(check: Check) -> list[str]:
    notes = []
    score, threshold = known(check, "score"), threshold_of(check)
    if score is not None and (0 < score < 1 or check.measurement or check.HasField("judge")):
        notes.append(f"score {score:.4g}" + (f", needs {threshold:g}" if threshold else ""))
    if check.evidence.HasField("turn"):
        notes.append(f"turn {check.evidence.turn}")
    if check.evidence.HasField("session"):
        notes.append(f"session {check.evidence.session}")
    if check.HasField("points"):
        notes.append(f"points {check.points:g}")
    notes += [flag for flag in ("soft", "optional") if getattr(check, flag)]
    return [*notes, place(check.source)] if check.source.file else notes
