"""Reads a span as a tool's run or a model request, by OpenTelemetry's GenAI conventions or OpenInference."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from proveout_common.model_apis.bodies import dig, fields_of, listed, parse, short_text, token_count
from proveout_protos.model_pb2 import Span, Usage

_OPENINFERENCE = "openinference.span.kind"
# What OpenInference puts in place of content that it was told to hide.
_HIDDEN = "__REDACTED__"
# For each bucket, the attributes that may hold it. The first that is there counts.
_TOKENS = {
    "input": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "cache_read": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "reasoning": ("gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning"),
}
_MODELS = ("gen_ai.response.model", "llm.model_name", "embedding.model_name", "gen_ai.request.model")
_CALL_ID = re.compile(r"(llm\.output_messages\.\d+\.message\.tool_calls\.\d+\.tool_call)\.id")
_RESULT_ID = re.compile(r"(llm\.input_messages\.\d+\.message)\.tool_call_id")


class ToolUse(NamedTuple):
    """A call and its result. The input and the output are None where they were not recorded."""

    call_id: str
    name: str
    input: Any
    output: Any = None
    status: str = "unknown"


@dataclass(eq=False)
class ReadSpan:
    """A span with its attributes parsed."""

    span: Span

    def __post_init__(self) -> None:
        self._attributes = fields_of(_decoded(self.span.attributes_json))

    @property
    def source(self) -> tuple[bool, str]:
        """What tells apart the spans that two instrumentations make of one thing."""
        return _OPENINFERENCE in self._attributes, self.span.name

    @property
    def model(self) -> str:
        return short_text(self._first(*_MODELS))

    @property
    def response_id(self) -> str:
        return short_text(self._first("gen_ai.response.id"))

    def usage(self) -> Usage | None:
        counts = {name: token_count(self._first(*keys)) for name, keys in _TOKENS.items()}
        if (given := counts["input"]) is None and counts["output"] is None:
            return None
        # Both conventions count the cache within the input. A smaller input shows that this span does not.
        cached = (counts["cache_read"] or 0) + (counts["cache_write"] or 0)
        if given is not None and given >= cached:
            counts["input"] = given - cached
        return Usage(**counts, requests=1)

    def tool_use(self) -> ToolUse:
        """What a tool's span says of its run. The name is empty if it gives none."""
        call_id = self.span.call_id
        name = short_text(self._first("gen_ai.tool.name", "tool.name"))
        given = _decoded(self._first("gen_ai.tool.call.arguments", "input.value"))
        output = _decoded(self._first("gen_ai.tool.call.result", "output.value"))
        has_failed = self.span.failed or "error.type" in self._attributes or dig(output, "isError") is True
        # LangChain's tools give a whole message, which may tell of an error that the tool handled.
        if dig(output, "type") == "tool" and (answered := short_text(dig(output, "data", "tool_call_id"))):
            has_failed |= dig(output, "data", "status") == "error"
            call_id, output = call_id or answered, dig(output, "data", "content")
        # A call that is put off, as for approval, ends with neither an error nor a result.
        status = "failed" if has_failed else "unknown" if output is None else "completed"
        return ToolUse(call_id, name, given, output, status)

    def calls_asked_for(self) -> Iterator[ToolUse]:
        """The calls in a model's answer."""
        for part in self._parts("gen_ai.output.messages", "tool_call"):
            yield ToolUse(
                short_text(part.get("id")), short_text(part.get("name")), _decoded(part.get("arguments"))
            )
        for call_id, at in self._flattened(_CALL_ID):
            name, given = self._first(f"{at}.function.name"), self._first(f"{at}.function.arguments")
            yield ToolUse(call_id, short_text(name), _decoded(given))

    def results_sent(self) -> Iterator[tuple[str, Any]]:
        """The results in a model's prompt, each with its call's id."""
        for part in self._parts("gen_ai.input.messages", "tool_call_response"):
            yield short_text(part.get("id")), part.get("response", part.get("result"))
        for call_id, at in self._flattened(_RESULT_ID):
            yield call_id, self._first(f"{at}.content")

    def _first(self, *keys: str) -> Any:
        return next(
            (value for value in map(self._attributes.get, keys) if value not in (None, _HIDDEN)), None
        )

    def _parts(self, key: str, kind: str) -> list[dict[str, Any]]:
        messages = listed(_decoded(self._attributes.get(key)))
        return [part for each in messages for part in listed(dig(each, "parts")) if dig(part, "type") == kind]

    def _flattened(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
        """The value of each attribute that matches, with the start of the names of those beside it."""
        for key, value in self._attributes.items():
            if found := pattern.fullmatch(key):
                yield short_text(value), found[1]


def _decoded(value: Any) -> Any:
    """The object or list that a text holds as JSON, or else the value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return parse(value)
        except ValueError:
            pass
    return value
