"""What every matcher is, and how it reads the values that evals have at hand."""

import json
from typing import Any

from proveout_common.matching.findings import Finding
from proveout_common.matching.previews import preview


class Matcher:
    """What a value should be like. The functions of `proveout.expect` make them for `t.check`."""

    __slots__ = ("_expected", "_name")

    _name: str
    _expected: str
    _threshold: float | None = None

    def _examine(self, value: Any) -> Finding:
        raise NotImplementedError

    def _judge(self, value: Any) -> tuple[Finding, float | None]:
        """What it finds, and the score that passes if that is not the default."""
        return self._examine(value), self._threshold

    def __repr__(self) -> str:
        return self._name

    def __bool__(self) -> bool:
        raise TypeError(f"{self._name} is neither true nor false. Write t.check(value, {self._name}).")


def is_turn(value: object) -> bool:
    return hasattr(value, "text") and hasattr(value, "events") and hasattr(value, "data")


def is_command_result(value: object) -> bool:
    return hasattr(value, "exit_code") and hasattr(value, "stdout") and hasattr(value, "stderr")


def text_of_turn(turn: Any) -> str:
    """Its text or, where it answered with data alone, that data."""
    if turn.text or turn.data is None:
        return str(turn.text)
    return turn.data if isinstance(turn.data, str) else json.dumps(turn.data, ensure_ascii=False)


def searched_text(value: Any, matcher: Matcher) -> str:
    """The text to search in: for a command, both of its streams."""
    if is_command_result(value):
        return "\n".join(stream for stream in (value.stdout, value.stderr) if stream)
    return whole_text(value, matcher)


def whole_text(value: Any, matcher: Matcher) -> str:
    if isinstance(value, str):
        return value
    if is_turn(value):
        return text_of_turn(value)
    refuse_command_result(value, matcher)
    raise TypeError(f"{matcher} needs text, but the value is {type(value).__name__}: {preview(value)}")


def refuse_command_result(value: object, matcher: Matcher) -> None:
    if is_command_result(value):
        raise TypeError(f"{matcher} was given a command's result. Pass its .stdout, .stderr or .exit_code.")
