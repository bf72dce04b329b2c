"""A run's events and state, for any number of watchers. A slow watcher holds nothing up."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator

from proveout_protos.model_pb2 import Diagnostic, RunResult
from proveout_protos.runner_pb2 import (
    RunEvent,
    WatchRunResponse,
)
from proveout_runner.evidence.masking import Masker
from proveout_runner.feedback.reducer import News, RunState, Waiting

_PAGE = 500

_PROGRESS_INTERVAL = 0.25
# Events that come within this time share one response.
_GATHERING_TIME = 0.02


class Feed:
    """Where a run reports what happens. It keeps the counts, and streams events to `WatchRun` calls."""

    def __init__(self, masker: Masker) -> None:
        self.state = RunState(time.monotonic())
        self.ended = False
        self._masker = masker
        self._events = EventLog()
        self._watchers: set[asyncio.Event] = set()

    def tell(self, news: News) -> None:
        """Updates the run's state, which watchers get as progress."""
        self.state.apply(news, time.monotonic())

    @contextlib.contextmanager
    def waiting(self, kind: str, message: str) -> Iterator[None]:
        """Shows watchers what the run is waiting for, while the block lasts."""
        self.tell(Waiting(kind, message, message))
        try:
            yield
        finally:
            self.tell(Waiting(kind, message))

    def warn(self, warning: Diagnostic) -> None:
        """Publishes a warning, masked. One with a known key is only counted."""
        known = len(self.state.warnings)
        self._masker.message(warning)
        self.tell(warning)
        if len(self.state.warnings) > known:
            self.publish(RunEvent(warning=next(reversed(self.state.warnings.values()))))

    def publish(self, event: RunEvent) -> None:
        self._events.append(event)
        for wake in self._watchers:
            wake.set()

    def end(self, result: RunResult) -> None:
        self.ended = True
        self.publish(RunEvent(result=result))

    async def watch(self, cursor: int) -> AsyncIterator[WatchRunResponse]:
        """Streams the events after the first `cursor`, with progress, until the run has ended."""
        wake = asyncio.Event()
        self._watchers.add(wake)
        progress_due = 0.0
        try:
            while True:
                wake.clear()
                response = self._events.read(cursor)
                cursor = response.cursor
                caught_up = cursor >= len(self._events)
                last = self.ended and caught_up
                now = time.monotonic()
                if last or now >= progress_due:
                    progress_due = now + _PROGRESS_INTERVAL
                    response.progress.CopyFrom(self.state.progress(now))
                    self._masker.message(response.progress)
                yield response
                if last:
                    return
                if caught_up and not self.ended:
                    await asyncio.sleep(_GATHERING_TIME)
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(wake.wait(), max(progress_due - time.monotonic(), 0.001))
        finally:
            self._watchers.remove(wake)


class EventLog:
    """Every event of a run, for watchers that join late or resume. Full pages are kept compressed."""

    def __init__(self) -> None:
        self._sealed: list[bytes] = []
        # The last full page and the one being filled, from which a watcher that keeps up reads.
        # Each entry is a serialised response with one event, so joined they are one response.
        self._recent: list[bytes] = []

    def __len__(self) -> int:
        return len(self._sealed) * _PAGE + len(self._recent)

    def append(self, event: RunEvent) -> None:
        self._recent.append(WatchRunResponse(events=[event]).SerializeToString())
        if len(self._recent) == 2 * _PAGE:
            from proveout_common.host import zstd

            self._sealed.append(zstd.compress(b"".join(self._recent[:_PAGE]), 1))
            del self._recent[:_PAGE]

    def read(self, cursor: int) -> WatchRunResponse:
        """Up to a page of the events that follow the first `cursor`, and the cursor after them."""
        page, skipped = divmod(cursor, _PAGE)
        if page < len(self._sealed):
            from proveout_common.host import zstd

            response = WatchRunResponse.FromString(zstd.decompress(self._sealed[page]))
            del response.events[:skipped]
        else:
            start = cursor - len(self._sealed) * _PAGE
            response = WatchRunResponse.FromString(b"".join(self._recent[start : start + _PAGE]))
        response.cursor = cursor + len(response.events)
        return response
