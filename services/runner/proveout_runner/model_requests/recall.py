"""Answers an attempt's model requests from what its earlier tries were told.

An answer is a draw from the model for one request, so it can stand in for a new draw for the same request.
That leaves pass rates as they are, as long as nothing about an answer decides whether it is used again:

1. Answers belong to one experiment, eval and attempt number. No verdict is looked at.
2. Each answers once in a try, and those for one request in the order in which they were asked for.
3. Once a new answer has come, all conversations that begin later are live. Requests made in parallel, and
   conversations under way, are still recalled, since their order is chance.
4. A request that a timeout cut has no answer, but its time counts again. Otherwise just the slow draws would
   get a second chance.
5. Whether a conversation comes to rest on the server's state may be the model's choice. So if one does,
   all of the experiment's answers that could have are ruled out together.
6. Errors, broken answers and those that hold a secret are not kept. To draw again just the answers that leak
   a secret would tilt, so none is kept from the attempt's first request that holds one.
7. A request that the agent itself gave up is left unanswered for as long again, so that it can do the same.
   If it hung up on an answer that had begun, that may have been for what it said, which cannot be repeated.
   Nor can its HTTP client's timeout. Then all of the experiment's answers are deleted.
8. A new version or endpoint deletes the answers that it replaces.

sameness.py says which requests are the same.
"""

import asyncio
import hashlib
import json
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from proveout_protos.model_pb2 import Recalled, RecordedRequest
from proveout_protos.requests_pb2 import ENDING_ABANDONED, ENDING_WHOLE, ModelRequest, ModelResponse
from proveout_runner.model.recalled import add_recalled
from proveout_runner.model.scheduling import Ticket
from proveout_runner.model_requests.path import ABANDONED
from proveout_runner.store.answers import Answers, Kept

if TYPE_CHECKING:
    from proveout_common.model_apis.formats.answer import Answer
    from proveout_common.model_apis.formats.request import Request

# Vendors keep a stored response for 30 days, and a live request may have to refer to it.
_SERVERS_KEEP = 28 * 24 * 3600.0
# Added to the time of a request that was cut, so that the same timeout cuts it again in spite of jitter.
_JITTER = 0.25


@dataclass(slots=True)
class _Asked:
    """A request that has been looked up, and has not ended."""

    parsed: "Request"
    place: int
    # Empty until it is needed.
    digest: str = ""
    answer: Kept | None = None


