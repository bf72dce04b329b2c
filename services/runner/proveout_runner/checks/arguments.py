"""Reads a check's arguments, and runs the patterns among them under a time limit.

Any worker may have written them, so each reader raises ValueError for one that is missing or wrong.
"""

import json
import math
import re
import time
from collections.abc import Sequence
from typing import Any

from proveout_common.matching.previews import preview
from proveout_common.matching.texts import Expression, normal, normal_value
from proveout_common.matching.vocabulary import PATTERN_KEY
from proveout_protos.checks_pb2 import CalledSubagent, CalledTool, CostLimit, CountLimit, HasEvent, TextMatch

SECONDS_A_CHECK = 2.0
_CHARACTERS_A_SECOND = 5_000_000
_LONGEST_STRETCH = 15

_LONGEST_PATTERN = 20_000
# The engine unrolls counted repeats while it compiles, which no timeout covers.
_MOST_REPEATS = 100_000
# An escape, a set, a group's end with its count, a count, or a bracket.
_STRUCTURE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\)\s*\{(\d+)|\{(\d+)|[()]", re.DOTALL)


class Allowance:
    """The processor time that one check may spend on matching. Waiting for a busy machine is not counted."""

    def __init__(self) -> None:
        now = time.thread_time()
        self._end = now + SECONDS_A_CHECK
        self._latest_end = now + SECONDS_A_CHECK * _LONGEST_STRETCH

    def grant(self, characters: int) -> None:
        """Adds time for a text of this length, since even a plain pattern needs time for a long one."""
        self._end = min(self._end + characters / _CHARACTERS_A_SECOND, self._latest_end)

    def left(self) -> float:
        """The seconds that are left. Raises TimeoutError when there are none."""
        left = self._end - time.thread_time()
        if left <= 0:
            raise TimeoutError
        return left


class Pattern(Expression):
    """A user's regular expression, which cannot hold up the runner."""

    def __init__(self, source: str, allowance: Allowance) -> None:
        """Raises ValueError if the pattern is not valid or is too large."""
        if len(source) > _LONGEST_PATTERN or _unrolled_size(source) > _MOST_REPEATS:
            raise ValueError(f"the pattern {preview(source)} is too large")
        super().__init__(source)
        self._allowance = allowance

    def _seconds_for(self, text: str) -> float:
        self._allowance.grant(len(text))
        return self._allowance.left()


def read_text(name: str, match: TextMatch, allowance: Allowance) -> str | Pattern:
    if match.WhichOneof("form") is None:
        raise _missing(name)
    if not (match.literal or match.pattern):
        raise ValueError(f"the argument {name} must be a pattern, or text, that is not empty")
    return normal(match.literal) or Pattern(normal(match.pattern), allowance)


def read_value(name: str, text: str) -> Any:
    """The JSON value in a field that ends in _json."""
    if not text:
        raise _missing(name)
    return normal_value(json.loads(text))


def with_patterns(value: Any, allowance: Allowance) -> Any:
    """The JSON value, with a Pattern for each object in it that stands for one."""
    if isinstance(value, list):
        return [with_patterns(item, allowance) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and isinstance(value.get(PATTERN_KEY), str):
        return Pattern(value[PATTERN_KEY], allowance)
    return {key: with_patterns(item, allowance) for key, item in value.items()}


def read_choice(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"the argument {name} must be one of {', '.join(choices)}")
    return value


def read_count(query: CalledTool | CalledSubagent | HasEvent) -> int | None:
    """The exact number that is asked for, if one is."""
    return query.count if query.HasField("count") else None


def require_limit(query: CountLimit | CostLimit) -> None:
    if not query.HasField("limit"):
        raise _missing("limit")
    if not 0 <= query.limit < math.inf:
        raise ValueError("the argument limit must be a number that is not negative")


def require_items(name: str, items: Sequence[object]) -> None:
    if not items:
        raise ValueError(f"the argument {name} must be a list that is not empty")


def _missing(name: str) -> ValueError:
    return ValueError(f"the argument {name} is missing")


def _unrolled_size(source: str) -> int:
    """About how many copies of its parts the pattern has once its counted repeats are written out."""
    open_groups = [1]
    for token in _STRUCTURE.finditer(source):
        if token[0] == "(":
            open_groups.append(1)
        elif token[0].startswith(")") and len(open_groups) > 1:
            copies = open_groups.pop() * max(int(token[1] or 1), 1)
            open_groups[-1] += copies
        elif token[2]:
            open_groups[-1] += int(token[2])
    return sum(open_groups)
