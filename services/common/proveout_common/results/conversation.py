"""Reads an agent's events from its model requests.

A call is an event only where an answer makes it, so examples and history in a request make none. Its result
is the one that a later request has beyond those that the call's own request had. That tells a repeated call
from an old one even where calls have no ids, and needs no guess at which request continues which.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proveout_common.model_apis.bodies import json_text
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.request import Request
from proveout_common.model_apis.message_lists import UNREAD, Fields
from proveout_common.results.events import event_from_json
from proveout_protos.model_pb2 import Event, Observation, Reply, Turn

_MOST_EVENTS = 100_000
_CALL, _RESULT = "action.called", "action.result"

# What joins a result to its call: ("id", its id), or ("name", its tool) if the model gave it no id.
_Key = tuple[str, str]


@dataclass
class Seen:
    """What one turn's requests show."""

    # A serialised Reply that has only events. As objects they would take ten times the memory.
    packed: bytearray = field(default_factory=bytearray)
    count: int = 0
    tools: dict[str, None] = field(default_factory=dict)
    doubt: str = ""
    # Hashes of what its models said.
    said: set[int] = field(default_factory=set)
    # The latest prompt that the agent wrote itself.
    prompt: str = ""
    # For a call's id in the events: the id that the agent sent its result with, where that is another.
    agents_ids: dict[str, str] = field(default_factory=dict)

    def add(self, item: Fields) -> None:
        if self.count < _MOST_EVENTS:
            self.count += 1
            self.packed += Reply(events=[event_from_json(item)]).SerializeToString()
        else:
            self.suspect("it did more than can be kept")

    def events(self, start: int = 0) -> Sequence[Event]:
        """Those that were added since `packed` had that length."""
        return Reply.FromString(bytes(self.packed[start:])).events

    def suspect(self, doubt: str) -> None:
        self.doubt = self.doubt or doubt

    def observation(self) -> Observation:
        return Observation(tools=self.tools, doubt=self.doubt)


class _Mark(NamedTuple):
    """What is remembered of one item of a conversation."""

    # "user", "assistant", or else the item's type.
    kind: str
    call_id: str
    name: str
    text_hash: int


class _Call(NamedTuple):
    """A call that awaits its result."""

    event_id: str
    name: str
    # How many results with its key its own request had.
    earlier: int


@dataclass
class _Session:
    # The entries that have been read, and the texts that have been shown, by their hashes.
    entries: set[int] = field(default_factory=set)
    texts: set[int] = field(default_factory=set)
    waiting: dict[_Key, list[_Call]] = field(default_factory=dict)
    # For each call that a model made: the most results with its key that a request has had.
    answered: dict[_Key, int] = field(default_factory=dict)


class Asked(NamedTuple):
    """What reading an answer needs to know of its request."""

    seen: Seen
    session: _Session
    results: Counter[_Key]


class Conversation:
    """The events in one attempt's requests, by turn."""

    def __init__(self) -> None:
        self.turns: defaultdict[int, Seen] = defaultdict(Seen)
        self._sessions: defaultdict[int, _Session] = defaultdict(_Session)
        self._marks: dict[int, list[_Mark]] = {}
        self._ids: Counter[str] = Counter()

    def ask(self, turn: Turn, request: Request, pieces: Sequence[int]) -> Asked:
        """Reads a request as it begins. `pieces` has a number for each entry, the same for equal ones."""
        seen, session = self.turns[turn.index], self._sessions[turn.session]
        session.texts.add(_hash("user", turn.message))
        for item in request.system_items():
            _show(item, seen, session)
        marks: list[tuple[int, int, _Mark]] = []
        for entry, piece in enumerate(pieces):
            if piece not in self._marks:
                self._marks[piece] = list(map(_mark, request.items(entry, entry + 1)))
            marks += ((entry, at, mark) for at, mark in enumerate(self._marks[piece]))
        last = {mark.kind: place for place, (_, _, mark) in enumerate(marks)}
        results: Counter[_Key] = Counter()
        names: dict[str, str] = {}
        reading, items, has_calls = -1, [], False
        for place, (entry, at, mark) in enumerate(marks):
            call, is_known = None, False
            if mark.kind in (_CALL, _RESULT):
                name = names.setdefault(mark.call_id, mark.name) if mark.call_id else mark.name
                keys = [("id", mark.call_id), ("name", name)]
                is_known = keys[0] in session.answered or keys[1] in session.answered
                has_calls |= is_known
                if mark.kind == _RESULT:
                    results.update(keys)
                    is_latest = place > max(last.get(_CALL, -1), last.get("assistant", -1))
                    call = _answered_call(session, keys, results, is_latest=is_latest)
            if not call and (is_known or pieces[entry] in session.entries):
                continue
            if reading != entry:
                reading, items = entry, request.items(entry, entry + 1)
            if call:
                seen.add(_result(items[at], call))
                if mark.call_id != call.event_id:
                    seen.agents_ids[call.event_id] = mark.call_id
                continue
            _show(items[at], seen, session)
            if mark.kind == _RESULT and place > last.get("user", -1):
                seen.suspect("it sent the result of a call that no answer had made")
            elif mark.kind == "user" and place and marks[place - 1][2].text_hash in seen.said:
                seen.suspect("it answered a model's text itself, and may have read calls from that")
        session.entries.update(pieces)
        _note_tools(request, seen, has_calls=has_calls)
        return Asked(seen, session, Counter() if request.rests_on_server else results)

    def answer(self, asked: Asked, answer: Answer) -> None:
        """Reads all that came of an answer."""
        seen, session, results = asked
        if answer.begun and not answer.stopped:
            seen.suspect("an answer was not seen to its end")
        items = answer.items()
        # A vendor's own tool has its result in the same answer.
        own: dict[_Key, str] = {}
        ended = {_key(item) for item in items if item["type"] == _RESULT}
        if "web_searches" in answer.billing.extras and not ended:
            seen.suspect("the vendor ran a tool and did not say how")
        for item in items:
            kind = item["type"]
            if kind == UNREAD:
                seen.suspect(f"an answer has {item['text']}")
            elif kind == _CALL:
                key = _key(item)
                event_id = own[key] = self._new_id(item["call_id"])
                session.answered.setdefault(key, 0)
                if key not in ended:
                    session.waiting.setdefault(key, []).append(_Call(event_id, item["name"], results[key]))
                    results[key] += 1
                seen.add(item | {"call_id": event_id})
            elif kind == _RESULT:
                seen.add(item | {"call_id": own.get(_key(item), item["call_id"])})
            else:
                if kind == "message":
                    seen.said.add(said := _mark(item).text_hash)
                    session.texts.add(said)
                seen.add(item)

    def _new_id(self, given: str) -> str:
        """The model's id for a call, unless it gave none or has given it before."""
        self._ids[given] += 1
        return given if given and self._ids[given] == 1 else f"{given or 'call'}#{self._ids[given]}"


