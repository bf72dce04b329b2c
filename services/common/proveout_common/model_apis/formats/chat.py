"""OpenAI's Chat Completions, as most vendors, routers and servers of open models speak it too."""

from functools import cached_property
from typing import Any

from proveout_common.model_apis.bodies import dig, fields_of, listed, part_of, short_text, token_count
from proveout_common.model_apis.formats.answer import Answer, Billing, Pass
from proveout_common.model_apis.formats.request import Request, Tool
from proveout_common.model_apis.message_lists import Fields
from proveout_common.model_apis.responses import abnormal
from proveout_protos.model_pb2 import Usage

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")
_RUN_CODE = ("code_interpreter", "code_execution")


def read_usage(usage: Any, taken: str = "prompt_tokens", given: str = "completion_tokens") -> Usage:
    """Reads a `usage`. Responses has the same under other names."""
    prompt, output = token_count(usage, taken), token_count(usage, given)
    read = token_count(usage, f"{taken}_details", "cached_tokens")
    if read is None:
        read = token_count(usage, "prompt_cache_hit_tokens")
    written = token_count(usage, f"{taken}_details", "cache_write_tokens")
    if written is None:
        written = token_count(usage, "cache_creation_input_tokens")
    reasoning = token_count(usage, f"{given}_details", "reasoning_tokens")
    # Some servers count reasoning beside the completion, or only in the total, which gives them away.
    if prompt and output is not None:
        beside = (token_count(usage, "total_tokens") or 0) - prompt - output
        if beside > 0 and beside not in (read, written, (read or 0) + (written or 0)):
            output, reasoning = output + beside, reasoning or beside
    return Usage(
        input=None if prompt is None else max(0, prompt - (read or 0) - (written or 0)),
        cache_read=read,
        cache_write=written,
        output=output,
        reasoning=reasoning,
    )


def read_billing(billing: Billing, usage: Any, counted: Usage) -> None:
    """Reads what OpenAI and the routers add to a `usage`."""
    details = dig(usage, "prompt_tokens_details")
    # LiteLLM passes on how long Anthropic keeps what was written.
    hour = token_count(details, "cache_creation_token_details", "ephemeral_1h_input_tokens")
    billing.passes = [Pass(counted, cache_write_1h=hour)] if hour else []
    billing.count(
        input_audio_tokens=token_count(details, "audio_tokens"),
        output_audio_tokens=token_count(usage, "completion_tokens_details", "audio_tokens"),
        web_searches=token_count(usage, "server_tool_use", "web_search_requests"),
    )
    costs = [dig(usage, "cost")]
    # With the user's own key, OpenRouter's figure is only its fee.
    if dig(usage, "is_byok"):
        costs.append(dig(usage, "cost_details", "upstream_inference_cost"))
    # LiteLLM gives 0 for a model whose price it does not know.
    is_given = any(costs) or dig(usage, "is_byok") is not None
    if is_given and all(type(cost) in (int, float) and 0 <= cost < 1e9 for cost in costs):
        billing.cost = float(sum(costs))


def read_tool(tool: Any) -> Tool:
    kind = short_text(dig(tool, "type")) or "function"
    if kind in ("function", "custom"):
        return Tool(short_text(dig(tool, kind, "name") or dig(tool, "name")), tool)
    return Tool(kind, tool, is_vendors=True, runs_code=kind.startswith(_RUN_CODE))


class ChatRequest(Request):
    api = "chat"
    _limits = (("max_completion_tokens",), ("max_tokens",))

    @cached_property
    def tools(self) -> list[Tool]:
        tools = [read_tool(tool) for key in ("tools", "functions") for tool in listed(self.body.get(key))]
        # OpenAI's, OpenRouter's and Azure's ways to have the server search.
        for key in ("web_search_options", "plugins", "data_sources"):
            if self.body.get(key) not in (None, []):
                tools.append(Tool(key, self.body[key], is_vendors=True))
        return tools


