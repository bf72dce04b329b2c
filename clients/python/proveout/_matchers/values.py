"""Matchers that take a value as a whole."""

import contextlib
import inspect
import numbers
import re
from collections.abc import Callable
from typing import Any

from proveout._matchers.matcher import (
    Matcher,
    is_command_result,
    is_turn,
    refuse_command_result,
    text_of_turn,
)
from proveout_common.matching.equality import compare
from proveout_common.matching.findings import TRUNCATED, Finding, failed, passed, unavailable
from proveout_common.matching.gaps import holds_gap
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
                value = text_of_turn(value) if isinstance(self._wanted, str) else value.data
        return compare(value, self._wanted)


class Satisfies(Matcher):
    __slots__ = ("_predicate", "_threshold")

    def __init__(
        self, predicate: Callable[[Any], object], label: str | None, threshold: float | None
    ) -> None:
        if not callable(predicate):
            raise TypeError(f"satisfies() needs a function, not {preview(predicate)}.")
        if inspect.iscoroutinefunction(predicate):
            raise TypeError("satisfies() cannot await an async function. Await it, and check its result.")
        if not isinstance(label, str | None):
            raise TypeError(f"The label of satisfies() must be text, not {preview(label)}.")
        self._predicate = predicate
        self._threshold = threshold
        function = getattr(predicate, "__name__", type(predicate).__name__)
        self._name = label or f"satisfies({function})"
        self._expected = label or f"a value that {function} accepts"

    def _examine(self, value: Any) -> Finding:
        if _is_truncated(value):
            return TRUNCATED
        try:
            answer = self._predicate(value)
        except Exception as error:
            raised = excerpt(f"{type(error).__name__}: {error}", 0, 300)
            return unavailable(f"the predicate raised {raised}, on {preview(value)}")
        refuse_awaitable(answer, "What the predicate returned")
        if isinstance(answer, Matcher) or inspect.isgenerator(answer):
            raise TypeError(f"The predicate returned {preview(answer)}. It must return a bool or a score.")
        if is_number(answer) and not isinstance(answer, bool):
            return scored(answer, preview(value))
        if answer is None:
            return failed(f"{preview(value)}, for which the predicate returned None")
        return passed(preview(value)) if answer else failed(preview(value))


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


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, complex)


def scored(score: Any, seen: str) -> Finding:
    with contextlib.suppress(OverflowError):
        if 0 <= float(score) <= 1:
            return Finding(float(score), seen)
    return unavailable(f"the score is {preview(score)}, but a score is a number from 0 to 1")


def refuse_awaitable(value: object, subject: str) -> None:
    if inspect.isawaitable(value):
        if inspect.iscoroutine(value):
            # This error says it all; Python's own warning would come later, in another attempt's log.
            value.close()
        raise TypeError(f"{subject} was never awaited. Put `await` before the call that made it.")


def _is_truncated(value: Any) -> bool:
    if is_command_result(value):
        return holds_gap([value.stdout, value.stderr])
    return holds_gap(value.text if is_turn(value) else value)


def _last_output(result: Any) -> str:
    streams = (("stdout", result.stdout), ("stderr", result.stderr))
    ends = [(name, excerpt(text, len(text) - 800, len(text)).rstrip()) for name, text in streams]
    return "".join(f"\n{name}: {_last_lines(end)}" for name, end in ends if end)


def _last_lines(text: str) -> str:
    lines = re.split(r"\r?\n", text)
    return "\n".join(lines if len(lines) <= 12 else ["…", *lines[-12:]])
