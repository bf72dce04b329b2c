"""What a model answered to one request. Each format has a subclass."""

import json
from dataclasses import dataclass, field
from typing import Any

from proveout_common.model_apis.bodies import dig, listed, parse, short_text
from proveout_common.model_apis.message_lists import UNREAD, Fields, read_entries
from proveout_common.model_apis.rejections import Rejection, classify
from proveout_protos.model_pb2 import Bill, Usage

# A larger event or body passes unread, and the usage in it is then unknown.
LARGEST_READ = 32 * 1024 * 1024
# What a piece of a stream is taken to cost in memory, beside its text.
_PIECE_SIZE = 32
_TOKEN_KEYS = ("token_ids", "prompt_token_ids", "logprobs", "prompt_logprobs", "logprobsResult")


@dataclass
class Pass:
    """One run of a model within a request, which is priced by itself."""

    usage: Usage
    # Empty for the model that served the request.
    model: str = ""
    # The part of `usage.cache_write` that is kept for an hour.
    cache_write_1h: int = 0


@dataclass
class Billing:
    """What a response says of its price, beside its usage."""

    # Empty if the usage is all of one plain pass.
    passes: list[Pass] = field(default_factory=list)
    # The service tier, speed and region, in the server's words and lower case.
    terms: dict[str, str] = field(default_factory=dict)
    # The server's own figure, in dollars.
    cost: float | None = None
    # How many there were of what has its own price, by the names that genai-prices has for them.
    extras: dict[str, int] = field(default_factory=dict)

    def note(self, **terms: object) -> None:
        self.terms |= {name: word.lower() for name, term in terms.items() if (word := short_text(term))}

    def count(self, **extras: int | None) -> None:
        self.extras |= {name: count for name, count in extras.items() if count}