def _answered_call(
    session: _Session, keys: list[_Key], results: Counter[_Key], *, is_latest: bool
) -> _Call | None:
    """The call that a request's next result answers, if one waits for it.

    A result that has answered one call answers its twin, in a parallel conversation, only as the latest news.
    """
    for key in keys:
        waiting = session.waiting.get(key)
        if waiting and (is_latest or results[key] > session.answered[key]):
            # Of equals the newest, since an older one may have been blocked.
            for at in reversed(range(len(waiting))):
                if waiting[at].earlier == results[key] - 1:
                    session.answered[key] = max(session.answered[key], results[key])
                    call = waiting.pop(at)
                    if not waiting:
                        del session.waiting[key]
                    return call
    return None


def _result(item: Fields, call: _Call) -> Fields:
    # A framework sends its refusal of a call just as it sends what a tool returned.
    status = "unknown" if item["status"] == "completed" else item["status"]
    return item | {"call_id": call.event_id, "name": call.name, "status": status}


def _show(item: Fields, seen: Seen, session: _Session) -> None:
    """Adds what the agent put before its model, unless that has been shown."""
    kind, text = item["type"], item.get("text", "")
    if kind == UNREAD:
        seen.suspect(f"a request has {text}")
        return
    if kind in (_CALL, _RESULT):
        text = f"{item['name']}({json_text(item['input'])})" if kind == _CALL else json_text(item["output"])
    elif kind not in ("message", "context.injected"):
        return
    speaker = item.get("role") or str(kind)
    if (text_hash := _hash(speaker, text)) in session.texts:
        return
    session.texts.add(text_hash)
    if speaker == "user":
        # A prompt that grows is shown by what it adds.
        before, seen.prompt = seen.prompt, text
        seen.add(item | {"text": text.removeprefix(before) if "\n" in before else text})
    else:
        name = {"context.injected": "system", _CALL: "tool call", _RESULT: "tool result"}.get(
            speaker, speaker
        )
        seen.add({"type": "context.injected", "name": name, "text": text})


def _note_tools(request: Request, seen: Seen, *, has_calls: bool) -> None:
    """`has_calls` says that the conversation has used declared tools before."""
    for tool in request.tools:
        seen.tools[tool.name] = None
        if tool.runs_code:
            seen.suspect(f"its tool {tool.name} runs code")
    if not (request.tools or has_calls):
        seen.suspect("a request declared no tools, so calls may have been read from its answer's text")
    if request.body.get("background"):
        seen.suspect("an answer was left to be fetched later")


def _mark(item: Fields) -> _Mark:
    kind = item.get("role") or str(item["type"])
    return _Mark(kind, item.get("call_id", ""), item.get("name", ""), _hash(kind, item.get("text", "")))


def _key(item: Fields) -> _Key:
    return ("id", item["call_id"]) if item["call_id"] else ("name", item["name"])


def _hash(speaker: str, text: str) -> int:
    return hash((speaker, text.strip()))
