"""Gives an attempt its verdict and its score, from its checks."""

import math
from collections import defaultdict

from proveout_common.matching.findings import reaches, threshold_of
from proveout_common.text.i18n import N_, rewritten
from proveout_common.text.templates import set_message, set_text, with_template
from proveout_protos.model_pb2 import (
    CHECK_OUTCOME_FAILED,
    CHECK_OUTCOME_PASSED,
    CHECK_OUTCOME_UNAVAILABLE,
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
    Check,
    Error,
    Evidence,
)


def give_verdict(attempt: Attempt, evidence: Evidence, *, strict: bool, skipped: bool) -> None:
    """Sets each check's outcome, and the attempt's verdict and scores.

    The first rule that holds decides: errored if there is an error or a required check is unavailable;
    failed if a gate is under its threshold; skipped if the eval asked to be; passed if a check has a
    score; else errored, since nothing was checked.
    """
    raised = attempt.HasField("error")
    scored: list[Check] = []
    missing = missed = None
    for check in evidence.checks:
        if check.HasField("score") and 0 <= check.score <= 1 and _is_well_formed(check):
            scored.append(check)
            if reaches(check.score, threshold_of(check)):
                check.outcome = CHECK_OUTCOME_PASSED
            else:
                check.outcome = CHECK_OUTCOME_FAILED
                if missed is None and (strict or not check.soft):
                    missed = check
        elif raised and _was_never_judged(check):
            check.ClearField("outcome")
        else:
            _mark_unavailable(check)
            if missing is None and not check.optional:
                missing = check

    if missed is not None:
        attempt.failed_check.CopyFrom(missed)
        attempt.failed_check.ClearField("query")
    if raised or missing is not None:
        attempt.verdict = VERDICT_ERRORED
        if not raised and missing is not None:
            _blame(attempt, missing)
    elif missed is not None:
        attempt.verdict = VERDICT_FAILED
    elif skipped:
        attempt.verdict = VERDICT_SKIPPED
    elif scored:
        attempt.verdict = VERDICT_PASSED
    else:
        attempt.verdict = VERDICT_ERRORED
        _blame_the_eval(attempt, evidence)
    _add_scores(attempt, scored)


def withdraw_verdict(attempt: Attempt, error: Error) -> None:
    """Makes a judged attempt errored, with nothing left that its checks had given it."""
    attempt.verdict = VERDICT_ERRORED
    attempt.error.CopyFrom(error)
    for field in ("failed_check", "skip_reason", "score", "scores"):
        attempt.ClearField(field)


def _is_well_formed(check: Check) -> bool:
    return 0 <= check.threshold <= 1 and 0 <= check.points < math.inf


def _was_never_judged(check: Check) -> bool:
    if check.HasField("score") or check.HasField("judgement"):
        return False
    return check.HasField("judge") or (check.HasField("evidence") and not check.seen)


def _mark_unavailable(check: Check) -> None:
    check.outcome = CHECK_OUTCOME_UNAVAILABLE
    if not _is_well_formed(check):
        reason = f"its threshold ({check.threshold}) or its points ({check.points}) are out of range"
        set_text(check, "seen", reason)
        check.ClearField("threshold")
        check.ClearField("points")
    elif check.HasField("score"):
        reason = N_("the score is {score}, but a score is a number from 0 to 1")
        set_text(check, "seen", reason.format(score=check.score))
    elif check.HasField("judge"):
        reason = with_template(check.judgement.unavailable, check.judgement.templates)
        set_text(check, "seen", reason or N_("the judge gave no usable answer"))
    elif not check.seen:
        set_text(check, "seen", N_("it was given no score"))
    check.ClearField("score")


def _blame(attempt: Attempt, check: Check) -> None:
    error = attempt.error
    error.code = "check-unavailable"
    error.phase = "scoring"
    why = with_template(check.seen, check.templates)
    # A judge's reason is a whole sentence already.
    if why.endswith(".") and not why.endswith(".."):
        message = N_("The check {name} is unavailable: {why}")
    else:
        message, why = (
            N_("The check {name} is unavailable: {why}."),
            rewritten(why, lambda text: text.rstrip(".")),
        )
    set_message(error, message.format(name=check.name, why=why))
    if check.HasField("source"):
        error.source.CopyFrom(check.source)


def _blame_the_eval(attempt: Attempt, evidence: Evidence) -> None:
    """Sets the error for an attempt with no score: it has no checks, or only optional, unavailable ones."""
    error = attempt.error
    error.code, error.phase = "no-checks", "scoring"
    if not evidence.checks:
        message = N_(
            "No check ran, so nothing shows that the agent passed. Add one: t.succeeded() if it is enough "
            "that the agent finishes, t.score(name, value) for a number, or t.check(...)."
        )
        set_message(error, message)
        return
    check = evidence.checks[0]
    message = N_(
        "Every check is optional and unavailable, such as {name}: {seen}. Add one that always has an "
        "answer, such as t.succeeded() or t.score(name, value)."
    )
    set_message(error, message.format(name=check.name, seen=check.seen.rstrip(".")))
    if check.HasField("source"):
        error.source.CopyFrom(check.source)


def _add_scores(attempt: Attempt, scored: list[Check]) -> None:
    earned = possible = 0.0
    measured: defaultdict[str, list[float]] = defaultdict(list)
    for check in scored:
        points = check.points if check.HasField("points") else 1.0
        earned += points * check.score
        possible += points
        if check.measurement:
            measured["/".join([*check.groups, check.name])].append(check.score)
    for name, scores in measured.items():
        attempt.scores[name] = sum(scores) / len(scores)
    # A mean over some of the checks would flatter an attempt that never reached the others.
    if 0 < possible < math.inf and attempt.verdict in (VERDICT_PASSED, VERDICT_FAILED):
        attempt.score = earned / possible
