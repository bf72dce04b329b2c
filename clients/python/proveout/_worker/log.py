"""An attempt's log: the first lines and the last, of bounded size."""

import threading
import time
from collections import deque
from collections.abc import Callable

from proveout._sdk.wire import wire_text
from proveout_protos.worker_pb2 import WorkerMessage

_HEAD_LINES = 5000
_HEAD_CHARACTERS = 1024 * 1024
_TAIL_LINES = 100
_LAST_PROGRESS = 20
_LONGEST_LINE = 64 * 1024
_LONGEST_TAIL_LINE = 4096


class AttemptLog:
    def __init__(self, notify: Callable[[WorkerMessage], None]) -> None:
        self._notify = notify
        self._progress_lines = 0
        self._progressed_at = 0.0
        self._held_progress: deque[str] = deque(maxlen=_LAST_PROGRESS)
        self._lines = 0
        self._characters = 0
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._held_back = 0
        # By thread, since print writes its text and its newline separately.
        self._unfinished: dict[int, bytes] = {}

    def add(self, line: str) -> None:
        if self._lines < _HEAD_LINES and self._characters < _HEAD_CHARACTERS:
            line = shorten(line, _LONGEST_LINE)
            self._lines += 1
            self._characters += len(line)
            self._send(line)
        else:
            self._held_back += 1
            self._tail.append(shorten(line, _LONGEST_TAIL_LINE))

    def write(self, printed: bytes) -> None:
        thread = threading.get_ident()
        *lines, rest = (self._unfinished.pop(thread, b"") + printed).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[thread] = rest
        for line in lines:
            self.add(line.decode("utf-8", "replace").removesuffix("\r"))

    def progress(self, line: str) -> None:
        """A flood is thinned to two lines a second, and its last lines follow at the flush."""
        line = wire_text(shorten(line, _LONGEST_TAIL_LINE))
        self._progress_lines += 1
        now = time.monotonic()
        if self._progress_lines <= _HEAD_LINES or now - self._progressed_at >= 0.5:
            self._progressed_at = now
            self._held_progress.clear()
            self._notify(WorkerMessage(progress=line))
        else:
            self._held_progress.append(line)

    def flush(self, *, tail: bool) -> None:
        while self._held_progress:
            self._notify(WorkerMessage(progress=self._held_progress.popleft()))
        while self._unfinished:
            self.add(self._unfinished.popitem()[1].decode("utf-8", "replace"))
        if tail and self._held_back:
            last, self._tail = self._tail, deque(maxlen=_TAIL_LINES)
            if dropped := self._held_back - len(last):
                self._send(f"[proveout dropped {dropped} lines of the log here]")
            self._held_back = 0
            for line in last.copy():
                self._send(line)

    def _send(self, line: str) -> None:
        self._notify(WorkerMessage(log=wire_text(line)))


def shorten(text: str, longest: int) -> str:
    """Cuts between words where it can, since half of a secret would get past masking."""
    if len(text) <= longest:
        return text
    space = text.rfind(" ", longest - 512, longest)
    kept = text[: space if space > 0 else longest]
    return f"{kept} [proveout dropped {len(text) - len(kept)} characters here]"
