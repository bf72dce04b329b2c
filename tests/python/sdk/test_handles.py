import asyncio
import math

import pytest

from proveout._sdk.judge import JudgeChecks
from proveout._sdk.session import Turn
from proveout.expect import excludes, includes, similarity
from proveout_common.text.truncation import gap_marker
from tests.support.checks import HERE, Checker, outcome, turn


@pytest.fixture
def t():
    return Checker()


def said(t, message, text, **more):
    record = turn(text=text, **more)
    record.message = message
    return Turn(record, t.book)


def test_amendments_chain_and_reach_the_runner(t):
    t.book.value("abcd", similarity("abcx")).at_least(0.7).soft().optional().points(3).named("close")
    check = t.judged()
    assert (check.name, check.threshold, check.points, check.score) == ("close", 0.7, 3, 0.75)
    assert check.soft and check.optional and check.source == HERE and outcome(check) == "passed"


@pytest.mark.parametrize(
    ("method", "argument"),
    [
        *(("at_least", bad) for bad in (-0.1, 80, math.nan, "0.5", None, True)),
        *(("points", bad) for bad in (-1, math.inf, math.nan, "2")),
        *(("named", bad) for bad in ("", None, 3)),
    ],
)
def test_a_bad_amendment_is_refused_and_changes_nothing(t, method, argument):
    handle = t.book.value("a", includes("a"))
    before = t.sent[0]
    with pytest.raises((TypeError, ValueError), match="must"):
        getattr(handle, method)(argument)
    assert t.sent[0] is before


def test_a_check_on_a_value_is_as_true_as_its_result(t):
    assert t.book.value("a", includes("a"))
    assert not t.book.value("a", includes("b"))
    assert not t.book.value("abcd", similarity("abcx"))
    assert t.book.value("abcd", similarity("abcx")).at_least(0.75)


def test_a_check_with_no_answer_is_not_a_bool(t):
    unavailable = t.book.value(gap_marker(9), excludes("a"))
    assert unavailable.passed is False
    for handle in (
        unavailable,
        t.called_tool("x"),
        JudgeChecks(t.book, [said(t, "q", "a")]).closed_qa("Good?"),
    ):
        with pytest.raises(TypeError, match="neither true nor false"):
            bool(handle)


async def test_groups_nest_and_stay_with_their_task(t):
    both_inside = asyncio.Barrier(2)

    async def part(name):
        with t.book.group(name):
            await both_inside.wait()
            t.book.score(name, 1)

    with t.book.group("outer"):
        await asyncio.gather(part("a"), part("b"))
        with pytest.raises(KeyError), t.book.group("left"):
            raise KeyError
        t.book.score("c", 1)
    t.book.score("d", 1)
    groups = {check.name: list(check.groups) for check in t.sent.values()}
    assert groups == {"a": ["outer", "a"], "b": ["outer", "b"], "c": ["outer"], "d": []}


@pytest.mark.parametrize("value", [math.nan, math.inf, -0.5, 7])
def test_a_score_out_of_range_is_unavailable(t, value):
    t.book.score("x", value)
    check = t.judged()
    assert outcome(check) == "unavailable" and not check.HasField("score") and repr(value) in check.seen


@pytest.mark.parametrize("value", ["0.5", None, 1j])
def test_a_score_must_be_a_number(t, value):
    with pytest.raises(TypeError, match="must be a number"):
        t.book.score("x", value)


def test_a_judge_check_grades_the_reply_that_was_last_when_it_was_made(t):
    turns = [said(t, "Weather?", "Sunny.")]
    judge = JudgeChecks(t.book, turns)
    judge.closed_qa("Is it about weather?")
    turns.append(said(t, "And tomorrow?", "Rain.", session=1))
    judge.factuality("It rains.")
    judge.summarizes("A long report.", on="A report.")
    judge.rubric(["short", "kind"], on={"city": "Tromsø"})
    judge.rubric("polite", on="")
    assert [(c.judge.kind, list(c.judge.criteria), c.judge.task, c.judge.text) for c in t.sent.values()] == [
        ("closed_qa", ["Is it about weather?"], "Weather?", "Sunny."),
        ("factuality", ["It rains."], "And tomorrow?", "Rain."),
        ("summarizes", ["A long report."], "", "A report."),
        ("rubric", ["short", "kind"], "", '{\n  "city": "Tromsø"\n}'),
        ("rubric", ["polite"], "", ""),
    ]


def test_the_judge_gets_an_earlier_turns_message_and_data(t):
    earlier = turn(data={"degrees": 21})
    earlier.message = "Weather?"
    JudgeChecks(t.book, [said(t, "Bye", "Bye.")]).factuality(21, on=Turn(earlier, t.book))
    query = t.sent[0].judge
    assert (query.task, query.text, query.criteria) == ("Weather?", '{"degrees": 21}', ["21"])


def test_a_truncated_text_is_not_sent_to_the_judge(t):
    JudgeChecks(t.book, [said(t, "q", f"a{gap_marker(5)}b")]).closed_qa("Is it free of errors?")
    check = t.judged()
    assert outcome(check) == "unavailable" and not check.HasField("judge")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda judge: judge.closed_qa("Good?"), "no reply to grade yet"),
        (lambda judge: judge.closed_qa("", on="x"), "must not be empty"),
        (lambda judge: judge.closed_qa("Good?", on=None), "on= must be text"),
        (lambda judge: judge.closed_qa("Good?", on=asyncio.sleep(0)), "`await`"),
        (lambda judge: judge.rubric([], on="x"), "at least one criterion"),
        (lambda judge: judge.rubric({"short": 2}, on="x"), "text or a list"),
    ],
)
def test_a_judge_check_that_cannot_be_asked_is_refused(t, mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(JudgeChecks(t.book, []))
    assert not t.sent
