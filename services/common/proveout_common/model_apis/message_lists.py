"""Reads the message lists of model APIs and agent frameworks as events.

Every message and every part of one is of a known kind, or is reported as unread: it could be a tool call.
What a model wrote inside a known kind, such as arguments that are not JSON, is kept as it came.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from proveout_common.matching.previews import preview
from proveout_common.model_apis.bodies import dig, parse
from proveout_common.model_apis.responses import CUT_SHORT, abnormal, why_stopped
from proveout_common.text.i18n import N_

Fields = dict[str, Any]

UNREAD = "unread"
_ROLES = {
    **dict.fromkeys(("user", "human", "user_input"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "model_output", "message"), "assistant"),
    **dict.fromkeys(("system", "developer", "system_input"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_TEXT_BLOCKS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_FAILED = ("failed", "error", "incomplete")
# Where a typed item keeps a call's input and its result, in order of preference.
_INPUTS = ("input", "args", "action", "actions", "operation", "code", "queries")
_OUTPUTS = ("output", "outputs", "results", "result")
_BOOKKEEPING = ("type", "id", "name", "call_id", "status", "caller", "created_by", "signature")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Tools that have no name but their item's type, as in `web_search_call`.
_BUILT_IN_TOOLS = _names(
    "apply_patch clock code_execution code_interpreter computer file_search google_maps google_search "
    "image_generation local_shell processing retrieval shell tool_search url_context video_metadata "
    "video_read web_search"
)
# Media, and settings that travel among the messages. They make no event.
_SILENT_TYPES = _names(
    "audio audio_url container_upload document file image image_url input_audio input_file input_image media "
    "output_audio search_result text-plain video video_url redacted_thinking additional_tools fallback "
    "compaction_trigger configuration_update current_time_reminder mcp_approval_response mcp_list_tools "
    "mcp_tool_listing reasoning_deadline tool_addition tool_removal"
)
_SILENT_PART_KEYS = _names(
    "audio_metadata audio_transcription cache_point document document_metadata file_data image "
    "guard_content image_metadata inline_data media_processing media_resolution part_metadata "
    "speech_metadata spreadsheet_metadata thought thought_signature video video_metadata"
)
_SILENT_PART_KINDS = _names(
    "capability capability-load-delta file instruction instruction-baseline instruction-delta "
    "instruction-digest model-settings-delta tool-availability-delta"
)
# The lists and objects that an assistant's message may have when nothing shows where it keeps its calls.
_MESSAGE_KEYS = _names(
    "content parts tool_calls function_call annotations audio cache_control citations extra_content images "
    "logprobs metadata provider_specific_fields reasoning reasoning_details thinking_blocks usage "
    "additional_kwargs invalid_tool_calls response_metadata tool_call_chunks usage_metadata"
)
# How Pydantic AI and Gemini say that a call ended.
_OUTCOMES = {
    **dict.fromkeys(("success", "OUTCOME_OK"), "completed"),
    **dict.fromkeys(("failed", "retried", "OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED"), "failed"),
    **dict.fromkeys(("denied", "skipped"), "rejected"),
}
_CAPITAL = re.compile("[A-Z]")


def read_messages(messages: Iterable[object]) -> list[Fields]:
    """The fields of each event, in order. Raises TypeError or ValueError for what is not understood."""
    events: list[Fields] = []
    names: dict[str, str] = {}
    ending = ""
    for position, message in enumerate(messages):
        fields = _mapping(message)
        if fields is None:
            problem = N_("Message {number} must be a mapping or an SDK's object: {given}.")
            raise TypeError(problem.format(number=position, given=preview(message)))
        if not any(key in fields for key in ("role", "type", "parts")):
            problem = N_("Message {number} has neither a role nor a type: {given}.")
            raise ValueError(problem.format(number=position, given=preview(fields)))
        # LangChain says "success" for a result whose author said nothing.
        if "status" not in getattr(message, "model_fields_set", ["status"]):
            fields.pop("status", None)
        ending = _ending(fields)
        for event in _entry(fields):
            if event["type"] == UNREAD:
                raise ValueError(
                    N_(
                        "Message {number} has {given}. It may hold a tool call, so it cannot be passed over. "
                        "Take it out, or report what happened as events."
                    ).format(number=position, given=event["text"])
                )
            if event["type"] == "action.called":
                names[event["call_id"]] = event["name"]
            elif event["type"] == "action.result" and event["call_id"]:
                event["name"] = names.get(event["call_id"], event["name"])
            events.append(event)
    if ending:
        events.append({"type": "error", "name": CUT_SHORT, "text": why_stopped(ending)})
    return events


def read_entries(entries: Iterable[object]) -> list[Fields]:
    """The events of a conversation on the wire. What is not understood is an event of the type UNREAD."""
    events: list[Fields] = []
    for entry in entries:
        try:
            fields = _mapping(entry)
            events += _entry(fields) if fields else [_unread("an entry that is no object", entry)]
        except RecursionError:
            events.append(_unread("an entry that is nested too deeply", None))
    return events


def read_answer(message: Mapping[str, Any]) -> tuple[list[Fields], bool]:
    """The events of the message that a model's API answered with, and whether all of it was understood."""
    events = list(_assistant(_mapping(message) or {}))
    understood = [event for event in events if event["type"] != UNREAD]
    return understood, len(understood) == len(events)


