import asyncio
import dataclasses
import enum
import re
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from typing import Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout.expect import (
    command_succeeded,
    equals,
    excludes,
    includes,
    matches,
    satisfies,
    schema,
    similarity,
)
from proveout_common.text.truncation import gap_marker
from tests.support.checks import checked, outcome

CUT = f"head{gap_marker(1000)}tail"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def command(exit_code=0, stdout="", stderr="", timed_out=False):
    return SimpleNamespace(
        exit_code=exit_code, stdout=stdout, stderr=stderr, timed_out=timed_out, duration=1.0
    )


def reply(text="", data=None):
    return SimpleNamespace(text=text, data=data, events=[])


class Unit(enum.Enum):
    CELSIUS = "C"


@dataclasses.dataclass
class Place:
    city: str
    position: tuple[float, float] = (0, 0)
    unit: Unit | None = None
    sky: Literal["clear", "cloudy"] = "clear"
    nearby: list["Place"] = dataclasses.field(default_factory=list)
    readings: dict[str, int] = dataclasses.field(default_factory=dict)


class Forecast(pydantic.BaseModel):
    degrees: int = pydantic.Field(lt=60)


CASES = {
    "passed": [
        ("It is sunny", includes("sunny")),
        ("It is SUNNY", includes("sunny", ignore_case=True)),
        ("21 degrees", includes(re.compile(r"\d+"))),
        (["a", 3], includes(3)),
        (["Ab"], includes("aB", ignore_case=True)),
        ({"city": 1}, includes("city")),
        ({"city": 1}.values(), includes(1)),
        (b"\xff\x00", includes(b"\x00")),
        (reply("sunny"), includes("sunny")),
        (command(stderr="warning"), includes("warning")),
        (CUT, includes("head")),
        (CUT, includes("tail")),
        (CUT, matches("he.")),
        ("sunny", excludes("rain")),
        ({"a": (1, 2.0)}, equals({"a": [1.0, 2]})),
        (None, equals(None)),
        (reply("hi"), equals("hi")),
        (reply("hi", {"a": 1}), equals({"a": 1})),
        ("ABC", matches(re.compile("b", re.I))),
        ({"city": "Oslo"}, schema(CITY)),
        ('{"city": "Oslo"}', schema(CITY)),
        ('```json\n{"city": "Oslo"}\n```', schema(CITY)),
        (reply("see data", {"city": "Oslo"}), schema(CITY)),
        ("12", schema({"type": "string"})),
        ("yes", schema({"enum": ["yes", "no"]})),
        ({"city": "a", "unit": "C", "nearby": [{"city": "b"}], "position": [1, 2.5]}, schema(Place)),
        (Place("Oslo"), schema(Place)),
        ('{"degrees": 21}', schema(Forecast)),
        ("same", similarity("same")),
        ("", similarity("")),
        ("kitten", similarity("sitting", at_least=0.57)),
        (4, satisfies(lambda n: n % 2 == 0)),
        ("a1", satisfies(lambda text: re.search(r"\d", text))),
        ("x", satisfies(lambda _: 0.6, at_least=0.6)),
        (command(), command_succeeded()),
        (command(stdout=CUT), command_succeeded()),
    ],
    "failed": [
        ("It is SUNNY", includes("sunny")),
        ("", includes("sunny")),
        (["sunny day"], includes("sunny")),
        ("rain", excludes("rain")),
        (command(stderr="error"), excludes("error")),
        (CUT, excludes("tail")),
        (True, equals(1)),
        ([0], equals([False])),
        ("5", equals(5)),
        (float("nan"), equals(float("nan"))),
        ({"a": 1, "b": 2}, equals({"a": 1})),
        ([1], equals([1, 2])),
        ("abc", matches("^b")),
        ({"city": 3}, schema(CITY)),
        ("prose", schema(CITY)),
        ("prose", schema({"required": ["city"]})),
        ("NaN", schema({"type": "number"})),
        (None, schema(CITY)),
        ({}, schema(Place)),
        ({"city": "a", "nearby": [{"city": 1}]}, schema(Place)),
        ({"city": "a", "sky": "green"}, schema(Place)),
        ({"city": "a", "position": [1]}, schema(Place)),
        ({"city": "a", "readings": {"x": "y"}}, schema(Place)),
        ({"degrees": 99}, schema(Forecast)),
        ("prose", schema(Forecast)),
        ("kitten", similarity("sitting")),
        ("kitten", similarity("sitting", at_least=0.58)),
        (3, satisfies(lambda n: n % 2 == 0)),
        ("x", satisfies(lambda _: None)),
        ("x", satisfies(lambda _: Decimal("0.1"))),
        (command(1), command_succeeded()),
        (command(0, timed_out=True), command_succeeded()),
    ],
    "unavailable": [
        (CUT, includes("middle")),
        (CUT, includes("dropped")),
        (CUT, excludes("middle")),
        (CUT, excludes("bytes")),
        (CUT.upper().strip(), excludes("middle")),
        (CUT.encode(), excludes(b"middle")),
        (CUT.splitlines(), excludes("middle")),
        ({"out": CUT}.values(), excludes("middle")),
        (command(stdout=CUT), excludes("middle")),
        (CUT, excludes("MIDDLE", ignore_case=True)),
        (CUT, matches(r"\d+")),
        (CUT, matches(r"(?m)^tail")),
        (CUT, matches(r"(?m)head$")),
        (CUT, matches(r"(?s)\A(?!.*middle)")),
        (CUT, matches(r"\A[^z]*\Z")),
        (CUT, equals(CUT)),
        ({"out": [CUT]}, equals({"out": ["x"]})),
        (CUT, schema({"type": "string"})),
        (CUT, similarity("head tail")),
        (CUT, satisfies(lambda text: "middle" not in text)),
        (command(stdout=CUT), satisfies(lambda ran: "middle" not in ran.stdout)),
        ("a" * 200_000, similarity("b" * 200_000)),
        ("x", satisfies(lambda _: float("nan"))),
        ("x", satisfies(lambda _: 7)),
        ("x", satisfies(lambda _: 10**400)),
        ({}, satisfies(lambda data: data["city"])),
        ({}, schema({"$ref": "#"})),
        (command(None), command_succeeded()),
    ],
}


