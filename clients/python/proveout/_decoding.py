"""Text from the bytes of a file that a person saved, in whatever encoding their editor chose."""

import codecs
import re

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)

# Western text has few letters with accents in a row. Other alphabets, read as Windows-1252, have many.
_NOT_WESTERN = re.compile(r"[\xa1-\xff]{4}|[\x80-\x9f]")


class DecodingError(ValueError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def decode(data: bytes, encoding: str | None = None) -> str:
    """Reads UTF-8, UTF-16 and UTF-32, and Windows-1252 where nothing speaks against it."""
    known = encoding or _evident_encoding(data)
    try:
        return data.decode(known or "utf-8").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(known or "utf-8", "replace").count("\n") + 1
    if known:
        raise DecodingError(f"This line is not valid {known.upper()}. Save the file as UTF-8.", line)
    if not data.decode("utf-8", "ignore").isascii():
        raise DecodingError("The file mixes UTF-8 with another encoding. Save it as UTF-8.", line)
    text = data.decode("cp1252", "replace")
    if "\ufffd" in text or _NOT_WESTERN.search(text):
        raise DecodingError("The file is neither UTF-8, UTF-16 nor Windows-1252. Save it as UTF-8.", line)
    return text


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows by the zero byte beside each ASCII character.
    even, odd = data[0:400:2].count(0), data[1:400:2].count(0)
    if max(even, odd) * 8 > min(len(data), 400) and min(even, odd) * 4 < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None