def _ending(message: Fields) -> str:
    """Why its model stopped, if it says so and that is no normal end."""
    message = _mapping(message.get("kwargs") or message.get("data")) or message
    said = (_mapping(message.get("response_metadata")) or {}) | message
    reason = _first(said, ("finish_reason", "stop_reason", "stopReason", "done_reason"))
    is_incomplete = said.get("status") == "incomplete" and said.get("type") in ("message", "reasoning", "ai")
    return abnormal(getattr(reason, "value", reason) or ("incomplete" if is_incomplete else ""))


def _entry(entry: Fields) -> Iterator[Fields]:
    kind = str(entry.get("type", ""))
    # LangChain's two ways to store a message.
    if (inner := _mapping(entry.get("kwargs" if kind == "constructor" else "data"))) and "content" in inner:
        entry, kind = inner, str(inner.get("type", kind))
    if "raw_item" in entry:
        yield from _run_item(kind, _mapping(entry["raw_item"]) or {})
    elif entry.get("kind") in ("request", "response") and isinstance(entry.get("parts"), list | tuple):
        for part in entry["parts"]:
            yield from _pydantic_ai_part(_mapping(part) or {})
    elif not kind:
        yield from _message(str(entry.get("role", "user")), entry)
    elif (speaker := kind.removesuffix("MessageChunk").lower()) in (*_ROLES, "chat") and "content" in entry:
        yield from _message(str(entry.get("role", speaker)), entry)
    elif "role" in entry and entry.keys() & {"content", "parts", "tool_calls", "function_call"}:
        yield from _message(str(entry["role"]), entry)
    else:
        yield from _item(entry)


def _message(speaker: str, message: Fields) -> Iterator[Fields]:
    role = _ROLES.get(speaker)
    if role is None:
        yield _unread("an unknown role", speaker)
    elif role == "tool" and "parts" not in message:
        output = _flattened(message.get("content"))
        status = _status(message, output, is_reported=message.get("status") == "completed")
        yield _result(message.get("tool_call_id"), _first(message, ("name", "tool_name")), output, status)
    elif role == "assistant":
        yield from _assistant(message)
        if message.get("type") != "message" and not message.get("tool_calls"):
            for key, value in message.items():
                if key not in _MESSAGE_KEYS and (_mapping(value) or _listed(value)):
                    yield _unread("an unknown field", {key: value})
    else:
        yield from _content(role, message.get("content"))
        yield from _content(role, message.get("parts"))
        yield from _listed_calls(message)


