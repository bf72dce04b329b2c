"""How proveout's own requests, those of `chat()` and the judge, are worded in each wire format."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from proveout_common.model_apis.bodies import dig, fields_of, listed
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.message_lists import Fields

# Every API refuses a history in which a call has no result.
_NOT_RUN = "The tool was not run."


@dataclass(frozen=True)
class Wishes:
    """What a request asks of its answer, in no API's terms."""

    output: Literal["schema", "json", "text"] = "text"
    schema: Fields | None = None
    schema_name: str = ""
    temperature: float | None = None
    max_tokens: int | None = None
    # OpenAI's reasoning models take that limit only as max_completion_tokens.
    has_newer_limit: bool = False


class Wording:
    """One wire format, for a caller that writes requests."""

    def user(self, text: str) -> Fields:
        """The conversation's entry for a user's message."""
        return {"role": "user", "content": text}

    def request(self, model: str, system: str, entries: list[Fields], parameters: Fields) -> Fields:
        """A body. `parameters` are more fields for it."""
        raise NotImplementedError

    def parameters(self, wishes: Wishes) -> Fields:
        """The fields that ask for those wishes, as far as the format has any."""
        raise NotImplementedError

    def asks_for_json(self, parameters: Fields) -> bool:
        raise NotImplementedError

    def history(self, answer: Answer) -> list[Fields]:
        """What later requests repeat of an answer, with a result for each of its calls."""
        raise NotImplementedError

    def reason(self, answer: Answer) -> object:
        """Why the model stopped, or None if the server did not say."""
        return answer.ending or "stop"

    def is_answer(self, answer: Answer) -> bool:
        return answer.begun


class _Chat(Wording):
    def request(self, model: str, system: str, entries: list[Fields], parameters: Fields) -> Fields:
        opening = [{"role": "system", "content": system}] if system else []
        return {"model": model} | parameters | {"messages": opening + entries}

    def parameters(self, wishes: Wishes) -> Fields:
        schema = {"name": wishes.schema_name, "strict": True, "schema": wishes.schema}
        forms = {"schema": {"type": "json_schema", "json_schema": schema}, "json": {"type": "json_object"}}
        limit = {"max_completion_tokens" if wishes.has_newer_limit else "max_tokens": wishes.max_tokens}
        return _given(response_format=forms.get(wishes.output), temperature=wishes.temperature, **limit)

    def asks_for_json(self, parameters: Fields) -> bool:
        return dig(parameters, "response_format", "type") in ("json_object", "json_schema")

    def history(self, answer: Answer) -> list[Fields]:
        message = fields_of(dig(answer.entries, 0))
        said = {"role": "assistant", "content": message.get("content") or message.get("refusal") or ""}
        # DeepSeek and OpenRouter need these back. Servers refuse the other fields that they answer with.
        said |= _given(**{key: message.get(key) for key in ("reasoning_content", "reasoning_details")})
        if calls := listed(message.get("tool_calls")):
            said["tool_calls"] = calls
        return [said, *({"role": "tool", "tool_call_id": dig(c, "id"), "content": _NOT_RUN} for c in calls)]

    def reason(self, answer: Answer) -> object:
        choice = dig(answer.body, "choices", 0)
        return "refusal" if dig(choice, "message", "refusal") else dig(choice, "finish_reason")

    def is_answer(self, answer: Answer) -> bool:
        return isinstance(dig(answer.body, "choices", 0, "message"), dict) and answer.ending != "error"


class _Responses(_Chat):
    """It takes parameters as Chat Completions words them too, since a model may send its callers here."""

    def request(self, model: str, system: str, entries: list[Fields], parameters: Fields) -> Fields:
        opening = _given(instructions=system or None)
        return {"model": model, "store": False} | _for_responses(parameters) | opening | {"input": entries}

    def asks_for_json(self, parameters: Fields) -> bool:
        return dig(_for_responses(parameters), "text", "format", "type") in ("json_object", "json_schema")

    def history(self, answer: Answer) -> list[Fields]:
        items = list(map(fields_of, answer.entries))
        kept = [
            i for i in items if i.get("type") != "reasoning" or i.get("encrypted_content") or i.get("content")
        ]
        if len(kept) < len(items):
            # By an id, the server would look for the reasoning that went with it, which it has not stored.
            kept = [{key: value for key, value in item.items() if key != "id"} for item in kept]
        calls = (item for item in kept if item.get("type") in ("function_call", "custom_tool_call"))
        return kept + [
            {"type": f"{call['type']}_output", "call_id": call.get("call_id"), "output": _NOT_RUN}
            for call in calls
        ]

    def reason(self, answer: Answer) -> object:
        parts = (part for item in answer.entries for part in listed(dig(item, "content")))
        return "refusal" if any(dig(part, "type") == "refusal" for part in parts) else answer.ending or "stop"

    def is_answer(self, answer: Answer) -> bool:
        return answer.begun and not answer.has_gap and answer.body.get("status") != "failed"


def _for_responses(parameters: Fields) -> Fields:
    fields = dict(parameters)
    for key in ("max_tokens", "max_completion_tokens"):
        if key in fields:
            fields["max_output_tokens"] = fields.pop(key)
    for key, group, name in (
        ("reasoning_effort", "reasoning", "effort"),
        ("response_format", "text", "format"),
        ("verbosity", "text", "verbosity"),
    ):
        if key in fields:
            fields[group] = fields_of(fields.get(group)) | {name: _flat(fields.pop(key))}
    if "tool_choice" in fields:
        fields["tool_choice"] = _flat(fields["tool_choice"])
    if tools := listed(fields.get("tools")):
        # Responses takes a function to be strict unless it is told otherwise. Chat Completions does not.
        fields["tools"] = [{"strict": False} | _flat(t) if dig(t, "function") else _flat(t) for t in tools]
    return fields


