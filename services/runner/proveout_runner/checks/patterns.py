"""Users' regular expressions, run with a time limit so that none can hold up the runner."""

import re
import time

from proveout_common.matching.previews import preview
from proveout_common.matching.texts import Expression

SECONDS_A_CHECK = 2.0
_CHARACTERS_A_SECOND = 5_000_000
_LONGEST_STRETCH = 15

_LONGEST_PATTERN = 20_000
# The engine unrolls counted repeats while it compiles, which no timeout covers.
_MOST_REPEATS = 100_000
# An escape, a set, a group's end with its count, a count, or a bracket.
_STRUCTURE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\)\s*\{(\d+)|\{(\d+)|[()]", re.DOTALL)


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


class Pattern(Expression):
    def __init__(self, source: str, allowance: Allowance) -> None:
        """Raises ValueError if the pattern is not valid or is too large."""
        if len(source) > _LONGEST_PATTERN or _unrolled_size(source) > _MOST_REPEATS:
            raise ValueError(f"the pattern {preview(source)} is too large")
        super().__init__(source)
        self._allowance = allowance

    def _seconds_for(self, text: str) -> float:
        self._allowance.grant(len(text))
        return self._allowance.left()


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