@pytest.mark.parametrize(
    ("value", "matcher", "expected"),
    [
        pytest.param(value, matcher, expected, id=f"{expected}-{number}")
        for expected, cases in CASES.items()
        for number, (value, matcher) in enumerate(cases)
    ],
)
def test_a_matcher_passes_fails_or_is_unavailable(value, matcher, expected):
    check = checked(value, matcher)
    assert outcome(check) == expected, check
    assert check.name and check.expected and check.seen


@pytest.mark.parametrize(
    ("value", "matcher", "seen"),
    [
        ({"a": [1, {"b": 2}]}, equals({"a": [1, {"b": 3}]}), "at ['a'][1]['b']: 2 instead of 3"),
        ({"a": 1}, equals({"b": 1}), "the key 'b' is missing from {'a': 1}"),
        ("5", equals(5), "'5' (str, not int)"),
        ({"city": 3}, schema(CITY), "at $.city: 3 is not of type 'string'"),
        ({"degrees": 99}, schema(Forecast), "at $.degrees: Input should be less than 60: 99"),
        ({}, satisfies(lambda data: data["city"]), "the predicate raised KeyError: 'city', on {}"),
        (command(2, "a\n", "b\n"), command_succeeded(), "exit code 2\nstdout: a\nstderr: b"),
    ],
)
def test_a_miss_says_what_was_seen(value, matcher, seen):
    assert checked(value, matcher).seen == seen


def test_long_texts_show_their_first_difference():
    lines = "same line\n" * 500_000
    seen = checked(lines + "the cat sat", equals(lines + "the dog sat")).seen
    assert seen.startswith("line 500001, column 5 differs:")
    assert "the cat sat' instead of" in seen and seen.endswith("the dog sat'")


def test_a_failed_command_shows_the_end_of_its_output():
    seen = checked(
        command(1, stderr="noise\n" * 10**6 + "AssertionError: 3 != 4\n"), command_succeeded()
    ).seen
    assert seen.endswith("AssertionError: 3 != 4") and len(seen) < 1000


def test_an_unwanted_text_is_shown_where_it_is():
    seen = checked("ok " * 10**5 + "an error here" + " ok" * 10**5, excludes("error")).seen
    assert "an error here" in seen and len(seen) < 200


