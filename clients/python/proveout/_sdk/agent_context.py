"""The `ctx` that a function agent is given beside its message, and the reply that is made of its turn."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from proveout._sdk.reply import BUCKETS, Event, Reply, Usage, to_proto
from proveout._sdk.runtime import AttemptFacts, Runtime
from proveout._sdk.sandbox import Sandbox
from proveout._sdk.wire import wire_json, wire_text
from proveout_common.results.events import is_cut_short
from proveout_common.text.i18n import N_
from proveout_protos import model_pb2
from proveout_protos.worker_pb2 import RunAgent

# An agent may report from several threads.
_reporting = threading.Lock()


class AgentContext(AttemptFacts):
    """One turn's `ctx`. proveout makes it."""

    def __init__(self, runtime: Runtime, order: RunAgent) -> None:
        self._runtime = runtime
        self._order = order
        self._so_far = model_pb2.Reply()

    @property
    def sandbox(self) -> Sandbox:
        """The attempt's sandbox. In a plain `def` agent its methods block, and need no await."""
        return Sandbox(self._runtime, by_agent=True)

    @property
    def state(self) -> dict[str, Any]:
        """A dict that lasts for the session: the place for its history."""
        return self._runtime.state.sessions.setdefault(self._order.send.session, {})

    @property
    def files(self) -> list[Path]:
        """What was sent with the message, relative to the root and to the sandbox's work directory."""
        return [Path(file) for file in self._order.send.files]

    @property
    def responds_to(self) -> str | None:
        """The call id of the request for input that the message answers, if it answers one."""
        send = self._order.send
        return send.responds_to if send.HasField("responds_to") else None

    @property
    def otlp_endpoint(self) -> str:
        """The base URL of this attempt's OTLP receiver. Traces go to /v1/traces under it."""
        return self._runtime.otlp_endpoint()

    @property
    def traceparent(self) -> str:
        """The attempt's W3C trace context, to pass to a remote agent."""
        self._runtime.expect_traces()
        return self._runtime.start.traceparent

    def progress(self, text: str) -> None:
        """Says what the agent is doing now. The dashboard shows it, and a timeout keeps the last 20."""
        self._runtime.progress(str(text))

    def report(
        self,
        *,
        usage: Usage | None = None,
        cost: float | None = None,
        events: Sequence[Event | Mapping[str, Any]] | None = None,
    ) -> None:
        """Adds to what the turn has spent and done, so that it is kept even if the turn never ends.

        A Reply's own usage, cost or events replace these totals. Where it gives none, they stand.
        """
        more = Reply(usage=usage, cost=cost, events=events)
        converted = [to_proto(event) for event in more.events or ()]
        # A client that lasts for the session may still hold the `ctx` of its first turn.
        so_far = self._runtime.state.reply_so_far
        if so_far is None or not (converted or usage is not None or cost is not None):
            return
        with _reporting:
            so_far.events.extend(converted)
            if more.cost is not None:
                so_far.cost += more.cost
            if usage is not None:
                _add_usage(so_far.usage, usage)
        self._runtime.report(so_far)

    def _reply(self, value: object) -> model_pb2.Reply:
        """The turn's reply: what the agent returned, laid over what it has reported."""
        if type(value) is str and not self._so_far.ByteSize():
            return model_pb2.Reply(text=wire_text(value), status=model_pb2.TURN_STATUS_COMPLETED)
        if isinstance(value, str):
            value = Reply(value)
        if not isinstance(value, Reply):
            kind = "None" if value is None else f"a value of type {type(value).__name__}"
            message = N_("The agent returned {value}. Return a str, or a Reply(text, data=...).")
            raise TypeError(message.format(value=kind))
        # Its fields may have been set since it was made.
        value.__post_init__()
        reply = model_pb2.Reply()
        reply.CopyFrom(self._so_far)
        reply.text, reply.model = wire_text(value.text), wire_text(value.model or "")
        if value.data is not None:
            reply.data_json = wire_json(value.data)
        if value.cost is not None:
            reply.cost = value.cost
        if value.usage is not None:
            reply.ClearField("usage")
            _add_usage(reply.usage, value.usage)
        if value.events is not None:
            del reply.events[:]
            reply.events.extend(self._of_this_turn(list(map(to_proto, value.events))))
        reply.reports_events = value.events is not None or len(reply.events) > 0
        requests = [event for event in reply.events if event.type == "input.requested"]
        for number, request in enumerate(requests):
            request.call_id = request.call_id or f"input-{number}"
        usual = "failed" if is_cut_short(reply.events) else "completed"
        status = value.status or ("waiting" if requests else usual)
        reply.status = model_pb2.TurnStatus.Value(f"TURN_STATUS_{status.upper()}")
        return reply

    def _of_this_turn(self, events: list[model_pb2.Event]) -> list[model_pb2.Event]:
        """Drops earlier turns' events. Frameworks often give the last Reply's again, then the new message."""
        session = self._order.send.session
        earlier = self._runtime.state.reported.get(session, [])
        self._runtime.state.reported[session] = events[:-1] if is_cut_short(events) else events
        new = events[len(earlier) :]
        return new if new and new[0].role == "user" and events[: len(earlier)] == earlier else events


def _add_usage(total: model_pb2.Usage, more: Usage) -> None:
    for bucket in BUCKETS:
        if (tokens := getattr(more, bucket)) is not None:
            setattr(total, bucket, getattr(total, bucket) + tokens)
