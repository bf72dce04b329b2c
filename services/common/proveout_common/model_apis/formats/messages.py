"""Anthropic's Messages, at Anthropic and as Bedrock's InvokeModel and Vertex's rawPredict carry it."""

from functools import cached_property
from typing import Any

from proveout_common.model_apis.bodies import dig, fields_of, listed, short_text, token_count
from proveout_common.model_apis.formats import chat
from proveout_common.model_apis.formats.answer import Answer, Pass, streamed_input
from proveout_common.model_apis.formats.request import Request, Tool
from proveout_common.model_apis.message_lists import Fields
from proveout_common.model_apis.responses import abnormal
from proveout_protos.model_pb2 import Usage

# How the types of tool begin that the caller runs. Any other is taken for the vendor's.
_CALLERS = ("custom", "bash_", "text_editor_", "computer_", "memory_")
_RUN_CODE = ("bash_", "code_execution_")
_STREAMED_INPUT = "partial_json"


def read_usage(usage: Any) -> Usage:
    """Reads a `usage`. Its own counts leave out passes such as a compaction, which `iterations` has."""
    total = _counts(usage)
    passes = [each.usage for each in _passes(usage)]
    for name in ("input", "cache_read", "cache_write", "output"):
        if (tokens := sum(getattr(each, name) for each in passes)) > getattr(total, name):
            setattr(total, name, min(tokens, 2**48))
    return total


def _counts(usage: Any) -> Usage:
    return Usage(
        input=token_count(usage, "input_tokens"),
        cache_read=token_count(usage, "cache_read_input_tokens"),
        cache_write=token_count(usage, "cache_creation_input_tokens"),
        output=token_count(usage, "output_tokens"),
        reasoning=token_count(usage, "output_tokens_details", "thinking_tokens"),
    )


def _passes(usage: Any) -> list[Pass]:
    return [
        Pass(
            _counts(each),
            short_text(dig(each, "model")),
            token_count(each, "cache_creation", "ephemeral_1h_input_tokens") or 0,
        )
        for each in listed(dig(usage, "iterations")) or [usage]
    ]


class MessagesRequest(Request):
    api = "messages"
    _system_keys = ("system",)
    _limits = (("max_tokens",),)
    _state_keys = ("container", "thread")

    @property
    def has_shape(self) -> bool:
        # Many servers have a path /messages, and few of them take these.
        is_marked = "anthropic_version" in self.body or isinstance(self.body.get("model"), str)
        return is_marked and "max_tokens" in self.body and super().has_shape

    @property
    def streams(self) -> bool:
        return super().streams or self._path.endswith("-with-response-stream")

    @cached_property
    def tools(self) -> list[Tool]:
        servers = listed(self.body.get("mcp_servers"))
        return [
            *map(_tool, listed(self.body.get("tools"))),
            # A server's entry holds its token.
            *(Tool(short_text(dig(server, "name")), {"type": "mcp"}, is_vendors=True) for server in servers),
        ]


def _tool(tool: Any) -> Tool:
    kind = short_text(dig(tool, "type")) or "custom"
    name = short_text(dig(tool, "name")) or kind
    return Tool(name, tool, is_vendors=not kind.startswith(_CALLERS), runs_code=kind.startswith(_RUN_CODE))


class MessagesAnswer(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[Fields] = []
        self._open: dict[int | None, Fields] = {}
        self._usage: Fields = {}

    def _whole(self, body: Fields) -> None:
        self._identify(body)
        self._update(self._outer, body, "content")
        self._count(body.get("usage"))
        self.begun |= isinstance(body.get("content"), list)
        self._blocks += map(fields_of, listed(body.get("content")))
        self.ending = abnormal(short_text(body.get("stop_reason")))

    def _event(self, event: Fields) -> None:
        kind, index = event.get("type"), token_count(event, "index")
        if kind == "content_block_delta":
            self._take_delta(index, fields_of(event.get("delta")))
        elif kind == "message_start":
            self.begun = True
            self._whole(fields_of(event.get("message")))
        elif kind == "content_block_start" and self._keeps(block := fields_of(event.get("content_block"))):
            self._open[index] = block
            self._blocks.append(block)
        elif kind == "message_delta":
            self._count(event.get("usage"))
            self._update(self._outer, fields_of(event.get("delta")))
            self.ending = abnormal(short_text(dig(event, "delta", "stop_reason")))
            self.stopped, self.usage_is_final = True, dig(event, "usage", "output_tokens") is not None
        elif kind == "message_stop":
            self.stopped = self.ended = True

    def _take_delta(self, index: int | None, delta: Fields) -> None:
        if (block := self._open.get(index)) is None:
            self.has_gap = True
            return
        for key in ("text", "thinking", "signature", "content", _STREAMED_INPUT):
            self._extend(block, key, delta.get(key))
        if (citation := delta.get("citation")) and self._keeps(citation):
            block["citations"] = listed(block.get("citations"))
            block["citations"].append(citation)

    def _count(self, more: Any) -> None:
        usage = self._usage
        # Some servers put 0 for what an earlier event gave.
        for key, value in fields_of(more).items():
            if (value or key not in usage) and self._keeps(value):
                usage[key] = value
        self.usage = read_usage(usage)
        billing = self.billing
        chat.read_billing(billing, usage, self.usage)
        billing.passes = _passes(usage)
        billing.note(
            service_tier=usage.get("service_tier"),
            speed=usage.get("speed"),
            region=usage.get("inference_geo"),
        )

    def _folded(self, entries: list[Any]) -> Fields:
        return {**(entries[0] if entries else {}), "usage": self._usage}

    def _entries(self) -> list[Any]:
        content = list(map(_finished, self._blocks))
        return [{"role": "assistant", "content": content}] if self.begun else []


def _finished(block: Fields) -> Fields:
    rest = {key: value for key, value in block.items() if key != _STREAMED_INPUT}
    return rest | {"input": streamed_input(block[_STREAMED_INPUT])} if block.get(_STREAMED_INPUT) else rest
