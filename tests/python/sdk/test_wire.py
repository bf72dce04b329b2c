import dataclasses
import datetime
import enum
import json

import pydantic
import pytest

from proveout._sdk.wire import wire_json, wire_text


class Colour(enum.Enum):
    RED = "red"


class Model(pydantic.BaseModel):
    day: datetime.date


@dataclasses.dataclass
class Point:
    x: float


class Unprintable:
    def __str__(self):
        raise RuntimeError


def circular():
    value = [1]
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"a": (1, None)}, {"a": [1, None]}),
        (Point(float("nan")), {"x": None}),
        (Model(day=datetime.date(2024, 1, 2)), {"day": "2024-01-02"}),
        ({(1, 2): {"b", "a"}, Colour.RED: b"\xff"}, {"[1,2]": ["a", "b"], "red": "\ufffd"}),
        (["\ud800"], ["\ufffd"]),
        (circular(), [1, "…"]),
        (Unprintable(), "<Unprintable>"),
    ],
    ids=range(7),
)
def test_any_value_becomes_valid_json(value, expected):
    assert json.loads(wire_json(value).encode(), parse_constant=pytest.fail) == expected


@pytest.mark.slow
def test_only_lone_surrogates_are_replaced():
    assert wire_text("é\ud83d\ude00\udc80\0") == "é😀\ufffd\0"
