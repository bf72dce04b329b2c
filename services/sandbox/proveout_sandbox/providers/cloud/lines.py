"""A byte stream as numbered lines of text. guest.proto describes them."""

import binascii

_BYTES_PER_LINE = 48 * 1024
_LONGEST_LINE = 2 * _BYTES_PER_LINE


class Garbled(Exception):
    """Some of the text was lost, or is not such lines."""


class LineWriter:
    def __init__(self) -> None:
        self._sent = 0

    def encode(self, data: bytes) -> bytes:
        """With no data, a line that asks the guest how much it has sent."""
        lines = []
        for offset in range(0, len(data) or 1, _BYTES_PER_LINE):
            piece = data[offset : offset + _BYTES_PER_LINE]
            start, self._sent = self._sent, self._sent + len(piece)
            lines.append(b"%d %s %d\n" % (start, binascii.b2a_base64(piece, newline=False), self._sent))
        return b"".join(lines)


class LineReader:
    def __init__(self) -> None:
        self._received = 0
        self._rest = ""

    def decode(self, text: str) -> bytes:
        """The new bytes in the lines that this text completes."""
        *lines, self._rest = (self._rest + text).split("\n")
        if len(self._rest) > _LONGEST_LINE:
            raise Garbled
        return b"".join(map(self._decode, lines))

    def _decode(self, line: str) -> bytes:
        try:
            first, middle, last = line.split(" ")
            start, data, end = int(first), binascii.a2b_base64(middle, strict_mode=True), int(last)
        except ValueError:
            raise Garbled from None
        if end != start + len(data):
            raise Garbled
        if end <= self._received:
            return b""
        if start != self._received:
            raise Garbled
        self._received = end
        return data
