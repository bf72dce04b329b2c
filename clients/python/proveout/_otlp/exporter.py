"""Sends spans in batches, and keeps them through a collector's bad moments."""

import itertools
import time
from collections import deque

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from proveout._json.values import Line
from proveout._otlp.settings import Settings
from proveout._otlp.spans import export_request, span_of
from proveout._otlp.transport import Undelivered, open_transport
from proveout_common.rpc.backoff import backoff

_BATCH = 256
_MOST_WAITING = 32 * _BATCH
# Attempts that end within this long of a batch wait for the next one.
_INTERVAL = 2.0
# How long a collector that could not be reached is left alone, so that it holds up no other reporter.
_PAUSE = 30.0
_TRIES = 3
# Less than the 30 s that the runner waits for a reporter.
_TIME_TO_FINISH = 25.0


class ExportError(Exception):
    """Some attempts did not reach the collector."""


class Exporter:
    """Blocks its caller while it sends, and has no thread of its own."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._transport = open_transport(settings)
        self._waiting: deque[Span] = deque()
        self._due = self._paused_until = 0.0
        self._lost = 0
        self._reason = ""

    def add(self, attempt: Line) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(span_of(attempt))
        else:
            self._lost += 1
        now = time.monotonic()
        if now >= self._paused_until and (now >= self._due or len(self._waiting) >= _BATCH):
            self._send_waiting(now + _TIME_TO_FINISH)

    def finish(self) -> None:
        """Raises ExportError if any attempt was not delivered."""
        try:
            self._send_waiting(time.monotonic() + _TIME_TO_FINISH)
        finally:
            self._transport.close()
        if lost := self._lost + len(self._waiting):
            raise ExportError(
                f"Attempts that did not reach {self._settings.place}: {lost:,} ({self._reason})."
            )

    def _send_waiting(self, deadline: float) -> None:
        while self._waiting and (now := time.monotonic()) < deadline:
            batch = list(itertools.islice(self._waiting, _BATCH))
            try:
                self._deliver(batch, min(deadline, now + self._settings.timeout))
            except Undelivered as failure:
                self._reason = str(failure)
                if failure.transient:
                    self._paused_until = time.monotonic() + _PAUSE
                    return
                self._lost += len(batch)
            for _ in batch:
                self._waiting.popleft()
        if self._waiting:
            self._reason = "the collector was too slow"
        self._due = time.monotonic() + _INTERVAL

    def _deliver(self, batch: list[Span], deadline: float) -> None:
        request = export_request(batch, self._settings.resource)
        for retry in itertools.count():
            try:
                rejection = self._transport.send(
                    request, max(deadline - time.monotonic(), 0.001)
                ).partial_success
                break
            except Undelivered as failure:
                wait = max(failure.retry_after, backoff(retry, first=0.25))
                if not failure.transient or retry + 1 == _TRIES or time.monotonic() + wait >= deadline:
                    raise
                time.sleep(wait)
        if rejection.rejected_spans > 0:
            self._lost += min(rejection.rejected_spans, len(batch))
            self._reason = f"rejected: {rejection.error_message[:300] or 'no reason given'}"
