"""Signals during a run: the first asks it to stop, and the second ends the process."""

import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

INTERRUPTED = 130

# `timeout` and some supervisors send one SIGTERM twice: to the process, and to its group.
_ECHO_WINDOW = 0.2


def stopping_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM] + ([] if under_nohup else [signal.SIGHUP])


class Interrupts:
    """Handles the signals for the rest of the process's life, so that none can break into the clean-up."""

    def __init__(self) -> None:
        self.signalled = False
        self.stopping = False
        # The process ends, or is suspended, inside this.
        self.terminal_aside: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        self._signalled_at = 0.0
        # Unlike an Event, it may be used from a handler that has broken into its own thread's call.
        self._wakes: queue.SimpleQueue[bool] = queue.SimpleQueue()
        for number in stopping_signals():
            signal.signal(number, self._on_signal)
        if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            signal.signal(signal.SIGTSTP, self._on_suspend)

    def stop(self) -> None:
        """Asks the run to stop, as the first signal does."""
        if not self.stopping:
            self.stopping = True
            self._wakes.put(True)

    @contextlib.contextmanager
    def calling(self, cancel: Callable[[], None]) -> Iterator[None]:
        """Calls cancel once a stop is asked for, from a thread: the main one may be stuck in a write."""

        def wait() -> None:
            if self._wakes.get():
                cancel()

        waiter = threading.Thread(target=wait, name="proveout-interrupts", daemon=True)
        waiter.start()
        try:
            yield
        finally:
            self._wakes.put(False)
            waiter.join()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        if not self.signalled:
            self.signalled, self._signalled_at = True, now
            self.stop()
        elif number == signal.SIGINT or (
            number == signal.SIGTERM and now > self._signalled_at + _ECHO_WINDOW
        ):
            with self.terminal_aside():
                os._exit(INTERRUPTED)

    def _on_suspend(self, number: int, frame: FrameType | None) -> None:
        with self.terminal_aside():
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, self._on_suspend)
