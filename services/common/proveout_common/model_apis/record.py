"""Writes and reads the record of an attempt's model requests, which grows linearly with a conversation.

A body is split into pieces: its fields, and the items of its lists. Each piece is stored once, and a list is
stored as stretches of an earlier request's list. A long text that grows, as the one prompt of some agents
does, is stored as what it adds.
"""

import hashlib
import json
import marshal
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from proveout_common.model_apis.bodies import json_text
from proveout_protos.model_pb2 import BodyField, RecordedRequest, RequestRecord

LARGEST_RECORD = 64 * 1024 * 1024
# How far back a stretch may point. Stored records rely on it not getting smaller.
_WINDOW = 256
_CHUNK = 256
_LONG_TEXT = 1024
_LONG_TEXTS_KEPT = 4


class Items(NamedTuple):
    """A list, as the places of its pieces."""

    pieces: Sequence[int]
    is_chunked: bool = False


# A body, with each field as the place of its piece or as Items.
Packed = dict[str, int | Items]


class _LongText(NamedTuple):
    text: str
    # The pieces that its beginning is made of, each with the place in the text at which it ends.
    links: list[tuple[int, int]]


class _Lists:
    """The lists of the latest requests, or of their responses."""

    def __init__(self) -> None:
        self.by_request: dict[int, dict[str, Sequence[int]]] = {}
        # The pieces in the lists of the body that was packed last, by their `_image`.
        self.latest: dict[bytes, int] = {}
        # For a piece: the latest request that took it from the pieces, and not from another request.
        self.origins: dict[int, int] = {}

    def start(self, number: int) -> dict[str, Sequence[int]]:
        for pieces in self.by_request.pop(number - _WINDOW - 1, {}).values():
            for piece in pieces:
                if self.origins.get(piece) == number - _WINDOW - 1:
                    del self.origins[piece]
        return self.by_request.setdefault(number, {})


class RecordWriter:
    """Adds requests to a record."""

    def __init__(self, record: RequestRecord, holds_secret: Callable[[str], bool]) -> None:
        """A text that `holds_secret` is never split, since its parts could not be masked."""
        self._record = record
        self._holds_secret = holds_secret
        self._places: dict[bytes, int] = {}
        self._size = 0
        self._long_texts: deque[_LongText] = deque(maxlen=_LONG_TEXTS_KEPT)
        self._sent, self._answered = _Lists(), _Lists()

    def pack(self, request: Mapping[str, Any]) -> Packed:
        """Stores the pieces of a request's body. Equal pieces have the same place."""
        return self._pack(request, self._sent)

    def add(self, recorded: RecordedRequest, request: Packed, response: Mapping[str, Any]) -> None:
        """Appends a request that has ended."""
        number = len(self._record.requests)
        stored = self._record.requests.add()
        stored.CopyFrom(recorded)
        stored.request.extend(_fields(request, self._sent, number))
        stored.response.extend(_fields(self._pack(response, self._answered), self._answered, number))

    def _pack(self, body: Mapping[str, Any], lists: _Lists) -> Packed:
        packed: Packed = {}
        before, lists.latest = lists.latest, {}
        for name, value in body.items():
            if not (isinstance(value, list) and value):
                packed[name] = self._place(value)
                continue
            if is_chunked := isinstance(value[0], int | float):
                value = [value[start : start + _CHUNK] for start in range(0, len(value), _CHUNK)]
            pieces = []
            for item in value:
                image = _image(item)
                place = lists.latest[image] = before[image] if image in before else self._place(item)
                pieces.append(place)
            packed[name] = Items(pieces, is_chunked)
        return packed

    def _place(self, value: object) -> int:
        text = json_text(value) or "null"
        digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
        if (place := self._places.get(digest)) is None:
            is_long = len(text) >= _LONG_TEXT and not self._record.is_full
            place = self._places[digest] = self._store_long(text) if is_long else self._store(text)
        return place

    def _store_long(self, text: str) -> int:
        """Stores only the lines that follow those which it shares with a recent text."""
        shares = [(_shared_lines(text, other.text), other.links) for other in self._long_texts]
        shared, links = max(shares, key=lambda share: share[0], default=(0, []))
        if shared < _LONG_TEXT or self._holds_secret(text):
            self._long_texts.appendleft(_LongText(text, []))
            return self._store(text)
        links = [link for link in links if link[1] <= shared]
        after, start = links[-1] if links else (None, 0)
        if start < shared:
            after = self._store(text[start:shared], after)
            links.append((after, shared))
        self._long_texts.appendleft(_LongText(text, links))
        return self._store(text[shared:], after)

    def _store(self, text: str, after: int | None = None) -> int:
        record, place = self._record, len(self._record.pieces_json)
        self._size += len(text)
        if self._size > LARGEST_RECORD:
            record.is_full, text, after = True, "null", None
        record.pieces_json.append(text)
        if after is not None:
            record.continues[place] = after
        return place


