"""What a judge said of a stored attempt, as one yes or no."""

from collections.abc import Sequence
from typing import NamedTuple

from proveout_protos.model_pb2 import (
    CHECK_OUTCOME_FAILED,
    CHECK_OUTCOME_PASSED,
    Attempt,
    Check,
    Evidence,
    JudgeQuery,
)


class Call(NamedTuple):
    model: str
    passed: bool


class Graded(NamedTuple):
    attempt: Attempt
    # Its judge checks.
    checks: Sequence[Check]

    def selected(self, name: str) -> list[Check]:
        """The checks that a label's `check` is about. Empty if one that is required has no score."""
        if name:
            checks = [check for check in self.checks if name in _names(check)]
        else:
            checks = [check for check in self.checks if not check.soft] or list(self.checks)
        scored = [check for check in checks if _is_scored(check)]
        return scored if all(check.optional or _is_scored(check) for check in checks) else []

    def call(self, name: str) -> Call | None:
        if not (checks := self.selected(name)):
            return None
        model = ", ".join(sorted({check.judgement.model for check in checks}))
        return Call(model, all(check.outcome == CHECK_OUTCOME_PASSED for check in checks))

    def has_check(self, name: str) -> bool:
        return any(name in _names(check) for check in self.checks)


def graded(attempt: Attempt, evidence: Evidence, *, texts: bool) -> Graded:
    """With copies, since a part of a message keeps the whole of it in memory."""
    checks = [check for check in evidence.checks if check.HasField("judge")]
    for check in () if texts else checks:
        check.judge.CopyFrom(JudgeQuery(kind=check.judge.kind))
        check.judgement.ClearField("reasoning")
    return Graded(attempt, [Check.FromString(check.SerializeToString()) for check in checks])


def _is_scored(check: Check) -> bool:
    return check.outcome in (CHECK_OUTCOME_PASSED, CHECK_OUTCOME_FAILED)


def _names(check: Check) -> tuple[str, ...]:
    return check.name, "/".join([*check.groups, check.name]), check.judge.kind, f"judge.{check.judge.kind}"