def _assistant(message: Fields) -> Iterator[Fields]:
    # LangChain keeps there what the vendor sent beside the content.
    vendors = _mapping(message.get("additional_kwargs")) or {}
    said = vendors | message
    yield from _said(
        "thinking", said.get("reasoning_content") or said.get("reasoning") or said.get("thinking")
    )
    calls = list(_listed_calls(message)) or list(_listed_calls(vendors))
    # LangChain lists a call again that the content has as a block.
    listed = {(call.get("call_id"), call.get("name")) for call in calls}
    for content in (vendors.get("tool_outputs"), message.get("content"), message.get("parts")):
        for event in _content("assistant", content):
            if event["type"] != "action.called" or (event["call_id"], event["name"]) not in listed:
                yield event
    yield from _spoken("assistant", said.get("refusal"))
    yield from calls
    if any(not dig(piece, "name") for piece in _listed(message.get("tool_call_chunks"))):
        yield _unread("a piece of a streamed call", message["tool_call_chunks"])


def _listed_calls(message: Fields) -> Iterator[Fields]:
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list | tuple):
        yield _unread("tool_calls that are not a list", calls)
    older = [message["function_call"]] if message.get("function_call") else []
    # LangChain sets apart those whose arguments or name the model got wrong.
    invalid = [{"name": ""} | (_mapping(call) or {}) for call in _listed(message.get("invalid_tool_calls"))]
    for each in (*_listed(calls), *invalid, *older):
        call = _mapping(each) or {}
        tool = _mapping(call.get("function") or call.get("custom")) or call
        yield from _call(call.get("id"), tool, _input(tool))


def _content(role: str, content: object) -> Iterator[Fields]:
    # Citations split an assistant's text in mid-sentence.
    joint = "" if role == "assistant" else "\n"
    pieces: list[str] = []
    for part in content if isinstance(content, list | tuple) else [content]:
        if (text := _text_of(part)) is not None:
            pieces.append(text)
        elif part is not None and (events := list(_block(part))):
            yield from _spoken(role, joint.join(pieces))
            yield from events
            pieces = []
    yield from _spoken(role, joint.join(pieces))


def _block(part: object) -> Iterator[Fields]:
    block = _mapping(part)
    if block is None:
        yield _unread("content that is neither text nor a block", part)
    elif "type" in block:
        yield from _item(block)
    else:
        yield from _keyed_part(snake_case(block))


def _item(item: Fields) -> Iterator[Fields]:
    """Reads anything that has a type: a content block, an item of Responses, or a step of Gemini."""
    kind = str(item["type"])
    if (text := _text_of(item)) is not None:
        yield from _spoken("assistant", text)
    elif kind == "message":
        yield from _content("assistant", item.get("content"))
    elif kind in ("thinking", "reasoning", "reasoning_content", "thought"):
        yield from _said("thinking", _texts(item.get(kind) or item.get("content") or item.get("summary")))
    elif kind == "compaction":
        yield {"type": "compaction", "text": _texts(item.get("content"))}
    elif kind == "non_standard":
        yield from _block(item.get("value"))
    elif kind == "mcp_approval_request":
        yield from _request(item.get("id"), item)
    elif kind.endswith(("tool_use", "_call")) or kind == "program":
        yield from _typed_call(kind, item)
    elif kind.endswith(("tool_result", "_call_output")) or (
        kind.endswith(("_result", "_output")) and "call_id" in item
    ):
        yield _typed_result(kind, item)
    elif kind not in _SILENT_TYPES and not (kind in _TEXT_BLOCKS and len(item) == 1):
        yield _unread("a part of an unknown type", item)


def _typed_call(kind: str, item: Fields) -> Iterator[Fields]:
    call_id, tool = item.get("call_id") or item.get("id"), kind.removesuffix("_call")
    if tool in _BUILT_IN_TOOLS or kind == "program":
        item = {"name": tool} | item
    if (given := _input(item)) is None:
        given = {key: value for key, value in item.items() if key not in (*_BOOKKEEPING, *_OUTPUTS)} or None
    yield from _call(call_id, item, given)
    # A tool that the vendor runs has no call_id, and its result is in the same item.
    output = item.get("error") or _first(item, _OUTPUTS)
    ended = item.get("status") in ("completed", *_FAILED) or output is not None
    if ended and (tool in _BUILT_IN_TOOLS or tool == "mcp") and not item.get("call_id"):
        yield _result(call_id, item.get("name"), _flattened(output), _status(item, output, is_reported=True))


