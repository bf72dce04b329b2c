"""The matchers that `proveout.expect` makes, and how they read the values that evals have at hand.

To add one, subclass `Matcher` here and give it a function in `expect.py`. Those that are slow to import are
in `schemas.py` and `junit.py`.
"""

import contextlib
import dataclasses
import enum
import inspect
import json
import numbers
import re
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from proveout._sdk.wire import wire_json
from proveout_common.matching.equality import compare, compare_text, is_equal
from proveout_common.matching.findings import (
    TRUNCATED,
    Finding,
    failed,
    has_negation,
    opposite,
    passed,
    reaches,
    unavailable,
)
from proveout_common.matching.previews import excerpt, preview
from proveout_common.matching.texts import Expression, find, folded, normal, refuse_match_all, source_of
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import has_gap, holds_gap

# The product of the two lengths: under a second of work.
_MOST_COMPARISONS = 10**10

_PASSES = ("pass", "passed", "pass_", "success")
_REASONS = ("reason", "reasoning", "explanation", "comment")
_LABELS = ("name", "key", "metadata")


class Matcher:
    """What a value should be like. The functions of `proveout.expect` make them for `t.check`."""

    __slots__ = ("_expected", "_name")

    # The check's name, as the user wrote the call, and what a report says was expected.
    _name: str
    _expected: str
    # The score that passes, if that is not 1.
    _threshold: float | None = None

    def _examine(self, value: Any) -> Finding:
        """Scores a value: `passed`, `failed`, or `TRUNCATED` if a part that was dropped could decide.

        Raises TypeError for a kind of value that it cannot look at, which is a mistake in the eval.
        """
        raise NotImplementedError

    def _may_pass_on_absence(self) -> bool:
        """Whether it can pass for what a text lacks. If so, a reply that was cut short cannot pass it."""
        try:
            return bool(self._examine("").score)
        except TypeError:
            return False

    def _judge(self, value: Any) -> tuple[Finding, float | None]:
        """Scores a value, and gives the score that passes if that is not the default."""
        return self._examine(value), self._threshold

    def __repr__(self) -> str:
        return self._name

    def __bool__(self) -> bool:
        message = N_("{matcher} is neither true nor false. Write t.check(value, {again}).")
        raise TypeError(message.format(matcher=self._name, again=self._name))


def is_turn(value: object) -> bool:
    return hasattr(value, "text") and hasattr(value, "events") and hasattr(value, "data")


def is_command_result(value: object) -> bool:
    return hasattr(value, "exit_code") and hasattr(value, "stdout") and hasattr(value, "stderr")


def text_of_turn(turn: Any) -> str:
    """A turn's text or, where it answered with data alone, that data."""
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
        message = N_("{matcher} was given a command's result. Pass its .stdout, .stderr or .exit_code.")
        raise TypeError(message.format(matcher=matcher))


class Equals(Matcher):
    __slots__ = ("_wanted",)

    def __init__(self, wanted: object) -> None:
        refuse_awaitable(wanted, "The value given to equals()")
        if isinstance(wanted, Matcher):
            message = N_("equals() needs a value, not a matcher. Write t.check(value, {matcher}).")
            raise TypeError(message.format(matcher=wanted))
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
    reason = N_("the score is {score}, but a score is a number from 0 to 1")
    return unavailable(reason.format(score=preview(score)))


def refuse_awaitable(value: object, subject: str) -> None:
    if inspect.isawaitable(value):
        if inspect.iscoroutine(value):
            # This error says it all; Python's own warning would come later, in another attempt's log.
            value.close()
        message = N_("{value} was never awaited. Put `await` before the call that made it.")
        raise TypeError(message.format(value=subject))


def _last_output(result: Any) -> str:
    streams = (("stdout", result.stdout), ("stderr", result.stderr))
    ends = [(name, excerpt(text, len(text) - 800, len(text)).rstrip()) for name, text in streams]
    return "".join(f"\n{name}: {_last_lines(end)}" for name, end in ends if end)


def _last_lines(text: str) -> str:
    lines = re.split(r"\r?\n", text)
    return "\n".join(lines if len(lines) <= 12 else ["…", *lines[-12:]])