class Recall:
    """The recall of one try at an attempt. It touches the store only once the agent makes a request."""

    def __init__(
        self, answers: Answers, ticket: Ticket, version: str, redraws: int, mask: Callable[[str], str]
    ) -> None:
        self.recalled = Recalled()
        # As in Attempt. A draw that `--rerun` made is still one when it is recalled.
        self.redraws = redraws
        # Whether any request went to a model.
        self.went_live = False
        self._answers = answers
        self._ticket = ticket
        self._version = version
        self._mask = mask
        self._loading: asyncio.Task[None] | None = None
        # By the request's digest.
        self._unused: dict[str, deque[Kept]] = {}
        self._endpoints: set[str] = set()
        self._first_place = self._next_place = 0
        self._asked: dict[str, _Asked] = {}
        self._no_longer_spare: list[int] = []
        # The places of the requests that a timeout cut.
        self._cut: list[int] = []
        # The requests that were given up before any answer, each with the response that says when.
        self._given_up: list[tuple[Kept, bytes]] = []
        self._hung_up = False
        # The digests of the requests that the agent's client timed out, and that no retry got an answer to.
        self._too_slow: set[str] = set()
        # The seconds that recalled answers have saved, which the agent's own clocks have not counted.
        self._skipped = 0.0
        self._has_new_answer = False

    @property
    def is_used(self) -> bool:
        """Whether any request was looked up. If so, it must be closed."""
        return self._loading is not None

    async def look_up(self, request: ModelRequest, parsed: "Request") -> ModelResponse | None:
        if request.was_sent:
            return None
        if (response := await self._find(request, parsed)) is None:
            # So that a crash loses only the requests under way. The commit is seldom still running.
            await self._answers.flush(self._ticket)
        return response

    def keep(
        self,
        request: ModelRequest,
        response: ModelResponse,
        recorded: RecordedRequest,
        answer: "Answer",
        *,
        timed_out: bool,
    ) -> None:
        asked = self._asked.pop(request.id, None)
        if asked and asked.answer and recorded.recalled:
            self._skipped += response.share
            cost = recorded.cost if recorded.HasField("cost") else None
            add_recalled(self.recalled, Recalled(requests=1, cost=cost, oldest=asked.answer.answered_at))
            return
        self.went_live = self.went_live or not response.is_unsent
        if asked is None:
            return
        if recorded.HasField("error"):
            if timed_out and not response.is_unsent:
                self._cut.append(asked.place)
                self._answers.add(self._ticket, self._describe(request, asked, response.share + _JITTER))
            elif recorded.error.code == ABANDONED and not response.is_unsent:
                self._note_given_up(request, asked, recorded, answer)
            elif "Timeout" in response.problem and not response.is_unsent:
                self._too_slow.add(self._describe(request, asked).request)
            return
        if self._too_slow:
            self._too_slow.discard(self._describe(request, asked).request)
        self._has_new_answer = True
        if self._unused and _endpoint(request) not in self._endpoints:
            self._drop(one for own in self._unused.values() for one in own)
            self._unused = {}
        if answer.ran_vendors_tool:
            self._answers.note_server_state(self._ticket)
        elif answer.is_whole and not self._holds_secret(request, response, answer):
            self._answers.add(self._ticket, self._describe(request, asked), _stored(response))

    async def close(
        self,
        *,
        has_outcome: bool,
        was_cancelled: bool = False,
        is_its_own: bool = True,
        chose_to_give_up: bool = True,
    ) -> None:
        """Ends the try, and returns once all is stored.

        `has_outcome`: its result says something of the agent. `is_its_own`: no request can have been another
        attempt's. `chose_to_give_up`: any request that was given up may have been so by the user's code.
        """
        answers, ticket = self._answers, self._ticket
        answers.set_spare(ticket, self._no_longer_spare, is_spare=False)
        if has_outcome:
            unused = [one.place for own in self._unused.values() for one in own if not one.is_spare]
            answers.set_spare(ticket, unused, is_spare=True)
            for kept, response in self._given_up if chose_to_give_up else ():
                answers.add(ticket, kept, response)
            if (self._hung_up or self._too_slow) and chose_to_give_up:
                answers.rule_out(ticket)
        elif not was_cancelled:
            # The time went to an outage.
            answers.drop(ticket, self._cut)
        if not is_its_own:
            answers.drop(ticket, range(self._first_place, self._next_place))
        await answers.flush(ticket)

    async def _find(self, request: ModelRequest, parsed: "Request") -> ModelResponse | None:
        if self._loading is None:
            self._loading = asyncio.create_task(self._load())
        await asyncio.shield(self._loading)
        if parsed.rests_on_server:
            self._answers.note_server_state(self._ticket)
            return None
        if (earlier := self._asked.get(request.id)) and earlier.answer:
            # The agent has waited longer than when it gave this up.
            self._drop([earlier.answer])
        asked = self._asked[request.id] = _Asked(parsed, self._next_place)
        self._next_place += 1
        taken = self._take(request, asked) if self._unused else []
        self._no_longer_spare += (one.place for one in taken if one.is_spare)
        self.redraws = max([self.redraws, *(one.redraws for one in taken)])
        response = None
        if taken and not taken[-1].lost:
            asked.answer = taken[-1]
            if (response := await self._answers.response(self._ticket, asked.answer.place)) is None:
                self._answers.drop(self._ticket, [asked.answer.place])
            elif response.ending == ENDING_ABANDONED:
                response.duration += self._skipped
        if lost := sum(one.lost for one in taken):
            response = response or ModelResponse()
            response.share += lost
        return response

    async def _load(self) -> None:
        found = await self._answers.of(self._ticket)
        self._first_place = self._next_place = found[-1].place + 1 if found else 0
        version, expired = _digest(self._version), time.time() - _SERVERS_KEEP
        usable: dict[str, deque[Kept]] = defaultdict(deque)
        stale = []
        for one in found:
            if one.request and one.version == version and not (one.is_exposed and one.answered_at < expired):
                usable[one.request].append(one)
                self._endpoints.add(one.endpoint)
            else:
                stale.append(one)
        self._unused = dict(usable)
        self._drop(stale)

    def _take(self, request: ModelRequest, asked: _Asked) -> list[Kept]:
        """Uses up the request's next answer, and the cut tries before it."""
        from proveout_runner.model_requests.sameness import continues, digest_of

        asked.digest = digest_of(request, asked.parsed)
        waiting, taken = self._unused.get(asked.digest, deque()), list[Kept]()
        if waiting and self._has_new_answer and not continues(asked.parsed):
            # The new answers take their place, so that the next try repeats this one.
            self._drop(waiting)
            waiting.clear()
        while waiting and (not taken or taken[-1].lost):
            taken.append(waiting.popleft())
        if not waiting:
            self._unused.pop(asked.digest, None)
        return taken

    def _note_given_up(
        self, request: ModelRequest, asked: _Asked, recorded: RecordedRequest, answer: "Answer"
    ) -> None:
        if answer.items():
            self._hung_up = True
            return
        seconds = recorded.waited + recorded.duration + _JITTER
        response = ModelResponse(ending=ENDING_ABANDONED, duration=seconds)
        self._given_up.append((self._describe(request, asked), response.SerializeToString()))

    def _drop(self, answers: Iterable[Kept]) -> None:
        self._answers.drop(self._ticket, [one.place for one in answers])

    def _describe(self, request: ModelRequest, asked: _Asked, lost: float = 0.0) -> Kept:
        from proveout_runner.model_requests.sameness import digest_of, is_exposed

        return Kept(
            place=asked.place,
            run=self._answers.run,
            version=_digest(self._version),
            endpoint=_endpoint(request),
            request=asked.digest or digest_of(request, asked.parsed),
            is_exposed=int(is_exposed(asked.parsed)),
            is_spare=0,
            redraws=self.redraws,
            answered_at=time.time(),
            lost=lost,
        )

    def _holds_secret(self, request: ModelRequest, response: ModelResponse, answer: "Answer") -> bool:
        texts = [response.body.decode(errors="replace")]
        if request.api != "embeddings":
            # A stream may have it in pieces.
            texts.append(json.dumps(answer.body, ensure_ascii=False))
        return any(self._mask(text) != text for text in texts)


def _stored(response: ModelResponse) -> bytes:
    """Without the headers on rate limits, which are no longer true."""
    return ModelResponse(
        status=response.status,
        headers={name: value for name, value in response.headers.items() if name == "content-type"},
        body=response.body,
        ending=ENDING_WHOLE,
        first_byte=response.first_byte,
        duration=response.duration,
        share=response.share,
    ).SerializeToString()


def _endpoint(request: ModelRequest) -> str:
    return _digest(urlsplit(request.url).netloc)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
