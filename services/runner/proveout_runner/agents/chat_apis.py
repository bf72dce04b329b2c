"""A conversation in OpenAI's Chat Completions and in Anthropic's Messages."""

from dataclasses import dataclass
from typing import Any, Protocol

from proveout_common.model_apis.bodies import decode, dig, json_text
from proveout_common.model_apis.responses import (
    abnormal,
    chat_usage,
    messages_usage,
    part_thinking,
    why_stopped,
)
from proveout_common.results.events import event_from_json
from proveout_common.results.message_lists import read_answer
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import TURN_STATUS_FAILED, Event, Reply, Usage

Json = dict[str, Any]

# Anthropic's API has no default.
_MAX_TOKENS = 8192
# Both APIs refuse a history in which a call has no result.
_NOT_RUN = "The tool was not run."


@dataclass(frozen=True)
class Answer:
    message: Json
    # What later requests repeat of it.
    history: list[Json]
    usage: Usage
    # As the server gave it, if it did.
    ending: object
    model: str


class Api(Protocol):
    def request(self, system: str, messages: list[Json], parameters: Json) -> Json: ...

    def answer(self, body: Any) -> Answer | None:
        """None if the body holds none."""

    def is_structured(self, parameters: Json) -> bool:
        """Whether the parameters ask for JSON."""


class _OpenAi:
    def request(self, system: str, messages: list[Json], parameters: Json) -> Json:
        opening = [{"role": "system", "content": system}] if system else []
        return parameters | {"messages": opening + messages}

    def answer(self, body: Any) -> Answer | None:
        message, ending = dig(body, "choices", 0, "message"), dig(body, "choices", 0, "finish_reason")
        if not isinstance(message, dict) or ending == "error":
            return None
        said = {"role": "assistant", "content": message.get("content") or message.get("refusal") or ""}
        history = [said]
        if isinstance(calls := message.get("tool_calls"), list) and calls:
            said["tool_calls"] = calls
            history += [{"role": "tool", "tool_call_id": dig(c, "id"), "content": _NOT_RUN} for c in calls]
        ending = "refusal" if message.get("refusal") else ending
        usage = chat_usage(body.get("usage"))
        return Answer(message | {"role": "assistant"}, history, usage, ending, str(body.get("model") or ""))

    def is_structured(self, parameters: Json) -> bool:
        return dig(parameters, "response_format", "type") in ("json_object", "json_schema")


class _Anthropic:
    def request(self, system: str, messages: list[Json], parameters: Json) -> Json:
        opening = {"system": system} if system else {}
        return {"max_tokens": _MAX_TOKENS} | parameters | opening | {"messages": messages}

    def answer(self, body: Any) -> Answer | None:
        if not isinstance(blocks := dig(body, "content"), list):
            return None
        # Thinking blocks go back as they came, but an empty text or message is refused.
        kept = [block for block in blocks if dig(block, "type") != "text" or dig(block, "text")]
        message = {"role": "assistant", "content": kept}
        results = [
            {"type": "tool_result", "tool_use_id": block.get("id"), "content": _NOT_RUN}
            for block in kept
            if dig(block, "type") == "tool_use"
        ]
        history = [entry for entry in (message, {"role": "user", "content": results}) if entry["content"]]
        usage = messages_usage(body.get("usage"))
        return Answer(message, history, usage, body.get("stop_reason"), str(body.get("model") or ""))

    def is_structured(self, parameters: Json) -> bool:
        return dig(parameters, "output_config", "format") is not None


APIS: dict[str, Api] = {"openai": _OpenAi(), "anthropic": _Anthropic()}


def reply_of(answer: Answer, *, structured: bool, prompt: str = "") -> Reply:
    understood, is_whole = read_answer(answer.message)
    events, is_finished = _parted([event_from_json(fields) for fields in understood], prompt)
    reply = Reply(
        text="\n\n".join(event.text for event in events if event.type == "message"),
        events=events,
        reports_events=is_whole,
        usage=answer.usage if answer.usage.ListFields() else None,
    )
    if structured:
        reply.data_json = json_text(decode(reply.text.encode()))
    if failure := _failure(answer.ending, reply, is_finished=is_finished):
        reply.status = TURN_STATUS_FAILED
        reply.events.add(type="error", text=failure)
    return reply


def _parted(events: list[Event], prompt: str) -> tuple[list[Event], bool]:
    """Thinking that the server left in the first text gets its own events. Also whether it came to an end."""
    types = [event.type for event in events]
    if "message" not in types:
        return events, True
    first = types.index("message")
    text = events[first].text
    may_be_open = "thinking" not in types and decode(text.encode()) is None
    parted = part_thinking(text, may_be_open=may_be_open, prompt=prompt)
    own = [Event(type="thinking", text=thought.strip()) for thought in parted.thoughts if thought.strip()]
    if parted.answer:
        events[first].text = parted.answer
        own.append(events[first])
    return [*events[:first], *own, *events[first + 1 :]], parted.is_finished


def _failure(ending: object, reply: Reply, *, is_finished: bool) -> str:
    if reason := abnormal(ending):
        return why_stopped(reason)
    if not is_finished:
        return N_("The model stopped while it was thinking.")
    if not ending and all(event.type == "thinking" for event in reply.events):
        return N_("The model gave no answer, and no reason.")
    return ""
