"""Matchers that take a value as a whole."""

import contextlib
import dataclasses
import enum
import inspect
import json
import numbers
import re
from typing import Any

from proveout._sdk.matchers.matcher import (
    Matcher,
    is_command_result,
    is_turn,
    refuse_command_result,
    text_of_turn,
)
from proveout._sdk.wire import wire_json
from proveout_common.matching.equality import compare, compare_text
from proveout_common.matching.findings import Finding, failed, passed, reaches, unavailable
from proveout_common.matching.previews import excerpt, preview


class Equals(Matcher):
    __slots__ = ("_wanted",)

    def __init__(self, wanted: object) -> None:
        refuse_awaitable(wanted, "The value given to equals()")
        if isinstance(wanted, Matcher):
            raise TypeError(f"equals() needs a value, not a matcher. Write t.check(value, {wanted}).")
        self._wanted = wanted
        self._name = f"equals({preview(wanted, 80)})"
        self._expected = preview(wanted)

    def _examine(self, value: Any) -> Finding:
        if type(value) is not type(self._wanted):
            refuse_command_result(value, self)
            if is_turn(value):
                return self._examine_turn(value)
        return compare(value, self._wanted)

    def _examine_turn(self, turn: Any) -> Finding:
        wanted = plain(self._wanted)
        if isinstance(wanted, str):
            return compare(text_of_turn(turn), wanted)
        if dataclasses.is_dataclass(wanted) or hasattr(wanted, "model_dump"):
            wanted = json.loads(wire_json(wanted))
        return compare_text(turn.text, wanted) if turn.data is None else compare(turn.data, wanted)


class CommandSucceeded(Matcher):
    __slots__ = ()

    def __init__(self) -> None:
        self._name = "command_succeeded()"
        self._expected = "exit code 0"

    def _examine(self, value: Any) -> Finding:
        if not is_command_result(value):
            raise TypeError(
                f"{self} needs what t.sandbox.run or t.sandbox.shell returns, not {preview(value)}."
            )
        if value.timed_out:
            return failed(f"a timeout after {value.duration:.1f} s{_last_output(value)}")
        if value.exit_code is None:
            return unavailable("the command had not ended")
        if value.exit_code == 0:
            return passed("exit code 0")
        return failed(f"exit code {value.exit_code}{_last_output(value)}")


def plain(value: Any) -> Any:
    """A scalar of NumPy's, or of a library like it, as Python's own."""
    if getattr(value, "ndim", None) != 0 or not callable(getattr(value, "item", None)):
        return value
    item = value.item()
    # Widened as it is, a 32-bit 0.7 would be 0.699999988.
    return float(f"{item:.7g}") if str(getattr(value, "dtype", "")).endswith("float32") else item


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, complex | enum.Enum)


def scored(score: Any, seen: str) -> Finding:
    with contextlib.suppress(OverflowError):
        if float(score) >= 0 and reaches(1, float(score)):
            return Finding(min(float(score), 1.0), seen)
    return unavailable(f"the score is {preview(score)}, but a score is a number from 0 to 1")


def refuse_awaitable(value: object, subject: str) -> None:
    if inspect.isawaitable(value):
        if inspect.iscoroutine(value):
            # This error says it all; Python's own warning would come later, in another attempt's log.
            value.close()
        raise TypeError(f"{subject} was never awaited. Put `await` before the call that made it.")


def _last_output(result: Any) -> str:
    streams = (("stdout", result.stdout), ("stderr", result.stderr))
    ends = [(name, excerpt(text, len(text) - 800, len(text)).rstrip()) for name, text in streams]
    return "".join(f"\n{name}: {_last_lines(end)}" for name, end in ends if end)


def _last_lines(text: str) -> str:
    lines = re.split(r"\r?\n", text)
    return "\n".join(lines if len(lines) <= 12 else ["…", *lines[-12:]])
