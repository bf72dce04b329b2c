"""The matcher that asks the user's function. An object's being true says nothing of the verdict in it."""

import dataclasses
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from proveout._sdk.matchers.matcher import Matcher, is_command_result, is_turn
from proveout._sdk.matchers.values import is_number, plain, refuse_awaitable, scored
from proveout_common.matching.findings import TRUNCATED, Finding, failed, passed, unavailable
from proveout_common.matching.previews import excerpt, preview
from proveout_common.text.truncation import holds_gap

_PASSES = ("pass", "passed", "pass_", "success")
_REASONS = ("reason", "reasoning", "explanation", "comment")
_LABELS = ("name", "key", "metadata")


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


class _Verdict(NamedTuple):
    """At least one of `passes` and `score` is given."""

    passes: bool | None = None
    score: Any = None
    reason: str = ""


def _is_truncated(value: Any) -> bool:
    if is_command_result(value):
        return holds_gap([value.stdout, value.stderr])
    return holds_gap(value.text if is_turn(value) else value)


def _read_verdict(answer: object) -> _Verdict:
    """Raises TypeError for an answer that could mean either."""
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
        f"The predicate returned {preview(answer)}, which is no verdict. It must return a bool or a score, "
        'or an object with only "pass", "score" and "reason". Return the field that decides, or bool(...).'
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
    """None if a field is not understood, since it could overrule the others."""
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
