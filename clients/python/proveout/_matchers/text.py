"""Matchers that look into text."""

import re
from collections.abc import Collection
from typing import Any

from proveout._matchers.matcher import Matcher, searched_text, whole_text
from proveout_common.matching.findings import TRUNCATED, Finding, failed, opposite, passed, unavailable
from proveout_common.matching.gaps import find_pattern, find_text, holds_gap
from proveout_common.matching.previews import preview
from proveout_common.truncation import has_gap

# The product of the two lengths: under a second of work.
_MOST_COMPARISONS = 10**10


class Includes(Matcher):
    __slots__ = ("_ignore_case", "_wanted")

    _verb = "includes"

    def __init__(self, wanted: object, ignore_case: bool) -> None:
        if isinstance(wanted, str):
            if not wanted:
                raise ValueError(f"{self._verb}() was given empty text, which every text includes.")
        elif ignore_case:
            raise TypeError(f"{self._verb}() takes ignore_case only with text, not with {preview(wanted)}.")
        self._wanted = wanted
        self._ignore_case = ignore_case
        shown = preview(wanted, 80)
        self._name = f"{self._verb}({shown})"
        self._expected = f"a value that {self._verb} {shown}{', in any case' if ignore_case else ''}"

    def _examine(self, value: Any) -> Finding:
        if type(value) is not str:
            if isinstance(value, Collection) and not isinstance(value, str | bytes | bytearray):
                return self._find_member(value)
            if isinstance(value, bytes | bytearray) and isinstance(self._wanted, bytes):
                return find_text(value.decode("latin-1"), self._wanted.decode("latin-1"))
            value = searched_text(value, self)
        wanted = self._wanted
        if isinstance(wanted, re.Pattern):
            return _search(value, wanted)
        if not isinstance(wanted, str):
            raise TypeError(f"{self} cannot look for {type(wanted).__name__} in text. Give it a str.")
        if self._ignore_case:
            return _search(value, re.compile(re.escape(wanted), re.IGNORECASE))
        return find_text(value, wanted)

    def _find_member(self, collection: Any) -> Finding:
        wanted = self._wanted
        if isinstance(wanted, str | re.Pattern) and hasattr(next(iter(collection), None), "call_id"):
            raise TypeError(
                f"{self} cannot look for text among events. "
                "Use t.event(type, text=...), t.not_event(...) or t.called_tool(...)."
            )
        if isinstance(wanted, re.Pattern):
            found = any(isinstance(item, str) and _search(item, wanted).score for item in collection)
        elif isinstance(wanted, str) and self._ignore_case:
            found = wanted.casefold() in (item.casefold() for item in collection if isinstance(item, str))
        else:
            found = wanted in collection
        if found:
            return passed(preview(collection))
        return TRUNCATED if holds_gap(collection) else failed(preview(collection))


class Excludes(Includes):
    __slots__ = ()

    _verb = "excludes"

    def _examine(self, value: Any) -> Finding:
        return opposite(super()._examine(value))


class Matches(Matcher):
    __slots__ = ("_pattern",)

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        if not isinstance(getattr(pattern, "pattern", pattern), str):
            raise TypeError(f"matches() needs a regular expression for text, not {preview(pattern)}.")
        try:
            self._pattern = re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{preview(pattern)} is not a valid regular expression: {error}.") from None
        shown = preview(self._pattern.pattern, 80)
        self._name = f"matches({shown})"
        self._expected = f"text that matches {shown}"

    def _examine(self, value: Any) -> Finding:
        return _search(searched_text(value, self), self._pattern)


class Similarity(Matcher):
    __slots__ = ("_reference", "_threshold")

    def __init__(self, reference: str, threshold: float | None) -> None:
        if not isinstance(reference, str):
            raise TypeError(f"similarity() needs text to compare with, not {preview(reference)}.")
        self._reference = reference
        self._threshold = threshold
        self._name = f"similarity({preview(reference, 80)})"
        self._expected = f"text like {preview(reference)}"

    def _examine(self, value: Any) -> Finding:
        from polyleven import levenshtein

        text = whole_text(value, self)
        if has_gap(text) or has_gap(self._reference):
            return TRUNCATED
        if text != self._reference and len(text) * len(self._reference) > _MOST_COMPARISONS:
            return unavailable(
                f"texts of {len(text):,} and {len(self._reference):,} characters are too long to compare"
            )
        distance = 0 if text == self._reference else levenshtein(text, self._reference)
        return Finding(1 - distance / max(len(text), len(self._reference), 1), preview(text))


def _search(text: str, pattern: re.Pattern[str]) -> Finding:
    return find_pattern(text, pattern.pattern, lambda text: (m.span() for m in pattern.finditer(text)))
