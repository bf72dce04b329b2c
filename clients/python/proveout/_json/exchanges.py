"""An attempt's recorded model requests, each with what it added to the conversation."""

from collections import defaultdict
from typing import NamedTuple

from proveout_common.model_apis.formats.answer import Tokens
from proveout_common.model_apis.formats.reading import read_request, read_response
from proveout_common.model_apis.formats.request import Tool
from proveout_common.model_apis.record import unpack
from proveout_common.results.conversation import Conversation
from proveout_protos.model_pb2 import Event, Evidence, RecordedRequest


class Exchange(NamedTuple):
    """One request and its answer."""

    recorded: RecordedRequest
    # The prompts and results that no earlier request had.
    sent: list[Event]
    # None if it is for embeddings, or if no model began to answer it.
    answered: list[Event] | None
    served_model: str
    ending: str
    tokens: Tokens


def read_exchanges(evidence: Evidence) -> tuple[dict[int, list[Exchange]], list[Tool]]:
    """The exchanges by the place of their turn, and the tools that any of them declared."""
    conversation = Conversation()
    tools: dict[str, Tool] = {}
    exchanges = defaultdict(list)
    for recorded, sent_body, answer_body in unpack(evidence.requests):
        position = min(recorded.turn, len(evidence.turns) - 1)
        turn = evidence.turns[position]
        request = read_request(recorded.api, recorded.url, sent_body, is_certain=True)
        answer, seen = read_response(recorded.api, answer_body), conversation.turns[turn.index]
        start, sent = len(seen.packed), list[Event]()
        if request and recorded.api != "embeddings":
            tools |= {tool.name: tool for tool in request.tools}
            # The record gives equal entries as one object. Responses takes one text in the place of a list.
            given = sent_body.get(request.conversation_key)
            pieces = list(map(id, given if isinstance(given, list) else [given]))
            asked = conversation.ask(turn, request, pieces[: len(request.entries)])
            start, sent = len(seen.packed), list(seen.events(start))
            conversation.answer(asked, answer)
        answered = list(seen.events(start)) if answer.begun else None
        exchanges[position].append(
            Exchange(recorded, sent, answered, answer.model, answer.ending, answer.tokens)
        )
    return exchanges, list(tools.values())
