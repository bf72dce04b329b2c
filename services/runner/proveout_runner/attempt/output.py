"""Turns a command's raw output into text."""

from proveout_common.text.truncation import gap_marker
from proveout_protos.guest_pb2 import Output

OUTPUT_LIMIT = 16 * 1024 * 1024

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Stream:
    """Keeps the two ends of any amount of output.

    It decodes only at the end, so a character that was split between reads comes out whole.
    """

    def __init__(self, limit: int = OUTPUT_LIMIT) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self.dropped = 0

    def add(self, output: Output) -> None:
        if output.dropped:
            self.dropped += output.dropped + len(self._tail)
            self._tail.clear()
        data = output.data
        room = 0 if self.dropped else self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._half) > 0:
            del self._tail[:excess]
            self.dropped += excess

    def text(self) -> str:
        if not self.dropped:
            return (self._head + self._tail).decode("utf-8", "replace")
        # The cut may have gone through a character at either edge.
        head = self._head.decode("utf-8", "replace").removesuffix("\ufffd")
        tail = self._tail[:3].lstrip(_CONTINUATION_BYTES) + self._tail[3:]
        return head + gap_marker(self.dropped) + tail.decode("utf-8", "replace")
