"""Gives each attempt a trace of its own, and each span to the attempt that it belongs to.

A run's trace ids share a prefix. A span with such an id goes to that attempt whichever port it came by,
and is dropped if the attempt is over. Any other span belongs to the attempt whose port it came by.
"""

import asyncio
import functools
import random
import time
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_core import SpanBatch, SpanPool, decode_spans
from proveout_protos.model_pb2 import Evidence, TunnelFrame
from proveout_runner.evidence.traces import refusals
from proveout_runner.evidence.traces.calls import attach_calls
from proveout_runner.evidence.traces.intake import Export, Intake
from proveout_runner.evidence.traces.receiver import Listener, Receiver
from proveout_runner.evidence.traces.refusals import Refusal

_QUIET = 0.25
_LONGEST_WAIT = 1.5
_ROOM_PER_ATTEMPT = 128 * 1024 * 1024
# To decode less than this takes less time than a hand-over to a thread.
_SMALL_PAYLOAD = 64 * 1024
_CUT_OFF = N_(
    "Spans were still arriving {seconds} s after the eval ended, so later ones are missing. "
    "Flush the exporter before the agent replies."
).format(seconds=_LONGEST_WAIT)
_UNCLAIMED = N_(
    "Spans reached the [tracing] listen address, but none was in this attempt's trace. "
    "Have the agent start its spans under ctx.traceparent."
)


class SpanMapping(NamedTuple):
    """How an agent's spans depart from OpenTelemetry's GenAI conventions."""

    # The kind of every span with this name, whatever its attributes say.
    names: Mapping[str, Literal["turn", "model", "tool", "other"]] = {}
    # A span is a tool call if its name is the value of this attribute.
    tool_name_attribute: str | None = None
    # Holds a tool span's call id where gen_ai.tool.call.id is absent.
    call_id_attribute: str | None = None


CONVENTIONAL = SpanMapping()


class TraceRouter:
    def __init__(self) -> None:
        self._random = random.Random()
        # Samplers read the last bytes of a trace id, so those stay random.
        self._prefix = self._random.randbytes(6)
        self._attempts: dict[str, AttemptTraces] = {}
        # A compressed payload can grow to the limit, so few are opened at once.
        self._decoders = asyncio.Semaphore(2)
        self._listener: Listener | None = None
        self._unclaimed_at = 0.0

    def open(self, mapping: SpanMapping = CONVENTIONAL) -> "AttemptTraces":
        """Starts a trace. Call it when the attempt begins: the times of its turns count from here."""
        trace_id = self._new_trace_id()
        attempt = self._attempts[trace_id] = AttemptTraces(self, trace_id, mapping)
        return attempt

    async def listen(self, address: str) -> None:
        """Opens host:port for agents that outlive an attempt. Raises Fault if it cannot."""
        self._listener = Listener(Receiver(Intake(self._route, self._warn_all)))
        await self._listener.start(address)

    async def close(self) -> None:
        for attempt in list(self._attempts.values()):
            attempt.close()
        if self._listener:
            await self._listener.close()

    def _new_trace_id(self) -> str:
        return (self._prefix + self._random.randbytes(10)).hex()

    async def _route(self, export: Export, port_of: str | None = None) -> None:
        """Hands an export's spans to their attempts. `port_of` is the trace whose port it came by."""
        fits = True
        for trace_id, batch in (await self._decode(export)).items():
            owner = trace_id or port_of
            if owner is None:
                self._unclaimed_at = time.monotonic()
            elif attempt := self._attempts.get(owner):
                # Only the attempt that is full hears of it.
                fits &= attempt._take(batch) or owner != port_of
        if not fits:
            raise refusals.full(_ROOM_PER_ATTEMPT)

    async def _decode(self, export: Export) -> dict[str, SpanBatch]:
        payload, json, compression = export
        decode = functools.partial(
            decode_spans, payload, json=json, compression=compression, prefix=self._prefix
        )
        try:
            if compression == "identity" and len(payload) <= _SMALL_PAYLOAD:
                return decode()
            async with self._decoders:
                return await asyncio.to_thread(decode)
        except ValueError as error:
            raise refusals.malformed(str(error)) from None
        except OverflowError as error:
            raise refusals.too_large(str(error)) from None

    def _warn_all(self, refusal: Refusal) -> None:
        """Warns every attempt that traces, since nobody knows whose spans a refused export held."""
        for attempt in self._attempts.values():
            if attempt.in_use:
                attempt._warn(refusal)