class Includes(Matcher):
    __slots__ = ("_ignore_case", "_wanted")

    _verb = "includes"

    def __init__(self, wanted: object, ignore_case: bool) -> None:
        if isinstance(wanted, str | bytes) and not wanted:
            raise ValueError(f"{self._verb}() was given empty text, which every text includes.")
        if ignore_case and not isinstance(wanted, str):
            raise TypeError(f"{self._verb}() takes ignore_case only with text, not with {preview(wanted)}.")
        self._wanted = _expression(wanted, self._verb) if isinstance(wanted, re.Pattern) else wanted
        self._ignore_case = ignore_case
        shown = preview(wanted, 80)
        self._name = f"{self._verb}({shown})"
        self._expected = f"a value that {self._verb} {shown}{', in any case' if ignore_case else ''}"

    def _examine(self, value: Any) -> Finding:
        if type(value) is not str:
            if isinstance(value, Collection) and not isinstance(value, str | bytes | bytearray):
                return self._find_member(value)
            if isinstance(value, bytes | bytearray) and isinstance(self._wanted, bytes):
                return find(value.decode("latin-1"), self._wanted.decode("latin-1"))
            value = searched_text(value, self)
        wanted = self._wanted
        if not isinstance(wanted, str | Expression):
            message = N_("{matcher} cannot look for {given} in text. Give it a str.")
            raise TypeError(message.format(matcher=self, given=type(wanted).__name__))
        return find(value, wanted, ignore_case=self._ignore_case)

    def _find_member(self, collection: Any) -> Finding:
        wanted = self._wanted
        if isinstance(wanted, Expression):
            found = any(find(item, wanted).score for item in self._texts(collection))
        elif isinstance(wanted, str):
            form = folded if self._ignore_case else normal
            found = wanted in collection or form(wanted) in map(form, self._texts(collection))
        elif isinstance(wanted, list | tuple | Mapping):
            found = any(is_equal(item, wanted) for item in collection)
        else:
            found = wanted in collection
        if found:
            return passed(preview(collection))
        return TRUNCATED if holds_gap(collection) else failed(preview(collection))

    def _texts(self, collection: Any) -> list[str]:
        """The items that are text. Raises if the text lies inside the items, where none would be found."""
        texts = [item for item in collection if isinstance(item, str)]
        for item in () if texts else collection:
            if hasattr(item, "call_id"):
                raise TypeError(
                    N_(
                        "{matcher} cannot look for text among events. "
                        "Use t.event(type, text=...), t.not_event(...) or t.called_tool(...)."
                    ).format(matcher=self)
                )
            if not isinstance(item, numbers.Number | None):
                raise TypeError(
                    N_(
                        "{matcher} looks for an item, and none of these is text: {given}. "
                        "Pass the text that it should look in."
                    ).format(matcher=self, given=preview(collection))
                )
        return texts


class Excludes(Includes):
    __slots__ = ()

    _verb = "excludes"

    def _examine(self, value: Any) -> Finding:
        return opposite(super()._examine(value))

    def _may_pass_on_absence(self) -> bool:
        return True


class Matches(Matcher):
    __slots__ = ("_pattern",)

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        self._pattern = _expression(pattern, "matches")
        shown = preview(getattr(pattern, "pattern", pattern), 80)
        self._name = f"matches({shown})"
        self._expected = f"text that matches {shown}"

    def _examine(self, value: Any) -> Finding:
        return find(searched_text(value, self), self._pattern)

    def _may_pass_on_absence(self) -> bool:
        return has_negation(self._pattern.source) or super()._may_pass_on_absence()


class Similarity(Matcher):
    __slots__ = ("_reference", "_threshold")

    def __init__(self, reference: str, threshold: float | None) -> None:
        if not isinstance(reference, str):
            raise TypeError(f"similarity() needs text to compare with, not {preview(reference)}.")
        self._reference = normal(reference)
        self._threshold = threshold
        self._name = f"similarity({preview(reference, 80)})"
        self._expected = f"text like {preview(reference)}"

    def _examine(self, value: Any) -> Finding:
        from polyleven import levenshtein

        text = normal(whole_text(value, self))
        if has_gap(text) or has_gap(self._reference):
            return TRUNCATED
        if text != self._reference and len(text) * len(self._reference) > _MOST_COMPARISONS:
            return unavailable(
                f"texts of {len(text):,} and {len(self._reference):,} characters are too long to compare"
            )
        distance = 0 if text == self._reference else levenshtein(text, self._reference)
        length = max(len(text), len(self._reference), 1)
        return Finding((length - distance) / length, preview(text))


def _expression(pattern: Any, verb: str) -> Expression:
    if not isinstance(getattr(pattern, "pattern", pattern), str):
        raise TypeError(f"{verb}() needs a regular expression for text, not {preview(pattern)}.")
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{preview(pattern)} is not a valid regular expression: {error}.") from None
    refuse_match_all(compiled)
    return Expression(source_of(compiled))


