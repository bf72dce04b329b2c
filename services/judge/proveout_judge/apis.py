"""The two wire formats, OpenAI's chat completions and Anthropic's messages, and what to drop if refused."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from proveout_common.model_apis.bodies import dig
from proveout_common.model_apis.formats import chat, messages
from proveout_common.model_apis.rejections import OUTPUT_WORDS, Rejection
from proveout_common.model_apis.responses import INTERRUPTED, abnormal
from proveout_common.model_apis.upstream import ANTHROPIC, OPENAI, Vendor
from proveout_judge.prompts import ANSWER_SCHEMA, Prompt
from proveout_protos.model_pb2 import Usage

_SYSTEM_WORDS = re.compile(r"system (?:role|message|prompt)|'system'|developer instruction")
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
    """What a model answered."""

    text: str
    usage: Usage
    # Why it stopped, unless that was a normal end.
    ending: str = ""


class Api(Protocol):
    """One vendor's wire format."""

    vendor: Vendor

    def request(self, model: str, prompt: Prompt, features: Features) -> dict[str, Any]: ...

    def completion(self, body: Any) -> Completion | None:
        """Reads a response. None if the body is not of this API."""


class _OpenAi:
    vendor = OPENAI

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
        ending = abnormal(dig(body, "choices", 0, "finish_reason"))
        if not isinstance(message, dict) or ending in INTERRUPTED:
            return None
        text, usage = _text(message.get("content")), chat.read_usage(body.get("usage"))
        if message.get("refusal"):
            return Completion(_text(message.get("refusal")) or text, usage, "refusal")
        return Completion(text, usage, ending)


class _Anthropic:
    vendor = ANTHROPIC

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
        usage = messages.read_usage(body.get("usage"))
        return Completion(_text(body["content"]), usage, abnormal(body.get("stop_reason")))


APIS: dict[str, Api] = {"openai": _OpenAi(), "anthropic": _Anthropic()}


def _text(content: Any) -> str:
    """A string, or the text blocks of a list. Thinking blocks are not the answer."""
    if isinstance(content, list):
        texts = (dig(block, "text") for block in content if dig(block, "type") == "text")
        return "".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def plainer(features: Features, rejection: Rejection) -> Features:
    """Drops what the server complained of or, if it named nothing, all that is optional."""
    words = rejection.detail[:2000].lower()
    if features.temperature and "temperature" in words:
        return replace(features, temperature=False)
    if features.max_tokens and "max_tokens" in words:
        return replace(features, max_tokens=False)
    if features.output != "text" and OUTPUT_WORDS.search(words):
        return replace(features, output="json" if features.output == "schema" else "text")
    if features.system_role and _SYSTEM_WORDS.search(words):
        return replace(features, system_role=False)
    return replace(features, output="text", temperature=False)
