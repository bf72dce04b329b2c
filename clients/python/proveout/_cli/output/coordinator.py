"""The one owner of the terminal during a run: it writes the lines and the dashboard that a renderer makes."""

import contextlib
import errno
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from proveout._cli.output.renderers import Renderer
from proveout._cli.output.summary import summary_table
from proveout._cli.output.terminal import Terminal
from proveout._cli.output.wording import defused, error_line, error_text, failure_line, warning_line
from proveout_common.host.logs import log
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _
from proveout_common.text.templates import translated_text
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, RunResult
from proveout_protos.runner_pb2 import Progress, RunEvent

FRAME_INTERVAL = 0.25
_PATIENCE = 0.15

# Between writes the cursor rests on a blank row above the frame. Clearing from there is right
# even after a narrower terminal has re-wrapped the frame's rows, which counting rows upwards is not.
# It steps right first, since tmux copies the screen to its history when it is cleared from the first cell.
_CLEAR = "\r\x1b[C\x1b[J\r\x1b[K"
_HIDE_CURSOR, _SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


class Coordinator:
    """Writes what a renderer makes of a run. Each update is one write: clear, add lines, draw the frame.

    When the output cannot be written, or a required renderer raises, `failure` says why
    and `on_failure` is called, once.
    """

    def __init__(
        self,
        renderer: Renderer,
        output: Terminal,
        errors: Terminal,
        on_failure: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.failure: str | None = None
        self._renderer = renderer
        self._output = output
        self._errors = errors
        self._on_failure = on_failure
        self._clock = clock
        self._lock = threading.Lock()
        self._progress = Progress()
        self._progress_at = self._written_at = clock()
        self._frame: list[str] = []
        self._framed_at = -math.inf
        self._frame_size = (0, 0)
        self._ended = False
        self._aside = False
        self._logged = False

    def receive(self, events: Iterable[RunEvent], progress: Progress | None = None) -> None:
        """Shows a batch of events other than the result."""
        with self._lock:
            if progress is not None:
                self._progress, self._progress_at = progress, self._clock()
            columns = self._output.size()[0]
            lines = [line for event in events for line in self._durable(event, columns)]
            if lines:
                self._update(lines)

    def tick(self) -> None:
        """Redraws the frame and adds a heartbeat, where either is due."""
        with self._lock:
            if self._ended:
                return
            if self._output.is_abandoned():
                self._fail_to_write(BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)))
            now = self._clock()
            age, silence = now - self._progress_at, now - self._written_at
            self._update(self._asked(lambda: self._renderer.heartbeat(self._progress, age, silence)))

    def interrupted(self) -> None:
        with self._lock:
            self._update(self._asked(self._renderer.interrupted))

    def finish(self, result: RunResult, problems: Iterable[str] = ()) -> None:
        """Takes the frame away, says what went wrong, and ends with the summary."""
        with self._lock:
            self._leave()
            if result.HasField("error"):
                self._complain(error_text(result.error))
            for problem in problems:
                self._complain(error_line(one_line(problem)) + "\n")
            if lines := self._durable(RunEvent(result=result), self._output.size()[0]):
                self._write("\n".join(lines) + "\n")
            self._ended = True

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Takes the frame off the terminal for the length of the block.

        A signal handler may call it, so it waits only briefly for a write that is under way, or for a
        terminal that takes no output.
        """
        was_aside, self._aside = self._aside, True
        if self._frame:
            eraser = threading.Thread(target=self._erase, daemon=True)
            eraser.start()
            eraser.join(2 * _PATIENCE)
        try:
            yield
        finally:
            self._aside = was_aside

    @contextlib.contextmanager
    def ticking(self) -> Iterator[None]:
        """Keeps the frame and the heartbeat going, and gives the terminal back however the block ends."""
        done = threading.Event()

        def keep_ticking() -> None:
            while not done.wait(FRAME_INTERVAL):
                self.tick()

        ticker = threading.Thread(target=keep_ticking, name="proveout-ticker", daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()
            with self._lock:
                self._leave()
                self._ended = True

    def _erase(self) -> None:
        locked = self._lock.acquire(timeout=_PATIENCE)
        self._frame = []
        if locked:
            self._lock.release()
        with contextlib.suppress(OSError):
            self._output.write(_CLEAR + _WRAP + _SHOW_CURSOR)

    def _update(self, lines: list[str]) -> None:
        if self._ended:
            return
        shown, frame = self._frame, self._next_frame()
        if not lines and frame == shown:
            return
        text = (_CLEAR if shown else "") + "".join(line + "\n" for line in lines)
        if frame:
            rows = "\n".join(frame)
            text += f"{_HIDE_CURSOR}{_NO_WRAP}\n{rows}{_WRAP}\r\x1b[{len(frame)}A"
        elif shown:
            text += _SHOW_CURSOR
        self._frame = frame
        self._write(text)

    def _next_frame(self) -> list[str]:
        if self._aside or self._output.in_background():
            return []
        now, size = self._clock(), self._output.size()
        if now - self._framed_at < FRAME_INTERVAL and size == self._frame_size:
            return self._frame
        self._framed_at, self._frame_size = now, size
        return self._asked(lambda: self._renderer.frame(self._progress, now - self._progress_at, size))

    def _leave(self) -> None:
        if self._frame:
            self._write(_CLEAR + _SHOW_CURSOR)
            self._frame = []

    def _durable(self, event: RunEvent, columns: int) -> list[str]:
        try:
            return self._renderer.durable(event, columns)
        except Exception as error:
            self._note_fault()
            if not self._renderer.required:
                return [defused(line) for line in _plain_lines(event, columns)]
            self._fail(
                _("The output could not be made: {reason}.").format(reason=f"{type(error).__name__}: {error}")
            )
            return []

    def _asked(self, render: Callable[[], list[str]]) -> list[str]:
        try:
            return render()
        except Exception:
            self._note_fault()
            return []

    def _note_fault(self) -> None:
        if not self._logged:
            self._logged = True
            log().exception("renderer-failed")

    def _write(self, text: str) -> None:
        if self.failure is None and not self._ended:
            try:
                self._output.write(text)
            except OSError as error:
                self._fail_to_write(error)
            self._written_at = self._clock()

    def _fail_to_write(self, error: OSError) -> None:
        self._fail(_("Standard output cannot be written: {reason}.").format(reason=error.strerror))

    def _fail(self, reason: str) -> None:
        if self.failure is None:
            self.failure = reason
            self._on_failure()
            text = _(
                "{problem} The run stops. "
                "Finished attempts are stored, and the same command goes on from them."
            )
            self._complain(error_line(text.format(problem=one_line(reason))) + "\n")

    def _complain(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._errors.write(text)


def _plain_lines(event: RunEvent, columns: int) -> list[str]:
    match event.WhichOneof("event"):
        case "attempt" if event.attempt.verdict in (VERDICT_FAILED, VERDICT_ERRORED):
            return [failure_line(event.attempt)]
        case "warning":
            return [warning_line(event.warning)]
        case "result":
            gates = [one_line(translated_text(event.result, gate)) for gate in event.result.missed_gates]
            return [*summary_table(event.result.experiments, columns), *gates]
    return []
