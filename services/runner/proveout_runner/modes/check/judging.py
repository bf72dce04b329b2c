"""Keeps a check free: the judge is not asked, and a verdict is given wherever the other checks settle it."""

from collections.abc import Set

from proveout_common.text.i18n import N_
from proveout_protos.judge_pb2 import GradeRequest, GradeResponse
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_PASSED, Attempt, Error, Evidence, Judgement
from proveout_runner.checks.verdict import give_verdict

NOT_ASKED = "judge-not-asked"

_WHY = N_("The judge costs money, so it was not asked. Pass --judge to ask it.")


class AbsentJudge:
    """Stands for the Judge service."""

    async def Grade(self, request: GradeRequest) -> GradeResponse:
        return GradeResponse(judgement=Judgement(unavailable=_WHY))


def settle(attempt: Attempt, evidence: Evidence, *, strict: bool) -> Set[bytes]:
    """Gives the verdict again without the judge's checks. Returns the questions that it still hangs on."""
    unasked = [check for check in evidence.checks if check.judgement.unavailable == _WHY]
    if not unasked or attempt.error.code not in ("", "check-unavailable", "no-checks"):
        return set()
    for check in unasked:
        check.optional = True
    attempt.ClearField("error")
    give_verdict(attempt, evidence, strict=strict, skipped=bool(attempt.skip_reason))
    attempt.ClearField("score")
    if attempt.error.code == "no-checks":
        # The judge's checks are the only ones, and none of them has failed.
        attempt.ClearField("error")
        attempt.verdict = VERDICT_PASSED
    gates = [check for check in unasked if strict or not check.soft]
    if attempt.verdict != VERDICT_PASSED or not gates:
        return set()
    attempt.verdict = VERDICT_ERRORED
    attempt.error.CopyFrom(Error(code=NOT_ASKED, phase="scoring", message=_WHY, source=gates[0].source))
    return {check.judge.SerializeToString(deterministic=True) for check in unasked}
