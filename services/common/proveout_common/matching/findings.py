"""What a check found."""

from typing import NamedTuple


class Finding(NamedTuple):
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