def _flat(value: Any) -> Any:
    """Chat Completions nests a thing's fields under the name of its type, and Responses does not."""
    kind = dig(value, "type")
    return (
        {"type": kind} | value[kind] if isinstance(kind, str) and isinstance(value.get(kind), dict) else value
    )


class _Messages(Wording):
    # The API has no default.
    _MAX_TOKENS = 8192

    def request(self, model: str, system: str, entries: list[Fields], parameters: Fields) -> Fields:
        opening = _given(system=system or None)
        return {"model": model, "max_tokens": self._MAX_TOKENS} | parameters | opening | {"messages": entries}

    def parameters(self, wishes: Wishes) -> Fields:
        output = {"format": {"type": "json_schema", "schema": wishes.schema}}
        return _given(
            max_tokens=wishes.max_tokens,
            output_config=output if wishes.output == "schema" else None,
            temperature=wishes.temperature,
        )

    def asks_for_json(self, parameters: Fields) -> bool:
        return dig(parameters, "output_config", "format") is not None

    def history(self, answer: Answer) -> list[Fields]:
        # Thinking blocks go back as they came, but an empty text or message is refused.
        blocks = listed(dig(answer.entries, 0, "content"))
        kept = [block for block in blocks if dig(block, "type") != "text" or dig(block, "text")]
        calls = (block for block in kept if dig(block, "type") == "tool_use")
        results = [{"type": "tool_result", "tool_use_id": c.get("id"), "content": _NOT_RUN} for c in calls]
        return _turns("content", assistant=kept, user=results)

    def reason(self, answer: Answer) -> object:
        return answer.body.get("stop_reason")


class _Gemini(Wording):
    def user(self, text: str) -> Fields:
        return {"role": "user", "parts": [{"text": text}]}

    def request(self, model: str, system: str, entries: list[Fields], parameters: Fields) -> Fields:
        opening = {"systemInstruction": {"parts": [{"text": system}]}} if system else {}
        return parameters | opening | {"contents": entries}

    def parameters(self, wishes: Wishes) -> Fields:
        config = _given(
            responseMimeType=None if wishes.output == "text" else "application/json",
            responseJsonSchema=wishes.schema if wishes.output == "schema" else None,
            temperature=wishes.temperature,
            maxOutputTokens=wishes.max_tokens,
        )
        return _given(generationConfig=config or None)

    def asks_for_json(self, parameters: Fields) -> bool:
        config = fields_of(parameters.get("generationConfig") or parameters.get("generation_config"))
        return "application/json" in (config.get("responseMimeType"), config.get("response_mime_type"))

    def history(self, answer: Answer) -> list[Fields]:
        # A part's signature must go back as it came.
        parts = [part for part in listed(dig(answer.entries, 0, "parts")) if part != {"text": ""}]
        calls = (call for part in parts if (call := fields_of(dig(part, "functionCall"))))
        results = [
            {"functionResponse": _given(id=c.get("id"), name=c.get("name"), response={"error": _NOT_RUN})}
            for c in calls
        ]
        return _turns("parts", model=parts, user=results)

    def reason(self, answer: Answer) -> object:
        return answer.ending or dig(answer.body, "candidates", 0, "finishReason")


class _Converse(Wording):
    def user(self, text: str) -> Fields:
        return {"role": "user", "content": [{"text": text}]}

    def request(self, model: str, system: str, entries: list[Fields], parameters: Fields) -> Fields:
        # The roles must take turns.
        messages: list[Fields] = []
        for entry in entries:
            if messages and messages[-1]["role"] == entry["role"]:
                messages[-1] = entry | {"content": messages[-1]["content"] + entry["content"]}
            else:
                messages.append(entry)
        return parameters | ({"system": [{"text": system}]} if system else {}) | {"messages": messages}

    def parameters(self, wishes: Wishes) -> Fields:
        schema = {"jsonSchema": {"name": wishes.schema_name, "schema": json.dumps(wishes.schema)}}
        output = {"textFormat": {"type": "json_schema", "structure": schema}}
        return _given(
            inferenceConfig=_given(temperature=wishes.temperature, maxTokens=wishes.max_tokens) or None,
            outputConfig=output if wishes.output == "schema" else None,
        )

    def asks_for_json(self, parameters: Fields) -> bool:
        return dig(parameters, "outputConfig", "textFormat") is not None

    def history(self, answer: Answer) -> list[Fields]:
        blocks = [block for block in listed(dig(answer.entries, 0, "content")) if block != {"text": ""}]
        calls = (call for block in blocks if (call := fields_of(dig(block, "toolUse"))))
        results = [
            {"toolResult": {"toolUseId": call.get("toolUseId"), "content": [{"text": _NOT_RUN}]}}
            for call in calls
            if call.get("type") != "server_tool_use"
        ]
        return _turns("content", assistant=blocks, user=results)


WORDINGS: dict[str, Wording] = {
    "chat": _Chat(),
    "responses": _Responses(),
    "messages": _Messages(),
    "gemini": _Gemini(),
    "converse": _Converse(),
}


def _given(**fields: Any) -> Fields:
    return {key: value for key, value in fields.items() if value is not None}


def _turns(key: str, **by_role: list[Any]) -> list[Fields]:
    """An entry for each role that has anything to say."""
    return [{"role": role, key: parts} for role, parts in by_role.items() if parts]
