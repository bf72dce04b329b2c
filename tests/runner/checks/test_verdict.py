import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from proveout._json.attempts import VERDICT_NAMES
from proveout_protos.checks_pb2 import EvidenceQuery
from proveout_protos.model_pb2 import Attempt, Check, Error, Evidence, Judgement, JudgeQuery
from proveout_runner.checks.verdict import give_verdict
from tests.support.checks import HERE, outcome

JUDGE = JudgeQuery(kind="closed_qa")
PASS, FAIL, MISSING = Check(score=1), Check(score=0), Check(seen="no events")


def decide(*checks, error=None, strict=False, skipped=False):
    attempt, evidence = Attempt(eval="basic/weather", error=error), Evidence(checks=checks)
    give_verdict(attempt, evidence, strict=strict, skipped=skipped)
    return attempt, evidence


def verdict(*checks, **options):
    return VERDICT_NAMES[decide(*checks, **options)[0].verdict]


@pytest.mark.parametrize(
    ("checks", "options", "expected"),
    [
        ([], {}, "errored"),
        ([], {"skipped": True}, "skipped"),
        ([PASS, PASS], {}, "passed"),
        ([PASS, FAIL], {}, "failed"),
        ([Check(score=0.999)], {}, "failed"),
        ([Check(score=0.8, threshold=0.8)], {}, "passed"),
        ([Check(score=0, threshold=0)], {}, "passed"),
        ([Check(score=0.5, judge=JUDGE)], {}, "passed"),
        ([Check(score=0.49, judge=JUDGE)], {}, "failed"),
        ([Check(score=0.7, judge=JUDGE, threshold=0.8)], {}, "failed"),
        ([Check(score=0, soft=True)], {}, "passed"),
        ([Check(score=0, soft=True)], {"strict": True}, "failed"),
        ([Check(score=0, measurement=True)], {"strict": True}, "passed"),
        ([Check(score=0.2, measurement=True, threshold=0.5)], {}, "failed"),
        ([Check(score=0, optional=True)], {}, "failed"),
        ([Check(score=0, points=0)], {}, "failed"),
        ([PASS, Check(optional=True)], {"strict": True}, "passed"),
        ([Check(optional=True)], {}, "errored"),
        ([MISSING], {}, "errored"),
        ([FAIL, MISSING], {}, "errored"),
        ([Check(soft=True)], {}, "errored"),
        ([Check(measurement=True)], {}, "errored"),
        ([Check(score=math.nan)], {}, "errored"),
        ([Check(score=7)], {}, "errored"),
        ([Check(score=-1)], {}, "errored"),
        ([Check(score=1, points=math.nan)], {}, "errored"),
        ([Check(score=1, threshold=math.nan)], {}, "errored"),
        ([Check(judge=JUDGE)], {}, "errored"),
        ([PASS], {"skipped": True}, "skipped"),
        ([FAIL], {"skipped": True}, "failed"),
        ([MISSING], {"skipped": True}, "errored"),
        ([PASS], {"error": Error(code="timeout")}, "errored"),
        ([FAIL], {"error": Error(code="timeout"), "skipped": True}, "errored"),
    ],
)
def test_the_first_rule_that_holds_decides(checks, options, expected):
    assert verdict(*checks, **options) == expected


def test_with_no_check_that_has_a_score_the_error_says_what_to_write():
    for attempt, _ in (decide(), decide(Check(optional=True))):
        assert attempt.error.code == "no-checks"
        assert "t.succeeded()" in attempt.error.message
        assert not attempt.HasField("score")
    assert decide(error=Error(code="timeout"))[0].error.code == "timeout"


def test_an_unavailable_check_is_named_with_its_line_and_reason():
    judged = Check(name="tone", judge=JUDGE, source=HERE, judgement=Judgement(unavailable="HTTP 500."))
    error = decide(PASS, judged, MISSING)[0].error
    assert (error.code, error.phase, error.source) == ("check-unavailable", "scoring", HERE)
    assert error.message == "The check tone is unavailable: HTTP 500."


def test_the_failed_check_is_the_first_missed_gate_without_its_query():
    attempt, evidence = decide(Check(score=0, soft=True), Check(name="first", score=0, judge=JUDGE), FAIL)
    assert attempt.failed_check.name == "first" and not attempt.failed_check.HasField("query")
    assert evidence.checks[1].HasField("judge")


def test_after_an_error_what_was_never_judged_has_no_outcome():
    queries = Check(judge=JUDGE, seen="'hi'"), Check(evidence=EvidenceQuery(succeeded={}))
    attempt, evidence = decide(PASS, MISSING, *queries, error=Error(code="timeout"))
    assert list(map(outcome, evidence.checks)) == ["passed", "unavailable", "unspecified", "unspecified"]
    assert attempt.error.code == "timeout" and not attempt.HasField("score")


def test_the_score_is_the_mean_weighted_by_points():
    assert decide(Check(score=1, points=3), Check(score=0, soft=True), Check(optional=True))[0].score == 0.75
    assert not decide(Check(score=1, points=0))[0].HasField("score")


def test_scores_of_one_name_are_averaged_within_their_group():
    scores = [Check(name="f1", score=score, measurement=True) for score in (0.25, 0.75)]
    attempt, _ = decide(*scores, Check(name="f1", groups=["dev"], score=1, measurement=True), PASS)
    assert dict(attempt.scores) == {"f1": 0.5, "dev/f1": 1}


checks = st.lists(
    st.builds(
        Check,
        score=st.none() | st.sampled_from([0, 0.5, 1]) | st.floats(),
        threshold=st.none() | st.floats(0, 1),
        points=st.none() | st.floats(0, 100),
        soft=st.booleans(),
        optional=st.booleans(),
        measurement=st.booleans(),
        judge=st.none() | st.just(JUDGE),
    ),
    max_size=5,
)


@given(checks, st.booleans(), st.booleans(), st.randoms())
def test_the_order_of_checks_does_not_matter(listed, strict, skipped, random):
    shuffled = random.sample(listed, len(listed))
    assert verdict(*listed, strict=strict, skipped=skipped) == verdict(
        *shuffled, strict=strict, skipped=skipped
    )


@given(checks, checks)
def test_more_checks_or_strictness_never_improve_a_verdict(listed, more):
    assume(decide(*listed)[0].error.code != "no-checks")
    rank = ["errored", "failed", "passed"].index
    assert rank(verdict(*listed, *more)) <= rank(verdict(*listed))
    assert rank(verdict(*listed, strict=True)) <= rank(verdict(*listed))


@given(checks, st.booleans())
def test_a_verdict_has_its_cause_and_every_number_is_in_range(listed, strict):
    attempt, evidence = decide(*listed, strict=strict)
    name = VERDICT_NAMES[attempt.verdict]
    assert attempt.HasField("error") == (name == "errored")
    assert name == "errored" or attempt.HasField("failed_check") == (name == "failed")
    assert "unspecified" not in map(outcome, evidence.checks)
    assert all(
        0 <= n <= 1 for n in [attempt.score, *attempt.scores.values(), *(c.score for c in evidence.checks)]
    )