@dataclass
class Tokens:
    """The tokens themselves. A list is empty unless the server gave it."""

    prompt_ids: list[int] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class Answer:
    """What one response has said so far."""

    def __init__(self) -> None:
        self.id = ""
        self.model = ""
        self.usage = Usage()
        self.usage_is_final = False
        self.billing = Billing()
        self.tokens = Tokens()
        # The model has produced something.
        self.begun = False
        # The model has stopped, though its usage may be still to come.
        self.stopped = False
        # Nothing more will come that matters.
        self.ended = False
        # Why the model stopped, unless that was a normal end.
        self.ending = ""
        # The JSON of an error that came with a status of success.
        self.error: Any = None
        # Some of it was too large or too broken to read.
        self.has_gap = False
        self._body: Fields | None = None
        # What a stream said beside its content: the latest value of each field.
        self._outer: Fields = {}
        self._room = LARGEST_READ
        self._pieces: dict[tuple[int, str], tuple[Fields, list[str]]] = {}

    @property
    def is_whole(self) -> bool:
        """Whether it is an answer in this format that came to its end, and all of it was read."""
        return self.begun and self.stopped and self.error is None and not self.has_gap

    @property
    def entries(self) -> list[Any]:
        """What the model added to the conversation, in the form that a later request would give it."""
        for (_, key), (target, pieces) in self._pieces.items():
            target[key] = "".join(pieces)
        return self._entries()

    @property
    def body(self) -> Fields:
        """The response as one document. Of a stream, the one that it adds up to."""
        if self._body is not None:
            return self._body
        error = {} if self.error is None else {"error": dig(self.error, "error") or self.error}
        return self._outer | self._folded(self.entries) | error

    def items(self) -> list[Fields]:
        """What the model added to the conversation, in neutral form."""
        gap = [{"type": UNREAD, "text": "a part of the response"}] if self.has_gap else []
        return read_entries([*self.entries, *self._alternatives()]) + gap

    @property
    def text(self) -> str:
        return "".join(item["text"] for item in self.items() if item["type"] == "message")

    @property
    def thinking(self) -> str:
        return "\n\n".join(item["text"] for item in self.items() if item["type"] == "thinking")

    @property
    def calls(self) -> list[Fields]:
        return [item for item in self.items() if item["type"] == "action.called"]

    @property
    def ran_vendors_tool(self) -> bool:
        """Whether the vendor ran a tool within the request."""
        searched = "web_searches" in self.billing.extras
        return searched or any(item["type"] == "action.result" for item in self.items())

    def bill(self, url: str) -> Bill:
        """All that its price rests on, for another service to price."""
        billing = self.billing
        return Bill(
            url=url,
            model=self.model,
            usage=self.usage,
            usage_is_final=self.usage_is_final,
            passes=[Bill.Pass(**vars(each)) for each in billing.passes],
            terms=billing.terms,
            cost=billing.cost,
            extras=billing.extras,
        )

    @staticmethod
    def billed(bill: Bill) -> "Answer":
        """An answer of which only the bill is known."""
        answer = Answer()
        answer.model, answer.usage, answer.usage_is_final = bill.model, bill.usage, bill.usage_is_final
        passes = [Pass(each.usage, each.model, each.cache_write_1h) for each in bill.passes]
        cost = bill.cost if bill.HasField("cost") else None
        answer.billing = Billing(passes, dict(bill.terms), cost, dict(bill.extras))
        return answer

    def rejection(self) -> Rejection | None:
        """What the error within a response of success means."""
        try:
            return None if self.error is None else classify(200, {}, json.dumps(self.error).encode())
        except RecursionError:
            return classify(200, {}, b"")

    def take_whole(self, body: Fields) -> None:
        self._body = body
        if body.get("error"):
            self.error = body
        self._whole(body)
        self.finish()

    def take_event(self, event: Fields) -> None:
        if event.get("error") or event.get("type") == "error":
            self.error, self.ended = event, True
        self._event(event)

    def finish(self) -> None:
        """The server has said that this is all."""
        self.stopped = self.ended = True
        self.usage_is_final = bool(self.usage.ListFields())

    def _whole(self, body: Fields) -> None:
        self._event(body)

    def _event(self, event: Fields) -> None:
        pass

    def _entries(self) -> list[Any]:
        return []

    def _folded(self, entries: list[Any]) -> Fields:
        """The fields of a whole response that hold its content."""
        return {}

    def _alternatives(self) -> list[Any]:
        """The calls of the choices after the first, any of which the agent may take."""
        return []

    def _identify(self, body: Any, id_key: str = "id", model_key: str = "model") -> None:
        self.id = self.id or short_text(dig(body, id_key))
        self.model = short_text(dig(body, model_key)) or self.model

    def _has_room(self, size: int = 0) -> bool:
        """Counts something that is to be kept. An endless stream must not fill the memory."""
        self._room -= size + _PIECE_SIZE
        self.has_gap |= self._room < 0
        return self._room >= 0

    def _keeps(self, value: object) -> bool:
        """`_has_room` for a piece of JSON."""
        try:
            return self._has_room(len(repr(value)))
        except RecursionError:
            self.has_gap = True
            return False

    def _update(self, target: Fields, fields: Fields, *but: str) -> None:
        """Keeps the latest value of each field."""
        for key, value in fields.items():
            if value is not None and key not in but and (key in target or self._keeps((key, value))):
                target[key] = value

    def _extend(self, target: Fields, key: str, piece: object) -> None:
        """Adds to a text of `target`, by the time that `entries` is read, in linear time."""
        if isinstance(piece, str) and self._has_room(len(piece)):
            if (id(target), key) not in self._pieces:
                begun = target.get(key)
                self._pieces[id(target), key] = (target, [begun] if isinstance(begun, str) else [])
            self._pieces[id(target), key][1].append(piece)

    def _take_ids(self, prompt: object, answer: object) -> None:
        if (ids := _ids(prompt)) and not self.tokens.prompt_ids:
            self.tokens.prompt_ids = ids
        if (ids := _ids(answer)) and self._has_room(8 * len(ids)):
            self.tokens.ids += ids

    def _take_logprobs(self, tokens: object, key: str = "logprob") -> None:
        if not tokens:
            return
        values = [dig(token, key) for token in listed(tokens)]
        if all(type(value) in (int, float) and abs(value) < 1e300 for value in values) and self._has_room(
            8 * len(values)
        ):
            self.tokens.logprobs += map(float, values)


def streamed_input(text: object) -> Any:
    """A call's input that came as pieces of JSON. One that was cut stays text."""
    try:
        return parse(str(text).strip() or "{}")
    except ValueError:
        return text


def without_tokens(value: Any, depth: int = 6) -> Any:
    """A response's body less its single tokens, which spell out its texts in a way that cannot be masked."""
    if depth and isinstance(value, dict):
        return {key: without_tokens(each, depth - 1) for key, each in value.items() if key not in _TOKEN_KEYS}
    return [without_tokens(each, depth - 1) for each in value] if depth and isinstance(value, list) else value


def _ids(value: object) -> list[int]:
    return value if isinstance(value, list) and all(type(n) is int and 0 <= n < 2**31 for n in value) else []