def _traceparent(trace_id: str) -> str:
    return f"00-{trace_id}-{trace_id[16:]}-01"


class AttemptTraces:
    """Collects one attempt's spans. It makes nothing until tracing is used, which most attempts never do."""

    def __init__(self, router: TraceRouter, trace_id: str, mapping: SpanMapping) -> None:
        self.traceparent = _traceparent(trace_id)
        self.in_use = False
        # The turn of each trace that was started for one.
        self.turn_of: dict[str, int] = {}
        self._router = router
        self._trace_id = trace_id
        self.mapping = mapping
        self._began = time.monotonic()
        self._heard_at = 0.0
        self._receiver: Receiver | None = None
        self._pool: SpanPool | None = None
        self._warnings: dict[str, str] = {}
        self._finished = False
        self._closed = False

    @property
    def began(self) -> float:
        """The Unix time from which the times of the attempt's turns count."""
        return time.time() - (time.monotonic() - self._began)

    def open_turn(self, turn: int) -> str:
        """The traceparent of a trace for one turn, which places its spans whatever their clock says."""
        trace_id = self._router._new_trace_id()
        self._router._attempts[trace_id], self.turn_of[trace_id] = self, turn
        return _traceparent(trace_id)

    def expect(self) -> None:
        """Notes that the agent has asked where to send traces, so that `finish` waits for them."""
        self.in_use = True

    def feed(self, origin: str, frame: TunnelFrame, reply: Callable[[TunnelFrame], None]) -> None:
        """Takes a frame from the tunnel `origin`. `reply` is called from the event loop, until `close`."""
        if self._closed:
            return
        self.in_use = True
        if self._receiver is None:
            intake = Intake(lambda export: self._router._route(export, self._trace_id), self._warn)
            self._receiver = Receiver(intake)
        self._receiver.feed(origin, frame, reply)

    async def finish(self, evidence: Evidence, mask: Callable[[str], str] = str) -> None:
        """Adds the spans and warnings to evidence that already has its turns.

        Later exports are still answered, so that no exporter holds up a teardown, but they are dropped.
        It may be called again if it was cancelled. Once it has returned, it does nothing more.
        """
        if self._finished:
            return
        if self.in_use:
            await self._wait_for_quiet()
        self._stop_routing()
        if self._pool:
            pool, mapping = self._pool, self.mapping._replace(names=dict(self.mapping.names))
            selected = await asyncio.to_thread(pool.select, **mapping._asdict())
            evidence.spans_received = pool.received
            for fields in selected:
                evidence.spans.add(**fields)
            attach_calls(evidence.spans, evidence.turns, self.began, mask, evidence.timing)
        elif self.in_use and self._router._unclaimed_at > self._began:
            self._warnings["traces-unclaimed"] = _UNCLAIMED
        for code, message in self._warnings.items():
            evidence.warnings.append(new_warning(code, message))
        self._finished, self._pool = True, None

    def close(self) -> None:
        self._closed = True
        self._stop_routing()
        if self._receiver:
            self._receiver.close()
        self._receiver = self._pool = None

    def _stop_routing(self) -> None:
        for trace_id in (self._trace_id, *self.turn_of):
            self._router._attempts.pop(trace_id, None)

    async def _wait_for_quiet(self) -> None:
        now = ended = time.monotonic()
        while (wait := self._quiet_at(ended, now) - now) > 0:
            if now >= ended + _LONGEST_WAIT:
                self._warnings["traces-cut-off"] = _CUT_OFF
                break
            await asyncio.sleep(min(wait, ended + _LONGEST_WAIT - now))
            now = time.monotonic()
        # What has arrived whole is kept, even if the decoder is behind.
        if self._receiver:
            await self._receiver.intake.drain()
        if self._router._listener:
            await self._router._listener.receiver.intake.drain()

    def _quiet_at(self, ended: float, now: float) -> float:
        heard_at = max(ended, self._heard_at)
        if self._receiver:
            intake = self._receiver.intake
            heard_at = max(heard_at, intake.heard_at if intake.idle else now)
        return heard_at + _QUIET

    def _take(self, batch: SpanBatch) -> bool:
        self.in_use = True
        self._heard_at = time.monotonic()
        if self._pool is None:
            self._pool = SpanPool(_ROOM_PER_ATTEMPT)
        fits = self._pool.add(batch)
        if not fits:
            self._warn(refusals.full(_ROOM_PER_ATTEMPT))
        return fits

    def _warn(self, refusal: Refusal) -> None:
        self._warnings.setdefault(refusal.code, refusal.message)
