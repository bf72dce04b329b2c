"""The least score that passes a check."""

import math

from proveout_protos.model_pb2 import Check


def threshold_of(check: Check) -> float:
    if check.HasField("threshold"):
        return check.threshold
    if check.measurement:
        return 0.0
    return 0.5 if check.HasField("judge") else 1.0


def reaches(score: float, threshold: float) -> bool:
    """The error of floating-point arithmetic is no miss: 0.1 + 0.7 reaches 0.8."""
    return score >= threshold or math.isclose(score, threshold, rel_tol=1e-12)


def shown_scores(check: Check) -> tuple[str, str]:
    """Its score and its threshold, with enough digits to tell them apart if it missed."""
    score, threshold = check.score, threshold_of(check)
    for digits in range(4, 18):
        shown = f"{score:.{digits}g}", f"{threshold:.{digits}g}"
        if shown[0] != shown[1] or reaches(score, threshold):
            break
    return shown