@pytest.mark.parametrize(
    "value", ["x" * 10**7, list(range(10**5)), dict.fromkeys(range(999), "y" * 999)], ids=type
)
@pytest.mark.parametrize(
    "matcher", [includes("absent"), equals([]), schema(CITY), satisfies(lambda _: False)]
)
def test_the_report_of_a_huge_value_is_small(value, matcher):
    check = checked(value, matcher)
    assert outcome(check) == "failed" and check.ByteSize() < 1500


@given(st.integers(0, 260), st.sampled_from([includes("absent"), equals("word " * 30), excludes("end")]))
def test_a_report_never_holds_part_of_a_key_without_the_rest(offset, matcher):
    key = "sk-" + "Qz7" * 16
    seen = checked(("word " * 60)[:offset] + f" {key} " + "word " * 5 + "end" + " word" * 60, matcher).seen
    assert "Qz" not in seen.replace(key, "") and "sk-" not in seen.replace(key, "")


@given(st.text("abc \n", max_size=30), st.data())
def test_a_truncated_text_never_gets_an_answer_that_the_whole_would_not(text, data):
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, len(text)))
    cut = text[:start] + gap_marker(end - start) + text[end:]
    wanted = data.draw(st.text("abc \n", min_size=1, max_size=3))
    pattern = data.draw(st.sampled_from([r"(?m)^a", r"(?m)b$", r"\bc\b", r"a\s+b", r"(?s)a.*c", r"a(?!b)"]))
    for matcher in (includes(wanted), excludes(wanted), matches(pattern)):
        assert outcome(checked(cut, matcher)) in ("unavailable", outcome(checked(text, matcher)))


def test_text_that_the_wire_cannot_hold_is_still_reported():
    class Odd:
        def __repr__(self):
            return "\ud800"

    assert outcome(checked("a\ud800", includes("\ud800"))) == "passed"
    assert outcome(checked(Odd(), equals("\ud800"))) == "failed"
    assert outcome(checked(command(1, "\ud800"), command_succeeded())) == "failed"


def test_a_remote_reference_is_never_fetched():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        check = checked({}, schema({"$ref": f"http://127.0.0.1:{server.server_port}/city.json"}))
        server.shutdown()
    assert outcome(check) == "unavailable" and "city.json" in check.seen
    assert requests == []


async def is_fine(value):
    return True


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: checked(None, excludes("x")), "needs text, but the value is NoneType"),
        (lambda: checked(5, matches("5")), "needs text, but the value is int"),
        (lambda: checked("5", includes(5)), "cannot look for int in text"),
        (lambda: checked(b"x", excludes("y")), "the value is bytes"),
        (lambda: checked(command(), equals("")), r"Pass its \.stdout"),
        (lambda: checked(command(), schema(CITY)), r"Pass its \.stdout"),
        (lambda: checked("ok", command_succeeded()), "needs what t.sandbox.run"),
        (lambda: checked(asyncio.sleep(0), satisfies(bool)), "`await`"),
        (lambda: checked(asyncio.sleep(0), excludes("x")), "`await`"),
        (lambda: checked("x", equals(asyncio.sleep(0))), "`await`"),
        (lambda: checked("x", satisfies(is_fine)), "async function"),
        (lambda: checked("x", satisfies(lambda value: is_fine(value))), "`await`"),
        (lambda: checked("x", satisfies(lambda value: (c == "y" for c in value))), "must return a bool"),
        (lambda: checked("x", satisfies(includes)), "must return a bool"),
        (lambda: checked(command(), command_succeeded), r"Write command_succeeded\(\.\.\.\)"),
        (lambda: checked("x", len), r"satisfies\(function\)"),
        (lambda: checked("x", "x"), "is not a matcher"),
        (lambda: checked(includes("x"), "x"), "The value comes first"),
        (lambda: bool(includes("x")), "neither true nor false"),
        (lambda: includes(""), "empty text"),
        (lambda: matches("("), "not a valid regular expression"),
        (lambda: similarity("x", at_least=80), "from 0 to 1"),
        (lambda: schema({"type": "text"}), "not a valid JSON Schema"),
        (lambda: schema({"city": "string"}), "every value would fit"),
        (lambda: schema({"city": str}), "not a valid JSON Schema"),
        (lambda: schema(dataclasses.make_dataclass("Odd", [("z", complex)])), "cannot be checked"),
    ],
)
def test_a_mistake_is_an_error_and_not_an_answer(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