class Satisfies(Matcher):
    """Asks the user's function. An object that is merely true is no pass: the verdict in it is read."""

    __slots__ = ("_predicate", "_threshold")

    def __init__(
        self, predicate: Callable[[Any], object], label: str | None, threshold: float | None
    ) -> None:
        if not callable(predicate):
            raise TypeError(f"satisfies() needs a function, not {preview(predicate)}.")
        if inspect.iscoroutinefunction(predicate):
            raise TypeError(N_("satisfies() cannot await an async function. Await it, and check its result."))
        if not isinstance(label, str | None):
            message = N_("The label of satisfies() must be text, not {given}.")
            raise TypeError(message.format(given=preview(label)))
        self._predicate = predicate
        self._threshold = threshold
        function = getattr(predicate, "__name__", type(predicate).__name__)
        self._name = label or f"satisfies({function})"
        self._expected = label or f"a value that {function} accepts"

    def _judge(self, value: Any) -> tuple[Finding, float | None]:
        threshold = self._threshold
        if _is_truncated(value):
            return TRUNCATED, threshold
        try:
            answer = self._predicate(value)
        except Exception as error:
            raised = excerpt(f"{type(error).__name__}: {error}", 0, 300)
            return unavailable(f"the predicate raised {raised}, on {preview(value)}"), threshold
        refuse_awaitable(answer, "What the predicate returned")
        passes, score, reason = _read_verdict(answer)
        seen = f"{preview(value)}: {excerpt(reason, 0, 600)}" if reason else preview(value)
        if passes is False:
            return failed(seen), threshold
        if score is None:
            return passed(seen), threshold
        # A grader that says "pass" has applied its own threshold.
        return scored(score, seen), 0.0 if passes and threshold is None else threshold

    def _may_pass_on_absence(self) -> bool:
        # Nobody knows what a user's function looks for.
        return True


class _Verdict(NamedTuple):
    """What a predicate answered. At least one of `passes` and `score` is given."""

    passes: bool | None = None
    score: Any = None
    reason: str = ""


def _is_truncated(value: Any) -> bool:
    if is_command_result(value):
        return holds_gap([value.stdout, value.stderr])
    return holds_gap(value.text if is_turn(value) else value)


def _read_verdict(answer: object) -> _Verdict:
    """Reads a predicate's answer. Raises TypeError for one that could mean a pass or a failure."""
    answer = plain(answer)
    if answer is None:
        return _Verdict(False, reason="the predicate returned None")
    if isinstance(answer, bool):
        return _Verdict(answer)
    if is_number(answer):
        return _Verdict(score=answer)
    if type(answer).__name__ == "Match" and hasattr(answer, "span"):
        return _Verdict(True)
    # What `value and ...` gives for an empty value.
    if type(answer) in (str, bytes, list, tuple, dict, set) and not answer:
        return _Verdict(False)
    if (verdict := _from_fields(_fields(answer))) is not None:
        return verdict
    raise TypeError(
        N_(
            "The predicate returned {given}, which is no verdict. It must return a bool or a score, or an "
            'object with only "pass", "score" and "reason". Return the field that decides, or bool(...).'
        ).format(given=preview(answer))
    )


def _fields(answer: Any) -> Mapping[Any, object]:
    if isinstance(answer, Mapping):
        return answer
    if isinstance(answer, type):
        return {}
    if dataclasses.is_dataclass(answer):
        return {field.name: getattr(answer, field.name) for field in dataclasses.fields(answer)}
    if isinstance(answer, types.SimpleNamespace):
        return vars(answer)
    # Pydantic models and named tuples.
    dump = getattr(answer, "model_dump", None) or getattr(answer, "_asdict", None)
    return dict(dump()) if dump else {}


def _from_fields(fields: Mapping[Any, object]) -> _Verdict | None:
    """Reads a grader's object. None if a field is not understood, since it could overrule the others."""
    given = {name: plain(value) for name, value in fields.items() if value is not None}
    passes, score = [given[name] for name in _PASSES if name in given], given.get("score")
    if (
        (not passes and score is None)
        or not given.keys() <= {*_PASSES, "score", *_REASONS, *_LABELS}
        or not all(isinstance(each, bool) for each in passes)
        or not (score is None or is_number(score))
    ):
        return None
    reason = next((str(given[name]) for name in _REASONS if name in given), "")
    return _Verdict(all(passes) if passes else None, score, reason)


class OnUnfinished(Matcher):
    """Wraps a matcher, so that it cannot pass on what an unfinished turn did not get to say."""

    __slots__ = ("_doubt", "_is_opaque", "_matcher")

    def __init__(self, matcher: Matcher, doubt: str, *, is_opaque: bool) -> None:
        """`is_opaque` says that the eval may have worked the value out from the turn, nobody knows how."""
        self._matcher, self._doubt, self._is_opaque = matcher, doubt, is_opaque
        self._name, self._expected = matcher._name, matcher._expected

    def _judge(self, value: Any) -> tuple[Finding, float | None]:
        finding, threshold = self._matcher._judge(value)
        is_empty = value is None or (type(value) in (list, tuple, dict, set, bool) and not value)
        is_doubtful = finding.score and (self._is_opaque or is_empty or self._matcher._may_pass_on_absence())
        return unavailable(self._doubt) if is_doubtful else finding, threshold
