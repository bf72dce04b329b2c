"""Matchers and checks on evidence read a reply as JSON alike, and hold it to a schema's formats."""

import dataclasses
import datetime
import json
import pathlib
from typing import Annotated

import pydantic
import pytest

from proveout._sdk.session import Turn
from proveout.expect import equals, schema
from tests.support.checks import asked, checked, outcome, turn


@dataclasses.dataclass
class Point:
    x: int


def equal(reply, expected):
    by_matcher = outcome(checked(Turn(reply, None), equals(expected)))
    assert outcome(asked(lambda t: t.output_equals(expected), reply)) == by_matcher
    return by_matcher


def fit(text, shape):
    by_matcher = outcome(checked(text, schema(shape)))
    assert outcome(asked(lambda t: t.output_matches(shape), turn(text=text))) == by_matcher
    return by_matcher


@pytest.mark.parametrize(
    ("reply", "expected", "result"),
    [
        (turn(text="Paris"), None, "failed"),
        (turn(text=""), None, "failed"),
        (turn(text="null"), None, "passed"),
        (turn(text="42"), 42, "passed"),
        (turn(text=" 42.0\n"), 42, "passed"),
        (turn(text="42"), "42", "passed"),
        (turn(text="41"), 42, "failed"),
        (turn(text="true"), True, "passed"),
        (turn(text="1"), True, "failed"),
        (turn(text="[1, 2]"), (1, 2), "passed"),
        (turn(text='{"x": 1}'), Point(1), "passed"),
        (turn(text="42", data=41), 42, "failed"),
        (turn(text="Done.", data={"x": 1}), {"x": 1}, "passed"),
    ],
)
def test_equals_reads_a_turn_as_output_equals_does(reply, expected, result):
    assert equal(reply, expected) == result


@pytest.mark.parametrize(
    "form",
    [
        "````json\n%s\n````",
        "~~~json\n%s\n~~~",
        "```json5\n%s\n```",
        '``` json title="a.json"\n%s\n```',
        "```JSON\r\n%s\r\n```\r\n",
        "```json %s```",
        "```%s\n```",
        "```javascript\n%s```",
        "  ```\n  %s\n  `````",
        "\ufeff%s",
    ],
    ids=repr,
)
def test_json_is_read_in_any_fence(form):
    for indent in (None, 2):
        text = form % json.dumps({"code": "```py\n```"}, indent=indent)
        assert equal(turn(text=text), {"code": "```py\n```"}) == "passed"
        assert fit(text, {"required": ["code"]}) == "passed"


@pytest.mark.parametrize(
    "text",
    ["```", "``````", "````json\n{}\n```", "```\n{}\n```\n```\n{}\n```", "```\n{}\n{}\n```", "```{}\n{}```"],
)
def test_a_fence_that_holds_no_one_value_is_not_json(text):
    assert fit(text, {"type": "object"}) == "failed"


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("date", "2024-02-29", "next Tuesday"),
        ("date", "2024-02-29", "2023-02-29"),
        ("date-time", "2024-02-29T10:00:00+01:00", "2024-02-29"),
        ("time", "10:00:00Z", "noon"),
        ("duration", "P1DT2H", "two hours"),
        ("email", "a.b+c@example.com", "ask @bob"),
        ("hostname", "example.com", "not a host"),
        ("ipv4", "192.0.2.1", "192.0.2.256"),
        ("ipv6", "2001:db8::1", "2001:db8"),
        ("uri", "https://example.com/a?b=c", "see our site"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
        ("uuid4", "123e4567-e89b-42d3-a456-426614174000", "123e4567-e89b-12d3-a456-426614174000"),
        ("json-pointer", "/a/0", "a"),
        ("uri-template", "/a/{b}", "/a/{b"),
        ("regex", "a+", "("),
    ],
)
def test_a_format_is_checked(format, good, bad, dialect):
    shape = dialect | {"properties": {"day": {"format": format}}}
    assert [fit(json.dumps({"day": day}), shape) for day in (good, bad)] == ["passed", "failed"]


def test_a_format_that_cannot_be_checked_is_no_pass():
    shape = {"properties": {"to": {"type": "string", "format": "phone"}, "n": {"format": "int32"}}}
    assert "'phone' cannot be checked" in checked({"to": "soon"}, schema(shape)).seen
    assert fit('{"to": "soon"}', shape) == "unavailable"
    assert fit('{"to": 1}', shape) == "failed"
    assert fit('{"n": 1}', shape) == "passed"


def test_a_pydantic_models_times_need_no_zone():
    class Meeting(pydantic.BaseModel):
        starts: datetime.datetime
        ends: datetime.time

    assert fit('{"starts": "2024-02-29T10:00:00", "ends": "11:00:00"}', Meeting) == "passed"
    assert fit('{"starts": "2024-02-29T10:00:00Z", "ends": "11:00:00+01:00"}', Meeting) == "passed"
    assert fit('{"starts": "next Tuesday", "ends": "11:00:00"}', Meeting) == "failed"


def even(number):
    assert number % 2 == 0
    return number


class Annotates(pydantic.BaseModel):
    n: Annotated[int, pydantic.AfterValidator(even)]


class Decorates(pydantic.BaseModel):
    n: int

    @pydantic.model_validator(mode="after")
    def is_even(self):
        even(self.n)
        return self


class Nests(pydantic.BaseModel):
    inner: Decorates | None


@pytest.mark.parametrize("model", [Annotates, Decorates, Nests])
def test_a_models_validators_are_run_or_the_model_is_refused(model):
    assert outcome(checked({"n": 1, "inner": {"n": 1}}, schema(model))) == "failed"
    with pytest.raises(TypeError, match="cannot run its validators"):
        asked(lambda t: t.output_matches(model), turn(data={"n": 1}))


def test_pydantics_own_types_and_a_serializer_are_no_validators():
    class Page(pydantic.BaseModel):
        url: pydantic.HttpUrl
        saved: pathlib.Path
        size: Annotated[int, pydantic.PlainSerializer(even), pydantic.Field(gt=0)]
        next: "Page | None" = None

    assert fit('{"url": "https://example.com/", "saved": "a.html", "size": 1}', Page) == "passed"
