"""A query's arguments. Any worker may have written them, so each is checked as it is read."""

import json
import math
from collections.abc import Sequence
from typing import Any

from proveout_common.matching.previews import preview
from proveout_common.matching.texts import normal_value
from proveout_common.matching.vocabulary import PATTERN_KEY
from proveout_runner.checks.patterns import Allowance, Pattern


class Arguments:
    """Each reader raises ValueError for an argument that is missing or of the wrong kind."""

    def __init__(self, text: str, allowed: Sequence[str]) -> None:
        self._values = normal_value(json.loads(text or "{}"))
        if not isinstance(self._values, dict):
            raise ValueError("its arguments are not a JSON object")
        for name in self._values:
            if name not in allowed:
                raise ValueError(f"it takes no argument {preview(name)}")
        self.allowance = Allowance()

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def value(self, name: str) -> Any:
        if name not in self._values:
            raise ValueError(f"the argument {name} is missing")
        return self._values[name]

    def with_patterns(self, name: str) -> Any:
        return self._compile(self.value(name))

    def text(self, name: str) -> str | Pattern:
        return _text(name, self.with_patterns(name))

    def texts(self, name: str) -> list[str | Pattern]:
        items = self.with_patterns(name)
        if not isinstance(items, list) or not items:
            raise ValueError(f"the argument {name} must be a list that is not empty")
        return [_text(name, item) for item in items]

    def choice(self, name: str, choices: Sequence[str]) -> str:
        value = self.value(name)
        if value not in choices:
            raise ValueError(f"the argument {name} must be one of {', '.join(choices)}")
        return str(value)

    def amount(self, name: str) -> float:
        value = self.value(name)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise ValueError(f"the argument {name} must be a number that is not negative")
        return value

    def whole_number(self, name: str) -> int:
        value = self.amount(name)
        if value != int(value):
            raise ValueError(f"the argument {name} must be a whole number")
        return int(value)

    def count(self) -> int | None:
        """The exact number that is asked for, if one is."""
        return self.whole_number("count") if "count" in self else None

    def _compile(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._compile(item) for item in value]
        if not isinstance(value, dict):
            return value
        if len(value) == 1 and isinstance(value.get(PATTERN_KEY), str):
            return Pattern(value[PATTERN_KEY], self.allowance)
        return {key: self._compile(item) for key, item in value.items()}


def _text(name: str, value: object) -> str | Pattern:
    if not isinstance(value, str | Pattern) or not (value if isinstance(value, str) else value.source):
        raise ValueError(f"the argument {name} must be a pattern, or text, that is not empty")
    return value