class ChatAnswer(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._messages: dict[int, Fields] = {}
        self._reasons: dict[int, str] = {}
        # The call that is being written at each choice and index.
        self._open_calls: dict[tuple[int, int], Fields] = {}

    def _event(self, event: Fields) -> None:
        if self._is_only_text(event):
            self._extend(self._messages[0], "content", event["choices"][0]["delta"]["content"])
            return
        self._identify(event)
        self._update(self._outer, event, "choices", "object", "obfuscation")
        self.billing.note(service_tier=event.get("service_tier"))
        self._take_ids(event.get("prompt_token_ids"), None)
        for position, choice in enumerate(listed(event.get("choices"))):
            self._take_choice(token_count(choice, "index") or position, fields_of(choice))
        if usage := event.get("usage") or dig(event, "x_groq", "usage"):
            self.usage, self.usage_is_final = read_usage(usage), self.stopped
            read_billing(self.billing, usage, self.usage)

    def _is_only_text(self, event: Fields) -> bool:
        """Whether a chunk only goes on with the text, as nearly all do. Those are read twice as fast."""
        match event.get("choices"):
            case [{"index": 0, "delta": {"content": str()} as delta} as choice] if 0 in self._messages:
                said = [key for key, value in choice.items() if value is not None]
                return len(said) == 2 and len(delta) == 1 and not (event.get("usage") or "x_groq" in event)
        return False

    def _take_choice(self, index: int, choice: Fields) -> None:
        self.begun = True
        if choice.get("error"):
            self.error = choice
        delta, message = fields_of(choice.get("delta")), fields_of(choice.get("message"))
        if message and not delta:
            if self._keeps(message):
                self._messages[index] = message | {"role": "assistant"}
        elif index in self._messages or self._has_room(256):
            self._take_delta(index, self._messages.setdefault(index, {"role": "assistant"}), delta)
        if index in self._messages and (reason := short_text(choice.get("finish_reason"))):
            self._reasons[index] = reason
        self.stopped = self.ended or len(self._reasons) == len(self._messages)
        if index == 0:
            self.ending = abnormal(short_text(choice.get("finish_reason"))) or self.ending
            # vLLM's, which LiteLLM moves.
            own = fields_of(choice.get("provider_specific_fields")) | choice
            self._take_ids(own.get("prompt_token_ids"), own.get("token_ids"))
            self._take_logprobs(dig(choice, "logprobs", "content"))

    def _take_delta(self, index: int, message: Fields, delta: Fields) -> None:
        for key, value in delta.items():
            if value is None or key == "role":
                continue
            if key in _TEXTS and isinstance(value, str):
                self._extend(message, key, value)
            elif key == "content":
                self._take_blocks(message, listed(value))
            elif key == "tool_calls":
                for position, call in enumerate(listed(value)):
                    at = token_count(call, "index")
                    self._take_call(message, (index, position if at is None else at), fields_of(call))
            elif key == "function_call":
                self._take_function(part_of(message, key), fields_of(value))
            elif not self._keeps(value):
                return
            elif isinstance(value, list) and isinstance(message.get(key), list):
                message[key] += value
            else:
                message[key] = value

    def _take_blocks(self, message: Fields, blocks: list[Any]) -> None:
        """Mistral streams thinking as blocks."""
        for block in blocks:
            self._extend(message, "content", dig(block, "text"))
            for thought in listed(dig(block, "thinking")):
                self._extend(message, "reasoning_content", dig(thought, "text"))
            self.has_gap |= dig(block, "type") not in ("text", "thinking", "reference")

    def _take_call(self, message: Fields, place: tuple[int, int], piece: Fields) -> None:
        call, call_id = self._open_calls.get(place), piece.get("id")
        # Some servers give every call the same index, and only a new id shows that the next has begun.
        if call is None or (call_id and call.get("id") not in (None, call_id)):
            if not self._has_room(256):
                return
            call = self._open_calls[place] = {}
            if not isinstance(message.get("tool_calls"), list):
                message["tool_calls"] = []
            message["tool_calls"].append(call)
        for key, value in piece.items():
            if key in ("function", "custom") and isinstance(value, dict):
                self._take_function(part_of(call, key), value)
            elif value and key != "index" and key not in call and self._keeps(value):
                call[key] = value

    def _take_function(self, function: Fields, piece: Fields) -> None:
        if not function.get("name") and (name := short_text(piece.get("name"))):
            function["name"] = name
        for key in ("arguments", "input"):
            if isinstance(value := piece.get(key), dict) and self._keeps(value):
                function[key] = value
            else:
                self._extend(function, key, value)

    def _entries(self) -> list[Any]:
        return [self._messages[min(self._messages)]] if self._messages else []

    def _folded(self, entries: list[Any]) -> Fields:
        choices: list[Fields] = [
            {"index": index, "message": self._messages[index], "finish_reason": self._reasons.get(index)}
            for index in sorted(self._messages)
        ]
        if choices and self.tokens.ids:
            choices[0]["token_ids"] = self.tokens.ids
        if choices and self.tokens.logprobs:
            choices[0]["logprobs"] = {"content": [{"logprob": value} for value in self.tokens.logprobs]}
        prompt = {"prompt_token_ids": self.tokens.prompt_ids} if self.tokens.prompt_ids else {}
        return {"object": "chat.completion", "choices": choices} | prompt

    def _alternatives(self) -> list[Any]:
        keys = ("role", "tool_calls", "function_call")
        return [{key: self._messages[index].get(key) for key in keys} for index in sorted(self._messages)[1:]]
