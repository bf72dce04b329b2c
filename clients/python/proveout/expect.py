"""Matchers: what `t.check(value, matcher)` and `t.require` expect of a value.

Where text is expected, a turn stands for its text. Text is compared in Unicode's composed form. If a
command's output was truncated and the answer depends on the part that was dropped, the check is
unavailable.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from proveout._sdk.check_arguments import fraction
from proveout._sdk.matchers import (
    CommandSucceeded,
    Equals,
    Excludes,
    Includes,
    Matcher,
    Matches,
    Satisfies,
    Similarity,
)

__all__ = [
    "Matcher",
    "command_succeeded",
    "equals",
    "excludes",
    "includes",
    "matches",
    "satisfies",
    "schema",
    "similarity",
    "tests_passed",
]


def includes(wanted: object, *, ignore_case: bool = False) -> Matcher:
    """Text holds this text or compiled pattern, or a collection holds this item.

    A command's result stands for its stdout and stderr.
    """
    return Includes(wanted, ignore_case)


def excludes(unwanted: object, *, ignore_case: bool = False) -> Matcher:
    """The opposite of `includes`."""
    return Excludes(unwanted, ignore_case)


def equals(expected: object) -> Matcher:
    """The value equals this one. As in JSON, a tuple equals a list, and True does not equal 1.

    Unless text is expected, a turn stands for its data, or else for its text read as JSON.
    """
    return Equals(expected)


def matches(pattern: str | re.Pattern[str]) -> Matcher:
    """A regular expression matches somewhere in the text. One that would match any text is refused."""
    return Matches(pattern)


def schema(shape: Mapping[str, Any] | type) -> Matcher:
    """The value fits a JSON Schema, a pydantic model or a dataclass.

    Text is read as JSON, unless the schema asks for a string. A turn stands for its data, or else its text.
    """
    from proveout._sdk.schemas import Schema

    return Schema(shape)


def similarity(expected: str, *, at_least: float | None = None) -> Matcher:
    """Scores 1 minus the edit distance over the longer length. Passes at `at_least`, or else at 1."""
    return Similarity(expected, None if at_least is None else fraction(at_least, "at_least"))


def satisfies(
    predicate: Callable[[Any], object], label: str | None = None, *, at_least: float | None = None
) -> Matcher:
    """A function accepts the value.

    It returns a bool, a score from 0 to 1, a match or None, or a grader's verdict: a mapping or an object
    with `pass` or `score`, and perhaps `reason`. Anything else raises TypeError.
    """
    return Satisfies(predicate, label, None if at_least is None else fraction(at_least, "at_least"))


def command_succeeded() -> Matcher:
    """A command exited with 0, within its timeout."""
    return CommandSucceeded()


def tests_passed(report: str | bytes, expected: Iterable[str]) -> Matcher:
    """A command ended within its timeout, and its JUnit XML report has a pass for each of these tests.

    One that is missing or skipped has not passed. The score is the share that passed.

    Args:
        report: The report's text, as from `await box.read(path, default="")`.
        expected: Tests' names, each alone, after any ending of its class's name, as a pytest id, or as
            unittest prints it. The list may be JSON text, as SWE-bench stores it.
    """
    from proveout._sdk.junit import TestsPassed

    return TestsPassed(report, expected)


# Its name would make pytest collect it from any test file that imports it.
tests_passed.__test__ = False  # type: ignore[attr-defined]
