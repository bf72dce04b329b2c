"""A bare model as an agent, through OpenAI's Chat Completions or Anthropic's Messages."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Protocol

from proveout_common.matching.previews import preview
from proveout_common.model_apis.bodies import decode, dig, json_text
from proveout_common.model_apis.formats import chat, messages
from proveout_common.model_apis.message_lists import read_answer
from proveout_common.model_apis.responses import (
    abnormal,
    part_thinking,
    why_stopped,
)
from proveout_common.model_apis.upstream import VENDORS, resolve, upstream_for
from proveout_common.results.events import event_from_json
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, TURN_STATUS_FAILED, Event, Reply, Usage
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.endpoint import Endpoint, Response, refuse_files
from proveout_runner.attempt.agent import AgentContext

Json = dict[str, Any]

# Anthropic's API has no default.
_MAX_TOKENS = 8192
# Both APIs refuse a history in which a call has no result.
_NOT_RUN = "The tool was not run."


@dataclass(frozen=True)
class Answer:
    """A model's answer, in the same form for both APIs."""

    message: Json
    # What later requests repeat of it.
    history: list[Json]
    usage: Usage
    # As the server gave it, if it did.
    ending: object
    model: str


class Api(Protocol):
    """How one API words a request and its answer."""

    def request(self, system: str, messages: list[Json], parameters: Json) -> Json: ...

    def answer(self, body: Any) -> Answer | None:
        """The answer in a response's body. None if the body holds none."""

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
        usage = chat.read_usage(body.get("usage"))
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
        usage = messages.read_usage(body.get("usage"))
        return Answer(message, history, usage, body.get("stop_reason"), str(body.get("model") or ""))

    def is_structured(self, parameters: Json) -> bool:
        return dig(parameters, "output_config", "format") is not None


APIS: dict[str, Api] = {"openai": _OpenAi(), "anthropic": _Anthropic()}


class ChatAgent:
    """Posts each turn to the experiment's model, and keeps each session's history."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._model = context.experiment.model
        if not self._model:
            message = N_("chat(...) needs a model. Name it in the experiment: Experiment(..., model=...).")
            raise Fault("no-model", message, scope=FAILURE_SCOPE_EXPERIMENT)
        options = context.experiment.agent.chat
        upstream = upstream_for(self._model, options.base_url, options.api_key_env, options.api)
        destination = resolve(upstream, context.environ)
        vendor = VENDORS[upstream.vendor]
        url = destination.chat_url(vendor)
        self._endpoint = Endpoint(context, url, options, destination.key_variable)
        self._headers = vendor.headers(destination.key)
        self._api = APIS[vendor.name]
        self._system = options.system
        self._parameters: Json = json.loads(options.parameters_json or "{}")
        self._histories: defaultdict[int, list[Json]] = defaultdict(list)

    async def set_up(self) -> None:
        """Does nothing: the agent uses no sandbox."""

    async def reply(self, send: Send, turn: int) -> Reply:
        refuse_files(send, "chat")
        messages = [*self._histories[send.session], {"role": "user", "content": send.message}]
        request = {"model": self._model} | self._api.request(self._system, messages, self._parameters)
        answer = await self._endpoint.post(request, self._headers, self._read)
        # Only now, so that a turn which is retried or given up leaves no trace.
        self._histories[send.session] = messages + answer.history
        prompt = "\n".join([self._system, *(str(m["content"]) for m in messages if m["role"] == "user")])
        reply = reply_of(answer, structured=self._api.is_structured(self._parameters), prompt=prompt)
        reply.duration = self._endpoint.seconds
        prices = self._context.prices
        if (
            prices.cost(self._model, reply.usage) is None
            and prices.cost(answer.model, reply.usage) is not None
        ):
            # The experiment's name for it is an alias, such as a deployment's.
            reply.model = answer.model
        return reply

    def _read(self, response: Response) -> Answer:
        body = decode(response.body)
        if answer := self._api.answer(body):
            return answer
        if dig(body, "error"):
            raise self._endpoint.refusal(response)
        start = preview(response.body[:1000].decode("utf-8", "replace"))
        message = N_("It is no answer of a model, so check base_url and api. It begins {start}.")
        raise ValueError(message.format(start=start))


def reply_of(answer: Answer, *, structured: bool, prompt: str = "") -> Reply:
    """The reply for a model's answer. With `structured`, its text is also read as data.

    A tag that `prompt` names is part of the answer, and not taken for thinking.
    """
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
    """Gives thinking that the server left in the first text its own events, and says whether it ended."""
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
