"""A run's events and state, for any number of watchers. A slow watcher holds nothing up."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator

from proveout_protos.model_pb2 import Attempt, Diagnostic, RunResult
from proveout_protos.runner_pb2 import (
    CheckedEval,
    CompareResponse,
    Plan,
    Question,
    RunEvent,
    WatchRunResponse,
)
from proveout_runner.evidence.masking import Masker
from proveout_runner.feedback.event_log import EventLog
from proveout_runner.feedback.reducer import News, RunState, Waiting

_PROGRESS_INTERVAL = 0.25
# Events that come within this time share one response.
_GATHERING_TIME = 0.02


class Feed:
    def __init__(self, masker: Masker) -> None:
        self.state = RunState(time.monotonic())
        self.ended = False
        self._masker = masker
        self._events = EventLog()
        self._watchers: set[asyncio.Event] = set()

    def tell(self, news: News) -> None:
        self.state.apply(news, time.monotonic())

    @contextlib.contextmanager
    def waiting(self, kind: str, message: str) -> Iterator[None]:
        self.tell(Waiting(kind, message, message))
        try:
            yield
        finally:
            self.tell(Waiting(kind, message))

    def warn(self, warning: Diagnostic) -> None:
        known = len(self.state.warnings)
        self._masker.message(warning)
        self.tell(warning)
        if len(self.state.warnings) > known:
            self._publish(RunEvent(warning=next(reversed(self.state.warnings.values()))))

    def question(self, question: Question) -> None:
        self._publish(RunEvent(question=question))

    def plan(self, plan: Plan) -> None:
        self._publish(RunEvent(plan=plan))

    def attempt(self, attempt: Attempt) -> None:
        self._publish(RunEvent(attempt=attempt))

    def comparison(self, comparison: CompareResponse) -> None:
        self._publish(RunEvent(comparison=comparison))

    def checked(self, checked: CheckedEval) -> None:
        self._publish(RunEvent(checked=checked))

    def end(self, result: RunResult) -> None:
        self.ended = True
        self._publish(RunEvent(result=result))

    async def watch(self, cursor: int) -> AsyncIterator[WatchRunResponse]:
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

    def _publish(self, event: RunEvent) -> None:
        self._events.append(event)
        for wake in self._watchers:
            wake.set()
