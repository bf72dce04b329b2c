"""A deployed agent: each turn is one POST. HttpOptions in agents.proto sums up the contract."""

import json
import re
import uuid
from collections import defaultdict
from email.message import Message
from typing import Any

from proveout_common.matching.previews import preview
from proveout_common.model_apis.bodies import json_text, parse, token_count
from proveout_common.model_apis.formats import chat, messages, responses
from proveout_common.model_apis.message_lists import read_messages
from proveout_common.model_apis.upstream import read_key
from proveout_common.results.events import event_from_json, is_cut_short
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import (
    TURN_STATUS_COMPLETED,
    TURN_STATUS_FAILED,
    TURN_STATUS_WAITING,
    Event,
    Reply,
    Usage,
)
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.endpoint import Endpoint, Response, refuse_files
from proveout_runner.attempt.agent import AgentContext

_STATUSES = {"completed": TURN_STATUS_COMPLETED, "failed": TURN_STATUS_FAILED, "waiting": TURN_STATUS_WAITING}
_ANSWERS = ("text", "data", "events", "messages", "status")
_BUCKETS = ("input", "cache_read", "cache_write", "output", "reasoning")
_NOT_A_REPLY = ("text/event-stream", "application/x-ndjson")
_PAGE = re.compile(rb"\s*<(?:!doctype html|html)", re.IGNORECASE)


class HttpAgent:
    """Posts each turn as JSON. The agent keeps the history, under a session id that is made up here."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        options = context.experiment.agent.http
        variable = options.api_key_env
        self._endpoint = Endpoint(context, options.url, options, variable)
        self._headers = {"accept": "application/json, text/plain"}
        if variable:
            key, header = read_key(variable, context.environ, "agent"), options.api_key_header
            self._headers |= {header: key} if header else {"authorization": f"Bearer {key}"}
        self._sessions: defaultdict[int, str] = defaultdict(lambda: str(uuid.uuid4()))

    async def set_up(self) -> None:
        """Does nothing: the agent runs elsewhere."""

    async def reply(self, send: Send, turn: int) -> Reply:
        refuse_files(send, "http")
        ticket, experiment = self._context.ticket, self._context.experiment
        request = {
            "message": send.message,
            "session": self._sessions[send.session],
            "responds_to": send.responds_to if send.HasField("responds_to") else None,
            "model": experiment.model or None,
            "flags": json.loads(experiment.flags_json or "{}"),
            "eval": ticket.eval,
            "attempt": ticket.number,
            "turn": turn,
        }
        headers = self._headers | {"traceparent": self._context.traces.open_turn(turn)}
        reply = await self._endpoint.post(request, headers, _read)
        reply.duration = self._endpoint.seconds
        return reply


def _read(response: Response) -> Reply:
    if response.status == 202:
        raise ValueError(N_("HTTP 202 says that the agent has not finished. Answer when it has."))
    return read_reply(response.headers.get("content-type", ""), response.body)


def read_reply(content_type: str, body: bytes) -> Reply:
    """The reply in a response's body. Raises ValueError for one that breaks the contract."""
    header = Message()
    header["content-type"] = content_type
    kind = header.get_content_type()
    if kind in _NOT_A_REPLY:
        message = N_("It is {kind}. Answer with the whole reply, as plain text or as JSON.")
        raise ValueError(message.format(kind=kind))
    if not kind.endswith(("/json", "+json")):
        # Web frameworks label any string as HTML, so only a whole page is taken for somebody else's.
        if kind == "text/html" and _PAGE.match(body):
            raise ValueError(N_("It is a web page. Check the URL, or label the reply as text/plain."))
        return Reply(text=_decoded(body, header.get_content_charset("utf-8")).removeprefix("\ufeff"))
    try:
        answer = parse(_decoded(body, "utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"It is not valid JSON: {error}") from None
    if isinstance(answer, str):
        return Reply(text=answer)
    if not isinstance(answer, dict) or all(answer.get(name) is None for name in _ANSWERS):
        message = N_("It has no text, data, events, messages or status: {value}.")
        raise ValueError(message.format(value=preview(answer)))
    return _reply(answer)


def _reply(answer: dict[str, Any]) -> Reply:
    events = _events(answer)
    said = [event.text for event in events or () if event.type == "message" and event.role == "assistant"]
    text = _field(answer, "text", str, "text")
    asks = any(event.type == "input.requested" for event in events or ())
    usual = "failed" if is_cut_short(events or ()) else "completed"
    status = _field(answer, "status", str, "text") or ("waiting" if asks else usual)
    if status not in _STATUSES:
        message = N_("Its status must be completed, failed or waiting; not {value}.")
        raise ValueError(message.format(value=preview(status)))
    cost = _field(answer, "cost", int | float, N_("a number of US dollars"))
    if cost is not None and not 0 <= cost < 1e15:
        message = N_("Its cost must be a number of US dollars, 0 or more; not {value}.")
        raise ValueError(message.format(value=preview(cost)))
    return Reply(
        text="".join(said[-1:]) if text is None else text,
        data_json=json_text(answer.get("data")),
        events=events,
        reports_events=events is not None,
        usage=_usage(_field(answer, "usage", dict, N_("an object"))),
        cost=cost,
        status=_STATUSES[status],
        model=_field(answer, "model", str, "text"),
    )


def _events(answer: dict[str, Any]) -> list[Event] | None:
    events, messages = (
        _field(answer, "events", list, N_("a list")),
        _field(answer, "messages", list, N_("a list")),
    )
    if events is not None and messages is not None:
        raise ValueError(N_("It has both events and messages. Give one of them."))
    if messages is not None:
        try:
            events = read_messages(messages)
        except (TypeError, RecursionError) as error:
            raise ValueError(str(error)) from None
    return None if events is None else [event_from_json(fields) for fields in events]


def _usage(usage: dict[str, Any] | None) -> Usage | None:
    """Reads usage that is given in our own buckets, or as a vendor's object."""
    if not usage:
        return None
    if "prompt_tokens" in usage:
        return chat.read_usage(usage)
    if "input_tokens" in usage:
        return responses.read_usage(usage) if "input_tokens_details" in usage else messages.read_usage(usage)
    for name, tokens in usage.items():
        if name not in _BUCKETS:
            message = N_("A field of usage must be one of {choices}; not {value}.")
            raise ValueError(message.format(choices=", ".join(_BUCKETS), value=preview(name)))
        if tokens is not None and token_count(usage, name) != tokens:
            message = N_("Usage's {name} must be a whole number of tokens, not {value}.")
            raise ValueError(message.format(name=name, value=preview(tokens)))
    return Usage(**{name: token_count(usage, name) for name in usage})


def _field(answer: dict[str, Any], name: str, kind: Any, wanted: str) -> Any:
    value = answer.get(name)
    if value is not None and (isinstance(value, bool) or not isinstance(value, kind)):
        message = N_("Its {name} must be {wanted_words}, not {value}.")
        raise ValueError(message.format(name=name, wanted_words=wanted, value=preview(value)))
    return value


def _decoded(body: bytes, charset: str) -> str:
    try:
        return body.decode(charset, "replace").encode("utf-8", "replace").decode()
    except (LookupError, ValueError):
        return body.decode("utf-8", "replace")
