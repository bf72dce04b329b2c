"""Feeds an agent's output to its transcript, record by record, within bounds. Nothing in it is fatal."""

from collections.abc import Callable

from proveout_runner.agents.coding.transcript import Transcript, parse_json

LONGEST_RECORD = 32 * 1024 * 1024
MOST_EVENT_BYTES = 64 * 1024 * 1024
MOST_EVENTS = 100_000
_KEPT_OF_A_LINE = 2000


class Reader:
    def __init__(self, transcript: Transcript, on_unread: Callable[[str], None]) -> None:
        """`on_unread` gets the start of each line that was not understood."""
        self.understood = 0
        self.unread = 0
        # Events were dropped, so those that are left are no whole account.
        self.overflowed = False
        self._transcript = transcript
        self._on_unread = on_unread
        self._line = bytearray()
        self._skipping = False
        self._event_bytes = 0

    def feed(self, data: bytes) -> None:
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._extend(piece)
            self.end_line()
        self._extend(rest)

    def end_line(self) -> None:
        line, self._line, self._skipping = self._line, bytearray(), False
        self.take(line)

    def take(self, record: bytes | bytearray) -> None:
        if not record or record.isspace():
            return
        events = self._transcript.events
        known = len(events)
        try:
            self._transcript.read(parse_json(record.decode("utf-8", "replace")))
            self.understood += 1
        except Exception:
            self._note(record)
        self._event_bytes += sum(event.ByteSize() for event in events[known:])
        if self._event_bytes > MOST_EVENT_BYTES or len(events) > MOST_EVENTS:
            # Reading goes on, for the reply and the session's id.
            del events[known:]
            self._transcript.forget_calls()
            self.overflowed = True

    def _extend(self, piece: bytes) -> None:
        if self._skipping:
            return
        self._line += piece
        if len(self._line) > LONGEST_RECORD:
            self._note(self._line)
            self._line, self._skipping = bytearray(), True

    def _note(self, line: bytes | bytearray) -> None:
        self.unread += 1
        more = "…" if len(line) > _KEPT_OF_A_LINE else ""
        self._on_unread(line[:_KEPT_OF_A_LINE].decode("utf-8", "replace") + more)
