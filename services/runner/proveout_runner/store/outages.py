"""Rides out a database that is away for a while."""

import itertools
import time
from collections.abc import Callable
from typing import TypeVar

import grpc

from proveout_common.host.logs import log
from proveout_common.rpc.backoff import backoff
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_

_Result = TypeVar("_Result")


class Interruption(Fault):
    """A failure that may pass. If it struck a commit, nobody knows whether that took effect."""

    def __init__(self, message: str, *, unreachable: bool) -> None:
        super().__init__("store-failed", message, status=grpc.StatusCode.UNAVAILABLE)
        self.unreachable = unreachable


class Persistence:
    """Calls a function again after each Interruption, so the function must be safe to repeat."""

    def __init__(self, seconds: float, on_outage: Callable[[], None] = lambda: None) -> None:
        self._seconds = seconds
        self._on_outage = on_outage
        # Calls that queued up during an outage share its deadline, and do not each wait it out.
        self._deadline = self._last_failure = -float("inf")

    def call(self, function: Callable[[], _Result]) -> _Result:
        if time.monotonic() - self._last_failure > self._seconds:
            self._deadline = float("inf")
        retries = itertools.count()
        while True:
            try:
                result = function()
            except Interruption as interruption:
                self._wait(interruption, next(retries))
            else:
                self._deadline = float("inf")
                return result

    def _wait(self, interruption: Interruption, retry: int) -> None:
        self._last_failure = now = time.monotonic()
        self._deadline = min(self._deadline, now + self._seconds)
        if now >= self._deadline:
            advice = N_(
                "It was tried for {seconds} s. Every result that was reported is safe. "
                "When the database is back, run the same command again to go on."
            ).format(seconds=f"{self._seconds:g}")
            raise Fault("store-failed", f"{interruption} {advice}", status=grpc.StatusCode.UNAVAILABLE)
        # A first failure is often just a connection that was closed while it lay idle.
        if retry == 1:
            log().warning("store interrupted", reason=str(interruption))
        if retry and interruption.unreachable:
            self._on_outage()
        time.sleep(backoff(min(retry, 8), first=0.02, longest=0.5))
