"""Prices and records each request of an attempt's agent, and adds them up by turn."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proveout_common.model_apis.bodies import json_text
from proveout_common.model_apis.formats.answer import Answer, Tokens, without_tokens
from proveout_common.model_apis.formats.reading import read_request
from proveout_common.model_apis.formats.request import Request
from proveout_common.model_apis.record import Items, Packed, RecordWriter
from proveout_common.results.conversation import Asked, Conversation
from proveout_protos.model_pb2 import Evidence, RecordedRequest, Turn, Usage
from proveout_protos.requests_pb2 import ModelRequest
from proveout_runner.evidence.cost import PriceTable, add_usage
from proveout_runner.model_requests.reading import Reading

_NO_TOKENS = Usage(input=0)


@dataclass
class Totals:
    """What one turn's requests add up to."""

    usage: Usage = field(default_factory=Usage)
    cost: float | None = None
    cost_is_partial: bool = False
    usage_is_partial: bool = False
    # A model that gave its usage, and has no price.
    unpriced_model: str = ""
    # How many have begun and not ended.
    under_way: int = 0

    def add(self, recorded: RecordedRequest, *, usage_is_partial: bool, cost_is_partial: bool) -> None:
        add_usage(self.usage, recorded.usage)
        self.usage.requests += 1
        self.usage_is_partial |= usage_is_partial
        self.cost_is_partial |= cost_is_partial or usage_is_partial or not recorded.HasField("cost")
        if recorded.HasField("cost"):
            self.cost = (self.cost or 0.0) + recorded.cost
        elif recorded.HasField("usage"):
            self.unpriced_model = recorded.model


class Entry(NamedTuple):
    """A request that has begun."""

    recorded: RecordedRequest
    body: Packed
    # None unless its events are read.
    asked: Asked | None
    # It or an earlier request has shown a model a secret.
    may_leak: bool
    # None if its body could not be read.
    parsed: Request | None


class Metering:
    """One attempt's record of requests, with each turn's totals and events."""

    def __init__(
        self,
        evidence: Evidence,
        prices: PriceTable,
        holds_secret: Callable[[str], bool],
        *,
        reads_events: bool,
    ) -> None:
        self.turns: defaultdict[int, Totals] = defaultdict(Totals)
        self.conversation = Conversation()
        # The names under which prices were looked up.
        self.models: set[str] = set()
        self._evidence = evidence
        self._prices = prices
        self._reads_events = reads_events
        self._holds_secret = holds_secret
        self._sent_secret = self._said_secret = False
        self._writer = RecordWriter(evidence.requests, holds_secret)

    def total(self) -> Usage:
        """What all the requests that have ended used."""
        usage = Usage()
        for totals in self.turns.values():
            add_usage(usage, totals.usage)
        return usage

    def begin(self, request: ModelRequest, now: float) -> Entry:
        """Puts a request down to the latest turn, and reads the results that it sends."""
        turns = self._evidence.turns
        recorded = RecordedRequest(turn=max(0, len(turns) - 1), api=request.api, url=request.url, start=now)
        self.turns[recorded.turn].under_way += 1
        parsed = read_request(request.api, request.url, request.body, is_certain=True)
        texts = self._evidence.requests.pieces_json
        known = len(texts)
        body, asked = self._writer.pack(parsed.body if parsed else {}), None
        self._sent_secret = self._sent_secret or any(map(self._holds_secret, texts[known:]))
        if parsed is None:
            self.conversation.turns[recorded.turn].suspect("a request could not be read")
        else:
            recorded.model = parsed.model
            # Prices load now if this model needs them, and not while some answer is being timed.
            self._prices.cost(parsed.model, _NO_TOKENS)
            if self._reads_events and turns and request.api != "embeddings":
                pieces = _pieces(body.get(parsed.conversation_key), len(parsed.entries))
                asked = self.conversation.ask(turns[-1], parsed, pieces)
        return Entry(recorded, body, asked, self._sent_secret, parsed)

    def end(self, entry: Entry, reading: Reading) -> None:
        """Prices a request, and completes and stores its record."""
        recorded, (answer, error, is_free) = entry.recorded, reading
        totals = self.turns[recorded.turn]
        totals.under_way -= 1
        if error:
            recorded.error.CopyFrom(error)
        if not is_free:
            charge = self._prices.charge(recorded.model, answer, recorded.url)
            self.models.update(charge.names)
            recorded.model = recorded.model or answer.model
            if answer.usage.ListFields():
                recorded.usage.CopyFrom(answer.usage)
            if charge.dollars is not None:
                recorded.cost, recorded.cost_is_partial = charge.dollars, charge.is_partial
            totals.add(
                recorded, usage_is_partial=not answer.usage_is_final, cost_is_partial=charge.is_partial
            )
            if entry.asked:
                self.conversation.answer(entry.asked, answer)
        # Vectors are large, and say nothing of the agent.
        has_body = answer.begun and recorded.api != "embeddings"
        self._writer.add(recorded, entry.body, self._storable(answer) if has_body else {})

    def give_events(self, turn: Turn) -> None:
        """Gives a turn the events that its requests show, and says how far they can be relied on."""
        seen, totals, reply = self.conversation.turns[turn.index], self.turns[turn.index], turn.reply
        del reply.events[:]
        reply.MergeFromString(bytes(seen.packed))
        self._mark_blocked(turn)
        reply.observed.CopyFrom(seen.observation())
        if totals.under_way or reply.unseen_requests:
            reply.observed.doubt = reply.unseen_requests or "a request was still under way"
        elif not totals.usage.requests or not (seen.tools or seen.doubt):
            reply.observed.doubt = "no request for a model's reply was answered"

    def _mark_blocked(self, turn: Turn) -> None:
        """Rejects the results that a framework gave in a tool's place, in this turn or an earlier one."""
        events, agents_ids = turn.reply.events, self.conversation.turns[turn.index].agents_ids
        own = {event.call_id for event in events if event.type == "action.called"}
        blocked = set(turn.reply.blocked_calls)
        ever = blocked.union(*(one.reply.blocked_calls for one in self._evidence.turns[: turn.index]))
        for event in events:
            ids = blocked if event.call_id in own else ever
            if event.type == "action.result" and agents_ids.get(event.call_id, event.call_id) in ids:
                event.status = "rejected"

    def _storable(self, answer: Answer) -> dict[str, Any]:
        """The answer's body. Once a secret has passed, later tokens may spell it out, and are left out."""
        if answer.tokens == Tokens():
            return answer.body
        self._said_secret = self._said_secret or self._holds_secret(json_text(answer.entries))
        return without_tokens(answer.body) if self._sent_secret or self._said_secret else answer.body


def _pieces(conversation: int | Items | None, entries: int) -> Sequence[int]:
    """A number for each entry. Responses takes one text in the place of a list."""
    if isinstance(conversation, Items):
        return conversation.pieces[:entries]
    return [conversation] if conversation is not None and entries else []
