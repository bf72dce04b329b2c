"""What `satisfies` makes of its function's answer, and when a score reaches its threshold."""

import dataclasses
import enum
import re
from collections import namedtuple
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pydantic
import pytest
import regex

from proveout._cli.show.attempt import check_notes
from proveout.expect import excludes, satisfies, similarity
from tests.support.checks import Checker, checked, outcome


@dataclasses.dataclass
class Graded:
    passed: bool
    reason: str = ""


class Review(pydantic.BaseModel):
    score: float
    reasoning: str | None = None


Marked = namedtuple("Marked", "success comment")
Word = enum.Enum("Word", "PASS FAIL")
Rank = enum.IntEnum("Rank", "FAIL PASS")


async def later():
    return False


async def stream():
    yield False


def graded(answer, **options):
    return checked("x", satisfies(lambda value: answer, **options))


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    [
        ({"pass": False, "score": 0}, "failed", 0),
        ({"pass": False, "score": 1}, "failed", 0),
        ({"pass": True, "passed": False}, "failed", 0),
        ({"pass": True}, "passed", 1),
        ({"pass": True, "score": 0.7, "reason": "Close."}, "passed", 0.7),
        ({"pass": True, "score": 8}, "unavailable", 0),
        ({"score": 0.7}, "failed", 0.7),
        ({"key": "correct", "score": False, "comment": "No.", "metadata": None}, "failed", 0),
        ({"pass": np.False_}, "failed", 0),
        (Graded(False), "failed", 0),
        (Graded(True), "passed", 1),
        (Review(score=0), "failed", 0),
        (Review(score=1), "passed", 1),
        (Marked(False, "No."), "failed", 0),
        (SimpleNamespace(passed=False), "failed", 0),
        (np.True_, "passed", 1),
        (np.False_, "failed", 0),
        (np.array(0.25), "failed", 0.25),
        (np.float32(0.7), "failed", 0.7),
        (np.float64("nan"), "unavailable", 0),
        (Decimal("0.5"), "failed", 0.5),
        (re.match("x", "x"), "passed", 1),
        (regex.match("x", "x"), "passed", 1),
        (None, "failed", 0),
        ("", "failed", 0),
    ],
    ids=repr,
)
def test_a_verdict_is_read(answer, expected, score):
    check = graded(answer)
    assert (outcome(check), check.score) == (expected, score)


@pytest.mark.parametrize(
    "make",
    [
        lambda: "FAIL",
        lambda: "False",
        lambda: b"0",
        lambda: (False, "Wrong city."),
        lambda: [False],
        lambda: {False},
        lambda: {"correct": False},
        lambda: {"pass": "false"},
        lambda: {"score": "0"},
        lambda: {"score": None, "reason": "The judge was down."},
        lambda: {"score": 1, "verdict": "FAIL"},
        lambda: {"pass": True, "error": "Timed out."},
        lambda: Word.FAIL,
        lambda: Rank.FAIL,
        lambda: np.array([0.2]),
        lambda: np.array([True, False]),
        lambda: np.str_("FAIL"),
        lambda: ValueError("Wrong city."),
        lambda: Graded,
        lambda: "x".isdigit,
        lambda: map(bool, [0]),
        lambda: (each for each in [False]),
        object,
        later,
        stream,
    ],
)
def test_any_other_answer_is_refused(make):
    with pytest.raises(TypeError, match=r"no verdict|never awaited"):
        graded(make())


def test_a_graders_reason_is_reported():
    assert graded(Graded(False, "Wrong city.")).seen == "'x': Wrong city."


def test_the_evals_threshold_holds_beside_the_graders_pass():
    answer = {"pass": True, "score": 0.7}
    assert outcome(graded(answer, at_least=0.9)) == "failed"
    checker = Checker()
    assert not checker.book.value("x", satisfies(lambda value: answer)).at_least(0.9)


@pytest.mark.parametrize("items", [[{"name": "refund"}], [["refund"]], [Graded(True, "refund")], [b"refund"]])
def test_text_is_not_looked_for_among_items_that_only_hold_it(items):
    with pytest.raises(TypeError, match="none of these is text"):
        checked(items, excludes("refund"))


def test_a_similarity_reaches_a_threshold_that_it_equals():
    for same in range(101):
        text = "a" * same + "b" * (100 - same)
        assert outcome(checked(text, similarity("a" * 100, at_least=same / 100))) == "passed"


@pytest.mark.parametrize(
    ("score", "least"),
    [(1 - 7 / 100, 0.93), (0.1 + 0.7, 0.8), (1 - 2**-53, 1), (1 + 2**-52, 1), (np.float32(0.7), 0.7)],
)
def test_the_error_of_floating_point_is_no_miss(score, least):
    checker = Checker()
    assert checker.book.score("overlap", score).at_least(least)
    assert outcome(checker.judged()) == outcome(graded(score, at_least=least)) == "passed"


@pytest.mark.parametrize(
    ("score", "least", "note"),
    [
        (0.79996, 0.8, "score 0.79996, needs 0.8"),
        (0.9999999999, 1, "score 0.9999999999, needs 1"),
        (2 / 3, 0.6667, "score 0.66667, needs 0.6667"),
        (0.51234567, 0.8, "score 0.5123, needs 0.8"),
    ],
)
def test_a_miss_shows_enough_digits(score, least, note):
    check = graded(score, at_least=least)
    assert (outcome(check), check_notes(check)[0]) == ("failed", note)