def _typed_result(kind: str, item: Fields) -> Fields:
    output = _first(item, ("content", *_OUTPUTS, "tools"))
    # The `status` of most items is about the item, not about the tool. Anthropic's own tools mark each error.
    is_reported = (
        (kind.endswith("_tool_result") and "tool_use_id" in item)
        or (kind == "apply_patch_call_output" and item.get("status") == "completed")
        or bool(_exit_codes(output))
    )
    call_id = _first(item, ("tool_use_id", "tool_call_id", "call_id", "id"))
    return _result(call_id, item.get("name"), _flattened(output), _status(item, output, is_reported))


def _keyed_part(part: Fields) -> Iterator[Fields]:
    """A part of Gemini's or a block of Bedrock's, whose key says what it is."""
    for key, value in part.items():
        body = snake_case(_mapping(value) or {})
        call_id = _first(body, ("id", "tool_use_id"))
        if key in ("function_call", "tool_use"):
            yield from _call(call_id, body, _input(body) or {})
        elif key == "tool_call":
            tool = _first(body, ("tool_name", "tool_type"))
            yield from _call(call_id, {"name": getattr(tool, "value", tool)}, body.get("args"))
        elif key == "executable_code":
            yield from _call(call_id, {"name": "code_execution"}, body.get("code"))
        elif key in ("function_response", "tool_response"):
            status = "failed" if dig(body, "response", "error") else "unknown"
            yield _result(call_id, body.get("name"), body.get("response"), status)
        elif key == "code_execution_result":
            yield _result(call_id, "code_execution", body.get("output"), _outcome(body))
        elif key == "tool_result":
            yield _result(call_id, "", _flattened(body.get("content")), _status(body, None))
        elif key == "reasoning_content":
            yield from _said("thinking", dig(body, "reasoning_text", "text"))
        elif key == "citations_content":
            yield from _spoken("assistant", _texts(body.get("content")))
        elif key == "text" and isinstance(value, str):
            yield from _said("thinking", value) if part.get("thought") else _spoken("assistant", value)
        elif key not in _SILENT_PART_KEYS:
            yield _unread("a part of an unknown kind", {key: value})


def _pydantic_ai_part(part: Fields) -> Iterator[Fields]:
    kind, content = str(part.get("part_kind")).removeprefix("builtin-"), part.get("content")
    call_id, tool = part.get("tool_call_id"), part.get("tool_name")
    if kind == "tool-call":
        yield from _call(call_id, {"name": tool}, _decoded(part.get("args", {})))
    elif kind == "tool-return":
        yield _result(call_id, tool, content, _outcome(part))
    elif kind == "retry-prompt" and tool:
        yield _result(call_id, tool, content, "failed")
    elif kind in ("system-prompt", "retry-prompt", "retry-feedback"):
        yield from _spoken("system", _texts(content))
    elif kind in ("user-prompt", "text"):
        yield from _spoken("assistant" if kind == "text" else "user", _texts(content))
    elif kind == "speech":
        yield from _spoken(str(part.get("speaker")), part.get("transcript"))
    elif kind == "thinking":
        yield from _said("thinking", content)
    elif kind == "compaction":
        yield {"type": "compaction", "text": _texts(content)}
    elif kind not in _SILENT_PART_KINDS:
        yield _unread("a part of an unknown kind", part)


def _run_item(kind: str, raw: Fields) -> Iterator[Fields]:
    """An item of the OpenAI Agents SDK, which wraps one of the Responses API."""
    if not raw.keys() & {"role", "type"}:
        yield _unread("a raw_item of an unknown kind", raw)
    elif kind == "tool_approval_item":
        yield from _request(raw.get("call_id") or raw.get("id"), raw)
    else:
        yield from _entry(raw)


def _call(call_id: object, tool: Fields, given: object) -> Iterator[Fields]:
    name = tool.get("name")
    yield {
        "type": "action.called",
        "call_id": str(call_id or ""),
        "name": str(name or "unknown"),
        "input": given,
    }
    if not isinstance(name, str):
        yield _unread("a tool call with no name", tool)


