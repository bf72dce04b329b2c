"""Users' regular expressions, run with a time limit so that none can hold up the runner."""

import re
import time
from collections.abc import Iterator

from proveout_common.matching.findings import Finding
from proveout_common.matching.gaps import find_pattern, find_text
from proveout_common.matching.previews import preview

SECONDS_A_CHECK = 2.0
_CHARACTERS_A_SECOND = 5_000_000
_LONGEST_STRETCH = 15

_LONGEST_PATTERN = 20_000
# The engine unrolls counted repeats while it compiles, which no timeout covers.
_MOST_REPEATS = 100_000
# An escape, a set, a group's end with its count, a count, or a bracket.
_STRUCTURE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\)\s*\{(\d+)|\{(\d+)|[()]", re.DOTALL)
# An escape, a set, or a brace that starts no count.
_EXTENSIONS = re.compile(r"\\N\{.*?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(?!(?:\d+|\d*,\d*)\})", re.DOTALL)


class Allowance:
    """The processor time that one check may spend on matching. Waiting for a busy machine is not counted."""

    def __init__(self) -> None:
        now = time.thread_time()
        self._end = now + SECONDS_A_CHECK
        self._latest_end = now + SECONDS_A_CHECK * _LONGEST_STRETCH

    def grant(self, characters: int) -> None:
        """Even a plain pattern needs time for a long text."""
        self._end = min(self._end + characters / _CHARACTERS_A_SECOND, self._latest_end)

    def left(self) -> float:
        """Raises TimeoutError when nothing is left."""
        left = self._end - time.thread_time()
        if left <= 0:
            raise TimeoutError
        return left


class Pattern:
    def __init__(self, source: str, allowance: Allowance) -> None:
        """Raises ValueError if the pattern is not valid or is too large."""
        import regex

        self.source = source
        self._allowance = allowance
        try:
            if len(source) > _LONGEST_PATTERN or _unrolled_size(source) > _MOST_REPEATS:
                raise ValueError(f"the pattern {preview(source)} is too large")
            re.compile(source)
            self._compiled = regex.compile(_EXTENSIONS.sub(_as_literal, source))
        except (re.error, regex.error, OverflowError) as error:
            raise ValueError(f"{preview(source)} is not a valid regular expression: {error}") from None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        self._allowance.grant(len(text))
        for match in self._compiled.finditer(text, timeout=self._allowance.left(), concurrent=True):
            yield match.span()

    def matches(self, text: str) -> bool:
        return next(self.spans(text), None) is not None

    def __repr__(self) -> str:
        return f"/{self.source}/"


def find(text: str, wanted: str | Pattern) -> Finding:
    if isinstance(wanted, str):
        return find_text(text, wanted)
    return find_pattern(text, wanted.source, wanted.spans)


def is_named(name: str, wanted: str | Pattern) -> bool:
    return name == wanted if isinstance(wanted, str) else wanted.matches(name)


def _as_literal(token: re.Match[str]) -> str:
    """Patterns mean what they do in `re`, which has no fuzzy `{e}` and no `[[:class:]]`."""
    text = token[0]
    if text.startswith("["):
        return "[" + re.sub(r"(\\.)|\[", lambda inner: inner[1] or r"\[", text[1:], flags=re.DOTALL)
    return r"\{" if text == "{" else text


def _unrolled_size(source: str) -> int:
    """About how many copies of its parts the pattern has once its counted repeats are written out."""
    open_groups = [1]
    for token in _STRUCTURE.finditer(source):
        if token[0] == "(":
            open_groups.append(1)
        elif token[0].startswith(")") and len(open_groups) > 1:
            copies = open_groups.pop() * max(int(token[1] or 1), 1)
            open_groups[-1] += copies
        elif token[2]:
            open_groups[-1] += int(token[2])
    return sum(open_groups)
