"""Turns the bytes of a user's file into text."""

import codecs

from proveout_common.text.i18n import N_

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


class DecodingError(ValueError):
    def __init__(self, encoding: str, line: int) -> None:
        message = N_("This line is not {encoding} text. Save the file as UTF-8.")
        super().__init__(message.format(encoding=encoding.upper()))
        self.line = line


def decode(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """By the byte order mark, or else as `encoding`, or else as UTF-8."""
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
