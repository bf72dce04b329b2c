"""The two wire formats: OpenAI's chat completions and Anthropic's messages."""

import json
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from proveout_judge.prompts import ANSWER_SCHEMA, Prompt
from proveout_protos.model_pb2 import Usage

_PROBE_TOKENS = 16


@dataclass(frozen=True)
class Features:
    """What a request makes use of. A server that refuses one is asked again without it."""

    output: Literal["schema", "json", "text"] = "schema"
    temperature: bool = True
    system_role: bool = True
    # The usual token limit. Without it: max_completion_tokens for OpenAI, a lower limit for Anthropic.
    max_tokens: bool = True


@dataclass(frozen=True)
class Completion:
    text: str
    usage: Usage
    ending: Literal["done", "length", "refusal"] = "done"


class Api(Protocol):
    default_base_url: str
    default_key_variable: str

    def path(self, base_path: str) -> str: ...

    def headers(self, key: str) -> dict[str, str]: ...

    def request(self, model: str, prompt: Prompt, features: Features) -> dict[str, Any]: ...

    def completion(self, body: Any) -> Completion | None:
        """None if the body is not of this API."""


class _OpenAi:
    default_base_url = "https://api.openai.com/v1"
    default_key_variable = "OPENAI_API_KEY"

    def path(self, base_path: str) -> str:
        return base_path.removesuffix("/chat/completions") + "/chat/completions"

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def request(self, model: str, prompt: Prompt, features: Features) -> dict[str, Any]:
        messages = [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}]
        if not features.system_role:
            messages = [{"role": "user", "content": f"{prompt.system}\n\n{prompt.user}"}]
        body: dict[str, Any] = {"model": model, "messages": messages}
        if features.output == "schema":
            schema = {"name": "judgement", "strict": True, "schema": ANSWER_SCHEMA}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif features.output == "json":
            body["response_format"] = {"type": "json_object"}
        if features.temperature:
            body["temperature"] = 0
        # Grading has no limit: a reasoning model could spend it all before it answers.
        if prompt.is_probe:
            body["max_tokens" if features.max_tokens else "max_completion_tokens"] = _PROBE_TOKENS
        return body

    def completion(self, body: Any) -> Completion | None:
        message = dig(body, "choices", 0, "message")
        ending = dig(body, "choices", 0, "finish_reason")
        if not isinstance(message, dict) or ending == "error":
            return None
        text, usage = _text(message.get("content")), self._usage(body.get("usage"))
        if message.get("refusal") or ending == "content_filter":
            return Completion(_text(message.get("refusal")) or text, usage, "refusal")
        return Completion(text, usage, "length" if ending == "length" else "done")

    def _usage(self, usage: Any) -> Usage:
        prompt, output = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        read = _count(usage, "prompt_tokens_details", "cached_tokens")
        if read is None:
            read = _count(usage, "prompt_cache_hit_tokens")
        written = _count(usage, "prompt_tokens_details", "cache_write_tokens")
        reasoning = _count(usage, "completion_tokens_details", "reasoning_tokens")
        # Some servers count reasoning beside the completion, not within it. Their total gives them away.
        if prompt and output and reasoning and _count(usage, "total_tokens") == prompt + output + reasoning:
            output += reasoning
        return Usage(
            input=None if prompt is None else max(0, prompt - (read or 0) - (written or 0)),
            cache_read=read,
            cache_write=written,
            output=output,
            reasoning=reasoning,
        )


class _Anthropic:
    default_base_url = "https://api.anthropic.com"
    default_key_variable = "ANTHROPIC_API_KEY"

    def path(self, base_path: str) -> str:
        return base_path.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def request(self, model: str, prompt: Prompt, features: Features) -> dict[str, Any]:
        limit = 16000 if features.max_tokens else 4096
        body: dict[str, Any] = {
            "model": model,
            "max_tokens": _PROBE_TOKENS if prompt.is_probe else limit,
            "system": prompt.system,
            "messages": [{"role": "user", "content": prompt.user}],
        }
        if features.output == "schema":
            body["output_config"] = {"format": {"type": "json_schema", "schema": ANSWER_SCHEMA}}
        if features.temperature:
            body["temperature"] = 0
        return body

    def completion(self, body: Any) -> Completion | None:
        if not isinstance(dig(body, "content"), list):
            return None
        usage = Usage(
            input=_count(body, "usage", "input_tokens"),
            cache_read=_count(body, "usage", "cache_read_input_tokens"),
            cache_write=_count(body, "usage", "cache_creation_input_tokens"),
            output=_count(body, "usage", "output_tokens"),
        )
        text, ending = _text(body["content"]), body.get("stop_reason")
        if ending in ("max_tokens", "model_context_window_exceeded"):
            return Completion(text, usage, "length")
        return Completion(text, usage, "refusal" if ending == "refusal" else "done")


APIS: dict[str, Api] = {"openai": _OpenAi(), "anthropic": _Anthropic()}


def decode(body: bytes) -> Any:
    """The JSON in a response, or None."""
    try:
        return json.loads(body.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None


def dig(value: Any, *steps: str | int) -> Any:
    """What lies at a path in JSON of any shape, or None."""
    for step in steps:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


def _count(value: Any, *steps: str) -> int | None:
    count = dig(value, *steps)
    return int(count) if type(count) in (int, float) and 0 <= count < 2**48 else None


def _text(content: Any) -> str:
    """A string, or the text blocks of a list. Thinking blocks are not the answer."""
    if isinstance(content, list):
        texts = (dig(block, "text") for block in content if dig(block, "type") == "text")
        return "".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""
