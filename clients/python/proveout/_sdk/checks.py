"""The checks that one attempt makes, and the handles that amend them."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self

from proveout._sdk.check_arguments import amount, fraction, some_text
from proveout._sdk.matchers import Matcher, is_number, plain, refuse_awaitable, scored
from proveout._sdk.wire import wire_text
from proveout_common.matching.findings import reaches, threshold_of
from proveout_common.matching.previews import excerpt, preview
from proveout_common.text.i18n import N_
from proveout_common.text.templates import with_templates
from proveout_protos.model_pb2 import Check, SourceLine

# In the context, so that tasks that run side by side each keep their own groups.
_groups: ContextVar[tuple[str, ...]] = ContextVar("proveout_groups", default=())


class CheckHandle:
    """A check that has been made. Each method amends it and returns the handle."""

    __slots__ = ("_check", "_send")

    def __init__(self, check: Check, send: Callable[[Check], None]) -> None:
        self._check = check
        self._send = send

    def at_least(self, threshold: float) -> Self:
        """Passes at this score, from 0 to 1."""
        self._check.threshold = fraction(threshold, "The threshold of at_least()")
        return self._amended()

    def soft(self) -> Self:
        """Counts towards the attempt's score, but fails the attempt only in a strict experiment."""
        self._check.soft = True
        return self._amended()

    def optional(self) -> Self:
        """May be unavailable without making the attempt errored. It can still fail."""
        self._check.optional = True
        return self._amended()

    def points(self, points: float) -> Self:
        """Has this weight in the attempt's score, instead of 1."""
        self._check.points = amount(points, "The weight of points()")
        return self._amended()

    def named(self, name: str) -> Self:
        """Has this name in reports."""
        self._check.name = wire_text(some_text(name, "A check's name"))
        return self._amended()

    @property
    def passed(self) -> bool:
        """Whether a check on a value reached its threshold. An unavailable one did not."""
        check = self._check
        if check.HasField("query"):
            raise TypeError(
                N_(
                    "{check} is judged after the eval ends, so it is neither true nor false yet. "
                    "Make the check on a line of its own, without `assert` or `if`."
                ).format(check=check.name)
            )
        return check.HasField("score") and reaches(check.score, threshold_of(check))

    def __bool__(self) -> bool:
        passed = self.passed
        if not self._check.HasField("score"):
            raise TypeError(
                f"{self._check.name} is unavailable, so neither true nor false: {self._check.seen}."
            )
        return passed

    def __repr__(self) -> str:
        return f"<check {self._check.name}>"

    def _amended(self) -> Self:
        self._send(self._check)
        return self


class CheckBook:
    """Numbers an attempt's checks. `send` gets each when it is made, and again after each amendment."""

    __slots__ = ("_checks", "_indexes", "_locate", "_send", "saw_cost")

    def __init__(self, send: Callable[[Check], None], locate: Callable[[], SourceLine]) -> None:
        self._send = send
        self._locate = locate
        self._indexes = itertools.count()
        self._checks: list[Check] = []
        # Whether the eval has looked at a turn's cost, so that any check may rest on a price.
        self.saw_cost = False

    @property
    def has_required_check(self) -> bool:
        return not all(check.optional for check in self._checks)

    def value(self, value: object, matcher: Matcher) -> CheckHandle:
        if type(value) is not str:
            refuse_awaitable(value, "The value to check")
            if isinstance(value, Matcher):
                message = N_("The value comes first, then the matcher: t.check(value, {matcher}).")
                raise TypeError(message.format(matcher=value))
        if not isinstance(matcher, Matcher):
            raise TypeError(_not_a_matcher(matcher))
        (score, seen), threshold = matcher._judge(value)
        return self.add(
            _check(
                name=wire_text(matcher._name),
                expected=wire_text(matcher._expected),
                seen=wire_text(seen),
                score=score,
                threshold=threshold,
            )
        )

    def score(self, name: str, value: float, doubt: str = "") -> CheckHandle:
        """Adds a measurement. With a `doubt`, any score above 0 is unavailable."""
        refuse_awaitable(value, "The score")
        name = wire_text(some_text(name, "A score's name"))
        if not is_number(value := plain(value)):
            message = N_("The score {name} must be a number from 0 to 1, not {given}.")
            raise TypeError(message.format(name=repr(name), given=preview(value)))
        score, seen = scored(value, preview(value))
        if score and doubt:
            score, seen = None, doubt
        return self.add(
            _check(name=name, expected="a score from 0 to 1", seen=seen, score=score, measurement=True)
        )

    @contextlib.contextmanager
    def group(self, name: str) -> Iterator[None]:
        outer = _groups.get()
        _groups.set((*outer, wire_text(some_text(name, "A group's name"))))
        try:
            yield
        finally:
            _groups.set(outer)

    def failed_assertion(self, text: str, source: SourceLine, seen: str = "") -> CheckHandle:
        """Adds a failed check. `text` is what should have held, and `seen` the assertion's message."""
        check = Check(
            name=wire_text(excerpt(text, 0, 80)) or "assert",
            expected=wire_text(excerpt(text, 0, 2000)),
            seen=wire_text(excerpt(seen, 0, 2000)) or "it does not hold",
            score=0.0,
        )
        return self.add(check, source)

    def add(self, check: Check, source: SourceLine | None = None) -> CheckHandle:
        check.index = next(self._indexes)
        check.source.CopyFrom(self._locate() if source is None else source)
        if groups := _groups.get():
            check.groups.extend(groups)
        self._send(check)
        self._checks.append(check)
        return CheckHandle(check, self._send)


def _not_a_matcher(matcher: object) -> str:
    if getattr(matcher, "__module__", None) == "proveout.expect" and hasattr(matcher, "__name__"):
        message = N_("The matcher {name} was not called. Write {again}(...).")
        return message.format(name=matcher.__name__, again=matcher.__name__)
    if callable(matcher):
        return N_("A function is not a matcher. Wrap it: satisfies(function), from proveout.expect.")
    message = N_("{given} is not a matcher. Use one from proveout.expect, such as equals(...).")
    return message.format(given=preview(matcher))


def _check(**fields: Any) -> Check:
    """What a check saw is translated only if it says why there is no score."""
    return with_templates(Check, **fields) if fields["score"] is None else Check(**fields)
