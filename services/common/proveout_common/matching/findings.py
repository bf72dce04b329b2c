"""What a check found, and how its score is judged: its threshold, its urgency, and when it proves nothing."""

import math
from enum import IntEnum
from typing import NamedTuple

from proveout_common.matching.previews import excerpt
from proveout_protos.model_pb2 import (
    CHECK_OUTCOME_FAILED,
    CHECK_OUTCOME_UNAVAILABLE,
    TURN_STATUS_FAILED,
    Check,
    Turn,
)


class Finding(NamedTuple):
    """The answer of a matcher or of a check on evidence."""

    # From 0 to 1, or None when the evidence is missing.
    score: float | None
    # What was seen or, with no score, what is missing.
    seen: str


def passed(seen: str) -> Finding:
    return Finding(1.0, seen)


def failed(seen: str) -> Finding:
    return Finding(0.0, seen)


def unavailable(reason: str) -> Finding:
    return Finding(None, reason)


def opposite(finding: Finding) -> Finding:
    return finding if finding.score is None else Finding(1.0 - finding.score, finding.seen)


TRUNCATED = unavailable("the text was truncated, and the answer depends on the part that was dropped")


def threshold_of(check: Check) -> float:
    """The least score that passes a check."""
    if check.HasField("threshold"):
        return check.threshold
    if check.measurement:
        return 0.0
    return 0.5 if check.HasField("judge") else 1.0


def reaches(score: float, threshold: float) -> bool:
    """Whether a score passes. The error of floating-point arithmetic is no miss: 0.1 + 0.7 reaches 0.8."""
    return score >= threshold or math.isclose(score, threshold, rel_tol=1e-12)


def shown_scores(check: Check) -> tuple[str, str]:
    """A check's score and threshold as text, with enough digits to tell them apart if it missed."""
    score, threshold = check.score, threshold_of(check)
    for digits in range(4, 18):
        shown = f"{score:.{digits}g}", f"{threshold:.{digits}g}"
        if shown[0] != shown[1] or reaches(score, threshold):
            break
    return shown


class Urgency(IntEnum):
    """How much attention a check needs, the most first."""

    UNAVAILABLE = 0
    MISSED_GATE = 1
    # It is soft or optional, so it cannot change the verdict.
    MINOR = 2
    NONE = 3


def check_urgency(check: Check) -> Urgency:
    if check.outcome == CHECK_OUTCOME_UNAVAILABLE:
        return Urgency.MINOR if check.optional else Urgency.UNAVAILABLE
    if check.outcome == CHECK_OUTCOME_FAILED:
        return Urgency.MINOR if check.soft else Urgency.MISSED_GATE
    return Urgency.NONE


def why_unfinished(turn: Turn) -> str:
    """Why a turn stopped before the agent had finished, or "". What such a turn lacks proves nothing.

    That is one that failed with an error, or with no word: an agent that explains a failure finished.
    """
    reply = turn.reply
    if reply.status != TURN_STATUS_FAILED:
        return ""
    errors = [event.text for event in reply.events if event.type == "error"]
    if reply.limit_reached:
        errors.append(f"it was stopped at {reply.limit_reached}")
    if not errors and (reply.text or reply.data_json):
        return ""
    cause = excerpt(errors[-1], 0, 200).rstrip(".") if errors else ""
    return f"turn {turn.index} did not complete, so what it lacks proves nothing" + (cause and f" ({cause})")


def has_negation(pattern: str) -> bool:
    """Whether a regular expression can match because of what a text lacks, as ^(?!.*sorry) does."""
    return "(?!" in pattern or "(?<!" in pattern
