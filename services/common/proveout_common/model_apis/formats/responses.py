"""OpenAI's Responses."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from proveout_common.model_apis.bodies import dig, fields_of, listed, short_text
from proveout_common.model_apis.formats import chat
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.request import Request, Tool
from proveout_common.model_apis.message_lists import Fields
from proveout_common.model_apis.responses import abnormal
from proveout_protos.model_pb2 import Usage

# The types of tool that the caller runs. Any other is taken for the vendor's.
_CALLERS = ("function", "custom", "apply_patch", "local_shell", "computer", "computer_use_preview")
_RUN_CODE = ("code_interpreter", "local_shell", "shell", "programmatic_tool_calling")
# Calls that have a fee of their own.
_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "images",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read_usage(usage: Any) -> Usage:
    return chat.read_usage(usage, "input_tokens", "output_tokens")


class ResponsesRequest(Request):
    api = "responses"
    conversation_key = "input"
    _system_keys = ("instructions",)
    _limits = (("max_output_tokens",),)
    _state_keys = ("previous_response_id", "conversation", "prompt", "background")

    @property
    def has_shape(self) -> bool:
        if isinstance(dig(self.body, "prompt", "id"), str):
            return True
        return bool(self.model) and (isinstance(self.body.get("input"), str | list) or self.rests_on_server)

    @property
    def rests_on_server(self) -> bool:
        return super().rests_on_server or any(map(_is_reference, self.entries))

    @cached_property
    def entries(self) -> list[Any]:
        given = self.body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else listed(given)

    @cached_property
    def tools(self) -> list[Tool]:
        # The conversation may add to those that were declared.
        adding = ("additional_tools", "tool_search_output")
        holders = [self.body, *(entry for entry in self.entries if dig(entry, "type") in adding)]
        return [tool for holder in holders for each in listed(holder.get("tools")) for tool in _tools(each)]


def _is_reference(entry: Any) -> bool:
    given = fields_of(entry)
    return given.get("type") == "item_reference" or given.keys() == {"id"}


def _tools(declared: Any) -> Iterator[Tool]:
    for tool in listed(dig(declared, "tools")) if dig(declared, "type") == "namespace" else [declared]:
        kind = short_text(dig(tool, "type")) or "function"
        is_callers = (
            kind in _CALLERS
            or dig(tool, "execution") == "client"
            or (kind == "shell" and dig(tool, "environment", "type") in (None, "local"))
        )
        name = short_text(dig(tool, "name")) or kind
        yield Tool(name, tool, is_vendors=not is_callers, runs_code=kind in _RUN_CODE)


class ResponsesAnswer(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._output: list[Any] = []
        # The message whose item is not done yet.
        self._open: Fields = {}

    def _whole(self, body: Fields) -> None:
        self._identify(body)
        self.billing.note(service_tier=body.get("service_tier"))
        if usage := body.get("usage"):
            self.usage = read_usage(usage)
            chat.read_billing(self.billing, usage, self.usage)
        # Some servers leave out of the last event what earlier ones gave.
        if output := listed(body.get("output")):
            self._output, self._open = output, {}
        status = body.get("status")
        is_under_way = status in ("queued", "in_progress")
        self.begun |= bool(self._output) or (isinstance(body.get("output"), list) and self.error is None)
        self.has_gap |= is_under_way
        if status in ("incomplete", "cancelled"):
            reason = short_text(dig(body, "incomplete_details", "reason")) or status
            self.ending = abnormal("length" if reason == "max_output_tokens" else reason)
        # Opening a page that a search found is free.
        charged = (item for item in self._output if dig(item, "action", "type") in (None, "search"))
        kinds = Counter(short_text(dig(item, "type")) for item in charged)
        self.billing.count(**{fee: kinds[kind] for kind, fee in _FEES.items()})
        self._take_ids(body.get("prompt_token_ids"), None)
        for item in self._output:
            for part in listed(dig(item, "content")):
                self._take_logprobs(dig(part, "logprobs"))

    def _event(self, event: Fields) -> None:
        kind, response = event.get("type"), event.get("response")
        if self.stopped:
            return
        if kind == "response.output_text.delta":
            self._extend(self._open, "content", event.get("delta"))
        elif kind in _LAST_EVENTS:
            if kind == "response.failed":
                self.error = self.error or event
            self._outer = fields_of(response)
            if self._outer.get("error"):
                self.error = self._outer
            self._whole(self._outer)
            self.finish()
        elif kind == "response.output_item.added":
            self.begun = True
        elif kind == "response.output_item.done":
            self.begun, self._open = True, {}
            if self._keeps(event.get("item")):
                self._output.append(event.get("item"))
        elif response:
            self._identify(response)
            self._update(self._outer, fields_of(response), "status")

    def _folded(self, entries: list[Any]) -> Fields:
        return {"output": entries}

    def _entries(self) -> list[Any]:
        return [*self._output, {"role": "assistant"} | self._open] if self._open else self._output