def _request(call_id: object, tool: Fields) -> Iterator[Fields]:
    name = str(tool.get("name") or "")
    yield {"type": "input.requested", "call_id": str(call_id or ""), "name": name, "input": _input(tool)}


def _input(tool: Fields) -> object:
    key = next((key for key in ("arguments", *_INPUTS) if key in tool), "")
    return _decoded(tool[key]) if key in ("arguments", "args") else tool.get(key)


def _result(call_id: object, name: object, output: object, status: str) -> Fields:
    return {
        "type": "action.result",
        "call_id": str(call_id or ""),
        "name": str(name or ""),
        "output": output,
        "status": status,
    }


def _status(result: Fields, output: object, is_reported: bool = False) -> str:
    """How a call ended. `is_reported` says that a result of this kind would show a failure."""
    if (
        result.get("is_error")
        or result.get("error")
        or result.get("status") in _FAILED
        or str(dig(_mapping(output), "type")).endswith("_error")
        or any(code != 0 for code in _exit_codes(output))
    ):
        return "failed"
    went_well = is_reported or result.get("is_error") is False or result.get("status") == "success"
    return "completed" if went_well else "unknown"


def _outcome(result: Fields) -> str:
    outcome = result.get("outcome")
    return _OUTCOMES.get(str(getattr(outcome, "value", outcome)), "unknown")


def _exit_codes(output: object) -> list[object]:
    """Those of the commands that a vendor's shell or code tool ran. One that timed out has None."""
    ran = [fields for each in _listed(output) or [output] if (fields := _mapping(each))]
    return [
        fields["return_code"] if "return_code" in fields else dig(fields, "outcome", "exit_code")
        for fields in ran
        if "stdout" in fields and ("return_code" in fields or dig(fields, "outcome", "type"))
    ]


def _unread(what: str, value: object) -> Fields:
    return {"type": UNREAD, "text": f"{what}: {preview(value)}"}


def _spoken(role: str, text: object) -> Iterator[Fields]:
    if role == "system":
        return _said("context.injected", text)
    return _said("message", text, role="assistant" if role == "assistant" else "user")


def _said(kind: str, text: object, **more: str) -> Iterator[Fields]:
    if text and isinstance(text, str):
        yield {"type": kind, "text": text, **more}


def _text_of(part: object) -> str | None:
    """None unless the part is text and nothing else."""
    if isinstance(part, str):
        return part
    block = _mapping(part) or {}
    is_text = block.get("type") in _TEXT_BLOCKS or block.keys() == {"text"}
    text = block.get("text") if is_text else block.get("refusal") if block.get("type") == "refusal" else None
    return text if isinstance(text, str) else None


def _texts(parts: object) -> str:
    return "\n\n".join(filter(None, map(_text_of, _listed(parts) or [parts])))


def _flattened(output: object) -> object:
    """A result that is a list of text blocks is their text."""
    texts = [text for text in map(_text_of, _listed(output)) if text is not None]
    return "\n".join(texts) if texts and len(texts) == len(_listed(output)) else output


def _decoded(arguments: object) -> object:
    if not isinstance(arguments, str):
        return arguments
    try:
        return parse(arguments.strip() or "{}")
    except ValueError:
        return arguments


def _first(item: Fields, keys: tuple[str, ...]) -> object:
    return next((item[key] for key in keys if key in item), None)


def _listed(values: object) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else []


def snake_case(fields: Fields) -> Fields:
    return {_CAPITAL.sub(r"_\g<0>", str(key)).lower(): value for key, value in fields.items()}


def _mapping(value: Any) -> Fields | None:
    """The fields that are not None. SDKs hand over their objects at any depth of a list that a user built."""
    if type(value) is dict:
        return {key: item for key, item in value.items() if item is not None}
    if isinstance(value, type):
        return None
    if callable(getattr(value, "model_dump", None)):
        value = value.model_dump(exclude_none=True, warnings=False)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if not isinstance(value, Mapping):
        return None
    return {key: item for key, item in value.items() if item is not None}
