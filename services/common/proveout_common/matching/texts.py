"""How every check compares and searches text: in Unicode's composed form, NFC, and with full case folding."""

import bisect
import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from proveout_common.matching.findings import TRUNCATED, Finding, failed, passed
from proveout_common.matching.previews import around, preview
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import gap_spans

_FLAG_LETTERS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
# These let a pattern claim something about text that it does not match.
_LOOKAROUND = re.compile(r"\(\?<?[!=]")
# These can keep an empty match from standing at the start of a text.
_ANCHOR = re.compile(r"\$|\\[ZzbB]")
# An escape, a set, or a brace that starts no count.
_EXTENSIONS = re.compile(r"\\N\{.*?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(?!(?:\d+|\d*,\d*)\})", re.DOTALL)


def normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """The form in which case is ignored. As in `re`, Turkish dotted and dotless i both count as i."""
    if text.isascii():
        return text.lower()
    return normal(unicodedata.normalize("NFD", text).casefold().replace("i\u0307", "i").replace("ı", "i"))


def normal_value(value: Any) -> Any:
    """A JSON value with each text and key in the normal form."""
    if isinstance(value, str):
        return normal(value)
    if type(value) is list:
        return [normal_value(item) for item in value]
    if type(value) is dict:
        return {key: normal_value(item) for key, item in normal_keys(value).items()}
    return value


def normal_keys(mapping: Any) -> Any:
    """A mapping with its keys in the normal form, unless two would become one and lose an item."""
    keyed = {normal(key) if isinstance(key, str) else key: item for key, item in mapping.items()}
    return keyed if len(keyed) == len(mapping) else mapping


class Expression:
    """A regular expression in the syntax of `re`. Raises ValueError if it is not valid."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._plain = _compiled(source, False)
        self._expands = _expands(source)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where it matches in the normal form of the text."""
        text = normal(text)
        # Full folding lets a set such as [\w-] take "ss" for one letter, so it is on only where it is needed.
        compiled = _compiled(self.source, True) if self._expands or _expands(text) else self._plain
        for match in compiled.finditer(text, timeout=self._seconds_for(text), concurrent=True):
            yield match.span()

    def matches(self, text: str) -> bool:
        return next(self.spans(text), None) is not None

    def _seconds_for(self, text: str) -> float | None:
        return None

    def __repr__(self) -> str:
        return f"/{self.source}/"


def source_of(pattern: re.Pattern[str]) -> str:
    """The pattern with its flags written into it."""
    flags = "".join(letter for flag, letter in _FLAG_LETTERS.items() if pattern.flags & flag)
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern


def refuse_match_all(pattern: re.Pattern[str]) -> None:
    """Raises ValueError for a pattern that is found in any text, as "" and "yes|" are, or beside any word."""
    is_at_any_start = pattern.match("") and not _ANCHOR.search(pattern.pattern)
    # With no lookaround, an empty match rests only on where a text or a word starts or ends.
    is_beside_any_word = all("" in (found[0] for found in pattern.finditer(text)) for text in ("a", " a "))
    if (is_at_any_start or is_beside_any_word) and not _LOOKAROUND.search(pattern.pattern):
        raise ValueError(
            N_(
                "The pattern {pattern} matches every text, so it checks nothing. "
                "Look for an empty value or alternative in it, or make it match at least one character."
            ).format(pattern=preview(pattern.pattern))
        )


def find(text: str, wanted: str | Expression, *, ignore_case: bool = False) -> Finding:
    """Whether the text holds another, or a match. If a part was dropped, only the rest can show that."""
    text = normal(text)
    # Each marker with the line breaks that were put around it.
    gaps = [(max(start - 1, 0), end + 1) for start, end in gap_spans(text)]
    if isinstance(wanted, str):
        start = 0
        for gap_start, gap_end in [*gaps, (len(text), len(text))]:
            if (position := _position(text[start:gap_start], wanted, ignore_case)) >= 0:
                return _found(text, start + position)
            start = gap_end
    elif not (gaps and _LOOKAROUND.search(wanted.source)):
        for start, end in wanted.spans(text):
            if not any(start <= gap_end and gap_start <= end for gap_start, gap_end in gaps):
                return _found(text, start)
    return TRUNCATED if gaps else failed(preview(text))


def position_of(text: str, wanted: str | Expression) -> int:
    """Where `wanted` first is in a text that is whole and in the normal form, or -1."""
    return text.find(normal(wanted)) if isinstance(wanted, str) else next(wanted.spans(text), (-1, -1))[0]


def is_named(name: str, wanted: str | Expression) -> bool:
    return normal(name) == normal(wanted) if isinstance(wanted, str) else wanted.matches(name)


def _position(text: str, wanted: str, ignore_case: bool) -> int:
    if not ignore_case:
        return position_of(text, wanted)
    position = (searched := folded(text)).find(folded(wanted))
    if position <= 0 or len(searched) == len(text):
        return position
    return bisect.bisect_left(range(len(text)), position, key=lambda end: len(folded(text[:end])))


def _found(text: str, position: int) -> Finding:
    return passed(repr(text) if len(text) <= 120 else around(text, position))


def _expands(text: str) -> bool:
    """Whether it has a letter that folds to several, as ß does."""
    return not text.isascii() and len(text.casefold()) != len(text)


@functools.lru_cache(maxsize=256)
def _compiled(source: str, folds_fully: bool) -> Any:
    import regex

    try:
        re.compile(source)
        return regex.compile(_EXTENSIONS.sub(_as_literal, normal(source)), regex.FULLCASE * folds_fully)
    except (re.error, regex.error, OverflowError) as error:
        raise ValueError(f"{preview(source)} is not a valid regular expression: {error}") from None


def _as_literal(token: re.Match[str]) -> str:
    """Patterns mean what they do in `re`, which has no fuzzy `{e}` and no `[[:class:]]`."""
    text = token[0]
    if text.startswith("["):
        return "[" + re.sub(r"(\\.)|\[", lambda inner: inner[1] or r"\[", text[1:], flags=re.DOTALL)
    return r"\{" if text == "{" else text
