"""The text of a user's file: decoding it, reading it as TOML, and naming what pasting left in it."""

import codecs
import re
from typing import Any

from proveout_common.text.i18n import N_

_MOST_PARTS = 32
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = rf"(?:^[ \t]*+\[{{0,2}}|[{{,])(?:{_PART}\.){{{_MOST_PARTS}}}{_PART}"


_QUOTED = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""


# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}

IN_CODE_FENCE = N_("The data is inside a Markdown code fence. Remove the lines of backticks.")


class DecodingError(ValueError):
    """A file that is not in the encoding that it was read in."""

    def __init__(self, encoding: str, line: int) -> None:
        message = N_("This line is not {encoding} text. Save the file as UTF-8.")
        super().__init__(message.format(encoding=encoding.upper()))
        self.line = line


def decode(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """The text, in the encoding that a byte order mark gives, or else in `encoding`, or else in UTF-8."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), encoding or "utf-8")
    try:
        text = data.decode(encoding, errors).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        raise DecodingError(
            encoding, data[: error.start].decode(encoding, "replace").count("\n") + 1
        ) from None
    # UTF-16 with no mark can be valid UTF-8, with a zero beside each letter.
    if errors == "strict" and "\0" in text[:2]:
        raise DecodingError(encoding, 1)
    return text


def is_encoding(name: object) -> bool:
    try:
        return isinstance(name, str) and bool(b"\xff".decode(name, "replace"))
    except (LookupError, ValueError):
        return False


def parse_toml(text: str) -> dict[str, Any]:
    """`tomllib.loads`, with a limit on the parts of a key. Raises ValueError or RecursionError."""
    import tomllib

    # tomllib's time and memory grow with the square of a key's parts.
    if text.count(".") >= _MOST_PARTS and (found := re.search(_LONG_KEY, text, re.MULTILINE)):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"A key has more than the limit of {_MOST_PARTS} parts (at line {line}, column 1)")
    return tomllib.loads(text)


def toml_failure(text: str, error: Exception) -> tuple[int, str]:
    """The line at which `parse_toml` failed, and the reason. tomllib gives both only in its message."""
    place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", str(error))
    line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
    return line, str(error)[: place.start()] if place else "A value is too long or too deeply nested"


def pasted_mistake(text: str, line: int, *, quotes: bool = True) -> str:
    """Says what pasting from a web page or a chat left on a line that a parser refused, if anything.

    The characters look right, so the parser's own message is of no help. Without `quotes`, curly ones are
    no mistake.
    """
    lines = text.split("\n", line)
    written = re.sub(_QUOTED, '""', lines[line - 1][:2000]) if 0 < line <= len(lines) else ""
    if written.startswith("```"):
        return IN_CODE_FENCE
    if re.search(r"(?:^|[:=,-]) *[\xa0\u3000]|[\xa0\u3000] *[:=]", written):
        return N_("This line has a no-break or wide space where a plain space is needed. Type it again.")
    if quotes and re.search(r"(?:^|[:=,\[{]) *[“”‘’]", written):
        return N_('This line has curly quotes. Use straight ones, as in "text".')
    return ""