def _image(value: Any) -> bytes:
    """Bytes that only an equal value has. They cost much less than its JSON and a digest of that."""
    try:
        return marshal.dumps(value, 2)
    except ValueError:
        return json_text(value).encode()


def _shared_lines(text: str, other: str) -> int:
    """The length of the whole lines that two JSON texts begin with."""
    low, high = 0, min(len(text), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if text.startswith(other[low:middle], low) else (low, middle - 1)
    return max(0, text.rfind("\\n", 0, low))


def _fields(packed: Packed, lists: _Lists, number: int) -> Iterator[BodyField]:
    own = lists.start(number)
    for name, value in packed.items():
        if isinstance(value, int):
            yield BodyField(name=name, piece=value)
            continue
        field = BodyField(name=name, is_chunked=value.is_chunked)
        # The request that brought its newest known piece is the one before it in its conversation.
        base = lists.origins.get(max(filter(lists.origins.__contains__, value.pieces), default=-1), -1)
        earlier = lists.by_request.get(base, {}).get(name, ())
        positions = {piece: at for at, piece in reversed(list(enumerate(earlier)))}
        runs: list[list[int]] = []
        source = following = -2
        for piece in value.pieces:
            if source == base >= 0 and following < len(earlier) and earlier[following] == piece:
                at = following
            elif piece in positions:
                at = positions[piece]
            else:
                at, lists.origins[piece] = piece, number
            found_in = base if piece in positions else -1
            if (found_in, at) == (source, following):
                runs[-1][2] += 1
            else:
                runs.append([found_in, at, 1])
            source, following = found_in, at + 1
        for found_in, start, count in runs:
            field.items.add(request=None if found_in < 0 else found_in, start=start, count=count)
        own[name] = array("I", value.pieces)
        yield field


def unpack(record: RequestRecord) -> Iterator[tuple[RecordedRequest, dict[str, Any], dict[str, Any]]]:
    """Each request, with the body that it sent and the one that came back.

    Bodies share their pieces, so they must not be altered. A piece that is no longer JSON comes as text.
    """
    values: dict[int, Any] = {}

    def value_of(piece: int) -> Any:
        if piece not in values:
            values[piece] = _read_piece(record, piece)
        return values[piece]

    def body(fields: Sequence[BodyField], lists: _Lists, number: int) -> dict[str, Any]:
        own, found = lists.start(number), {}
        for field in fields:
            if field.HasField("piece"):
                found[field.name] = value_of(field.piece)
                continue
            pieces = own[field.name] = array("I")
            for part in field.items:
                source: Sequence[int] = range(len(record.pieces_json))
                if part.HasField("request"):
                    source = lists.by_request[part.request][field.name]
                pieces.extend(source[part.start : part.start + part.count])
            items = [value_of(piece) for piece in pieces]
            if field.is_chunked:
                items = [item for chunk in items if isinstance(chunk, list) for item in chunk]
            found[field.name] = items
        return found

    sent, answered = _Lists(), _Lists()
    for number, one in enumerate(record.requests):
        yield one, body(one.request, sent, number), body(one.response, answered, number)


def _read_piece(record: RequestRecord, piece: int) -> Any:
    parts = [record.pieces_json[piece]]
    while piece in record.continues:
        piece = record.continues[piece]
        parts.append(record.pieces_json[piece])
    text = "".join(reversed(parts))
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
