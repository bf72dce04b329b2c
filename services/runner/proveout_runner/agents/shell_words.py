"""Splits a command as `shlex.split` does, whose time grows with the square of a word's length."""

import re

_PIECE = re.compile(
    r"""(?P<gap>[ \t\r\n]+)|'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)"|\\(?P<escaped>.)"""
    r"""|(?P<plain>[^ \t\r\n'"\\]+)|(?P<unclosed>.)""",
    re.DOTALL,
)
_ESCAPE = re.compile(r'\\(["\\])')


def shell_words(command: str) -> list[str]:
    """Raises ValueError if a quote is not closed."""
    words: list[list[str]] = [[]]
    for piece in _PIECE.finditer(command):
        match piece.lastgroup:
            case "unclosed":
                raise ValueError("unclosed quote")
            case "gap":
                words.append([])
            case "double":
                words[-1].append(_ESCAPE.sub(r"\1", piece["double"]))
            case kind:
                words[-1].append(piece[kind or 0])
    return ["".join(pieces) for pieces in words if pieces]
