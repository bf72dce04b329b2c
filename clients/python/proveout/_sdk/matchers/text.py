"""Matchers that look into text."""

import numbers
import re
from collections.abc import Collection, Mapping
from typing import Any

from proveout._sdk.matchers.matcher import Matcher, searched_text, whole_text
from proveout_common.matching.equality import is_equal
from proveout_common.matching.findings import TRUNCATED, Finding, failed, opposite, passed, unavailable
from proveout_common.matching.previews import preview
from proveout_common.matching.texts import Expression, find, folded, normal, refuse_match_all, source_of
from proveout_common.text.truncation import has_gap, holds_gap

# The product of the two lengths: under a second of work.
_MOST_COMPARISONS = 10**10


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
            raise TypeError(f"{self} cannot look for {type(wanted).__name__} in text. Give it a str.")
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
        """Raises for a collection whose text lies inside its items, where none would be found."""
        texts = [item for item in collection if isinstance(item, str)]
        for item in () if texts else collection:
            if hasattr(item, "call_id"):
                raise TypeError(
                    f"{self} cannot look for text among events. "
                    "Use t.event(type, text=...), t.not_event(...) or t.called_tool(...)."
                )
            if not isinstance(item, numbers.Number | None):
                raise TypeError(
                    f"{self} looks for an item, and none of these is text: {preview(collection)}. "
                    "Pass the text that it should look in."
                )
        return texts


class Excludes(Includes):
    __slots__ = ()

    _verb = "excludes"

    def _examine(self, value: Any) -> Finding:
        return opposite(super()._examine(value))


class Matches(Matcher):
    __slots__ = ("_pattern",)

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        self._pattern = _expression(pattern, "matches")
        shown = preview(getattr(pattern, "pattern", pattern), 80)
        self._name = f"matches({shown})"
        self._expected = f"text that matches {shown}"

    def _examine(self, value: Any) -> Finding:
        return find(searched_text(value, self), self._pattern)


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
