"""Turns a command's raw output into text."""

from proveout_common.truncation import gap_marker
from proveout_protos.guest_pb2 import Output

OUTPUT_LIMIT = 16 * 1024 * 1024

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Stream:
    """Decodes only at the end, so a character that was split between reads comes out whole."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self.dropped = 0

    def add(self, output: Output) -> None:
        self.dropped += output.dropped
        kept = self._tail if self.dropped else self._head
        # The guest keeps to the limit, but what a sandbox sends is not to be trusted.
        room = OUTPUT_LIMIT - len(self._head) - len(self._tail)
        kept += output.data[:room]
        self.dropped += max(0, len(output.data) - room)

    def text(self) -> str:
        head = self._head.decode("utf-8", "replace")
        if not self.dropped:
            return head
        # The cut may have gone through a character at either edge.
        tail = self._tail[:3].lstrip(_CONTINUATION_BYTES) + self._tail[3:]
        return head.removesuffix("\ufffd") + gap_marker(self.dropped) + tail.decode("utf-8", "replace")
