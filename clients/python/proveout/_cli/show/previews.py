"""The piece of a text that a card shows: 3 lines and 1 KiB at most."""

from dataclasses import dataclass

from proveout._cli.show.grep import Grep

LINES = 3
_BYTES = 1024
_BEFORE_A_MATCH = 30


@dataclass(frozen=True)
class Preview:
    lines: list[str]
    is_cut: bool
    # Whether text was left out before the first line.
    starts_late: bool = False


def preview(text: str, *, grep: Grep | None = None, tail: bool = False) -> Preview:
    """The first lines that are not blank, the last ones, or those that match."""
    lines = [line for line in text.split("\n") if line.strip()]
    chosen = (_matching(text, grep) if grep else []) or (lines[-LINES:] if tail else lines[:LINES])
    kept, room = [], _BYTES
    for line in reversed(chosen) if tail else chosen:
        if room > 0:
            data = line.encode("utf-8", "surrogatepass")
            piece = data[-room:] if tail and not grep else data[:room]
            kept.append(line if len(data) <= room else piece.decode("utf-8", "ignore"))
            room -= len(data)
    kept = kept[::-1] if tail else kept
    is_cut = kept != lines
    return Preview(kept, is_cut, is_cut and bool(kept) and not lines[0].startswith(kept[0]))


def _matching(text: str, grep: Grep) -> list[str]:
    """A long line is shown from just before its match, and shares the room with the other lines."""
    found: list[str] = []
    end = -1
    for start, _ in grep.spans(text):
        if start > end:
            begin = text.rfind("\n", 0, start) + 1
            end = text.find("\n", start) % (len(text) + 1)
            is_far = start - begin > 3 * _BEFORE_A_MATCH
            if (line := text[start - _BEFORE_A_MATCH if is_far else begin : end]).strip():
                found.append(line)
            if len(found) == LINES:
                break
    return found
