"""Takes secrets out of a text."""

from collections.abc import Iterator

from proveout_common.text.key_shapes import keys_in, may_hold_keys
from proveout_common.text.secrets import MASK

# A long secret is known by this much of either end, so one that a preview cut short is masked too.
_ANCHOR = 20
# Right beside the ellipsis that a preview leaves where it cuts, this much is enough.
_STUMP = 6
ELLIPSIS = "…"


class Finder:
    """Finds the spellings that it was given, whole or cut short, and whatever is shaped like a key."""

    def __init__(self, ellipsis: str = ELLIPSIS) -> None:
        self._ellipsis = ellipsis
        self._heads: set[str] = set()
        self._tails: set[str] = set()
        # For each anchor: the spellings that it is a part of, and where in them.
        self._anchors: dict[str, list[tuple[str, int]]] = {}

    def add(self, spelling: str) -> None:
        for size in range(_STUMP, min(len(spelling), _ANCHOR)):
            self._heads.add(spelling[:size])
            self._tails.add(spelling[-size:])
        starts = {0, max(0, len(spelling) - _ANCHOR)}
        anchors = {spelling[start : start + _ANCHOR]: start for start in starts}
        # Replaced, not changed, since another thread may be masking.
        self._anchors = self._anchors | {
            anchor: [*self._anchors.get(anchor, ()), (spelling, start)] for anchor, start in anchors.items()
        }

    def finds(self, text: str) -> bool:
        """False only if `mask` would change nothing in this text, nor in any part of it."""
        if any(map(text.__contains__, self._anchors)) or may_hold_keys(text):
            return True
        return self._ellipsis in text and any(self._stumps(text))

    def mask(self, text: str) -> str:
        """Returns the same object if there is nothing to mask."""
        if not (spans := sorted([*self._spans(text), *self._stumps(text), *keys_in(text)])):
            return text
        parts, done = [], 0
        for start, end in spans:
            if start >= done:
                parts += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _stumps(self, text: str) -> Iterator[tuple[int, int]]:
        """The ends of secrets that were cut shorter than an anchor."""
        at = text.find(self._ellipsis) if self._heads else -1
        while at >= 0:
            after = at + len(self._ellipsis)
            for size in range(_STUMP, _ANCHOR):
                if size <= at and text[at - size : at] in self._heads:
                    yield at - size, at
                if after + size <= len(text) and text[after : after + size] in self._tails:
                    yield after, after + size
            at = text.find(self._ellipsis, after)

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for anchor, places in self._anchors.items():
            at = text.find(anchor)
            while at >= 0:
                for spelling, offset in places:
                    yield _widest_match(text, spelling, at - offset, at, at + len(anchor))
                at = text.find(anchor, at + 1)


def _widest_match(text: str, spelling: str, origin: int, start: int, end: int) -> tuple[int, int]:
    """Widens start and end for as long as the text agrees with the spelling laid over it at origin."""
    if origin >= 0 and text.startswith(spelling, origin):
        return origin, origin + len(spelling)
    while start > max(origin, 0) and text[start - 1] == spelling[start - 1 - origin]:
        start -= 1
    while end < min(origin + len(spelling), len(text)) and text[end] == spelling[end - origin]:
        end += 1
    return start, end
