"""Exports on their way from a connection to the decoder, within a bound on the memory that they hold."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from proveout_core import MAX_OTLP_PAYLOAD
from proveout_runner.evidence.traces import refusals
from proveout_runner.evidence.traces.refusals import Refusal

_MOST_HELD = 2 * MAX_OTLP_PAYLOAD
_MOST_WAITING = 1024

_COMPRESSIONS = {
    b"": "identity",
    b"identity": "identity",
    b"gzip": "gzip",
    b"x-gzip": "gzip",
    b"deflate": "deflate",
}


class Export(NamedTuple):
    """One request's spans, still encoded."""

    payload: bytes
    json: bool
    compression: str


def compression_named(name: bytes) -> str:
    try:
        return _COMPRESSIONS[name.lower()]
    except KeyError:
        raise refusals.wrong_compression(name) from None


def check_size(size: int) -> None:
    if size > MAX_OTLP_PAYLOAD:
        raise refusals.too_large(f"more than {MAX_OTLP_PAYLOAD >> 20} MiB")


class Intake:
    """Holds the exports of one receiver's connections until they are delivered. `deliver` may refuse one."""

    def __init__(self, deliver: Callable[[Export], Awaitable[None]], warn: Callable[[Refusal], None]) -> None:
        self.warn = warn
        # When a part of a trace export last arrived, on the monotonic clock.
        self.heard_at = 0.0
        self._deliver = deliver
        self._held = 0
        self._deliveries: set[asyncio.Task[None]] = set()

    @property
    def idle(self) -> bool:
        return not self._held

    def hold(self, body: bytearray, more: bytes | bytearray) -> None:
        """Appends to a body, which must in the end be given to either `discard` or `submit`."""
        check_size(len(body) + len(more))
        if self._held + len(more) > _MOST_HELD:
            raise refusals.busy()
        body += more
        self._held += len(more)
        self.heard_at = time.monotonic()

    def discard(self, body: bytearray) -> None:
        self._held -= len(body)
        body.clear()

    def submit(
        self, body: bytearray, answer: Callable[[Refusal | None], None], *, json: bool, compression: str
    ) -> None:
        """Delivers a whole body. `answer` is called later, from the event loop, with the refusal if any."""
        if len(self._deliveries) >= _MOST_WAITING:
            raise refusals.busy()
        export = Export(bytes(body), json, compression)
        body.clear()
        delivery = asyncio.create_task(self._settle(export, answer))
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)

    async def drain(self) -> None:
        """Waits for the exports that have arrived whole by now."""
        if self._deliveries:
            await asyncio.wait(self._deliveries)

    def close(self) -> None:
        for delivery in self._deliveries:
            delivery.cancel()

    async def _settle(self, export: Export, answer: Callable[[Refusal | None], None]) -> None:
        try:
            await self._deliver(export)
        except Refusal as refusal:
            self.warn(refusal)
            answer(refusal)
        else:
            answer(None)
        finally:
            self._held -= len(export.payload)
