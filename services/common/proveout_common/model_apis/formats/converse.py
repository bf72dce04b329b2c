"""Bedrock's Converse. A streamed event is given here as `{its type: its payload}`."""

from functools import cached_property
from typing import Any

from proveout_common.model_apis.bodies import dig, fields_of, listed, part_of, short_text, token_count
from proveout_common.model_apis.formats.answer import Answer, Pass, streamed_input
from proveout_common.model_apis.formats.request import Request, Tool
from proveout_common.model_apis.message_lists import Fields
from proveout_common.model_apis.responses import abnormal
from proveout_protos.model_pb2 import Usage

_FILTERED = ("guardrail_intervened", "content_filtered")


def read_usage(usage: Any) -> Usage:
    return Usage(
        input=token_count(usage, "inputTokens"),
        cache_read=token_count(usage, "cacheReadInputTokens"),
        cache_write=token_count(usage, "cacheWriteInputTokens"),
        output=token_count(usage, "outputTokens"),
    )


class ConverseRequest(Request):
    api = "converse"
    _system_keys = ("system",)
    _limits = (("inferenceConfig", "maxTokens"),)
    _state_keys = ("promptVariables",)

    @property
    def has_shape(self) -> bool:
        has_blocks = super().has_shape and all(isinstance(each.get("content"), list) for each in self.entries)
        return "/model/" in self._path and (has_blocks or self.rests_on_server)

    @property
    def streams(self) -> bool:
        return self._path.rstrip("/").endswith("-stream")

    @property
    def rests_on_server(self) -> bool:
        return super().rests_on_server or ":prompt/" in self.model

    @cached_property
    def tools(self) -> list[Tool]:
        tools = []
        for tool in listed(dig(self.body, "toolConfig", "tools")):
            if name := short_text(dig(tool, "systemTool", "name")):
                tools.append(Tool(name, tool, is_vendors=True, runs_code=name == "nova_code_interpreter"))
            elif name := short_text(dig(tool, "toolSpec", "name")):
                tools.append(Tool(name, tool))
        return tools


class ConverseAnswer(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._content: list[Any] = []
        self._streamed: dict[int | None, Fields] = {}

    def _whole(self, body: Fields) -> None:
        content = dig(body, "output", "message", "content")
        self.begun, self._content = isinstance(content, list), listed(content)
        self._stop(body)
        self._count(body)

    def _event(self, event: Fields) -> None:
        if (piece := event.get("contentBlockDelta")) is not None:
            self._take_delta(self._block(piece), fields_of(dig(piece, "delta")))
        elif (piece := event.get("contentBlockStart")) is not None:
            if self._keeps(start := fields_of(dig(piece, "start"))):
                self._block(piece).update(start)
        elif "messageStart" in event:
            self.begun = True
        elif "messageStop" in event:
            self._stop(event["messageStop"])
        elif "metadata" in event:
            self._count(event["metadata"])
            if self.stopped:
                self.finish()

    def _block(self, piece: Any) -> Fields:
        index = token_count(piece, "contentBlockIndex")
        return self._streamed.setdefault(index, {}) if self._has_room() else {}

    def _take_delta(self, block: Fields, delta: Fields) -> None:
        for kind, value in delta.items():
            if kind == "text":
                self._extend(block, "text", value)
            elif kind == "toolUse":
                self._extend(part_of(block, kind), "input", dig(value, "input"))
            elif kind == "reasoningContent":
                self._extend(part_of(block, kind), "redactedContent", dig(value, "redactedContent"))
                for key in fields_of(value).keys() & {"text", "signature"}:
                    self._extend(part_of(block[kind], "reasoningText"), key, value[key])
            elif kind == "toolResult" and self._keeps(value):
                result = part_of(block, kind)
                result["content"] = listed(result.get("content"))
                result["content"] += listed(value)
            elif kind not in ("citation", "image"):
                self.has_gap = True

    def _stop(self, body: Any) -> None:
        self._update(self._outer, fields_of(body))
        reason = short_text(dig(body, "stopReason"))
        self.stopped, self.ending = True, "content_filter" if reason in _FILTERED else abnormal(reason)

    def _count(self, body: Any) -> None:
        self._update(self._outer, fields_of(body))
        usage = dig(body, "usage")
        self.usage = read_usage(usage)
        self.model = short_text(dig(body, "trace", "promptRouter", "invokedModelId"))
        written = (each for each in listed(dig(usage, "cacheDetails")) if dig(each, "ttl") == "1h")
        hour = sum(token_count(each, "inputTokens") or 0 for each in written)
        self.billing.passes = [Pass(self.usage, cache_write_1h=hour)]
        self.billing.note(
            service_tier=dig(body, "serviceTier", "type"), speed=dig(body, "performanceConfig", "latency")
        )

    def _folded(self, entries: list[Any]) -> Fields:
        return {"output": {"message": entries[0]}} if entries else {}

    def _entries(self) -> list[Any]:
        content = self._content or [_finished(block) for block in self._streamed.values() if block]
        return [{"role": "assistant", "content": content}] if self.begun else []


def _finished(block: Fields) -> Fields:
    if use := fields_of(block.get("toolUse")):
        given = use.get("input", "")
        return block | {
            "toolUse": use | {"input": streamed_input(given) if isinstance(given, str) else given}
        }
    return block
