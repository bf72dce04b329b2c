"""Embeddings, as OpenAI, Gemini and Ollama serve them. They have usage, and no conversation."""

from functools import cached_property
from typing import Any

from proveout_common.model_apis.bodies import dig, token_count
from proveout_common.model_apis.formats import chat
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.request import Request
from proveout_common.model_apis.message_lists import Fields
from proveout_protos.model_pb2 import Usage

_COUNTS = (
    ("usage", "prompt_tokens"),
    ("usage", "total_tokens"),
    ("usageMetadata", "promptTokenCount"),
    ("prompt_eval_count",),
)
_VECTORS = (("data", 0, "embedding"), ("embeddings", 0), ("embedding", "values"))


class EmbeddingsRequest(Request):
    api = "embeddings"
    conversation_key = ""

    @property
    def has_shape(self) -> bool:
        body = self.body
        is_googles = dig(body, "content", "parts") or dig(body, "requests", 0, "content", "parts")
        return bool(self.model and (is_googles or isinstance(body.get("input"), str | list)))

    @property
    def streams(self) -> bool:
        return False

    @cached_property
    def entries(self) -> list[Any]:
        return []


class EmbeddingsAnswer(Answer):
    def _event(self, event: Fields) -> None:
        self._identify(event)
        self.begun = any(dig(event, *steps) is not None for steps in _VECTORS)
        counts = (token_count(event, *steps) for steps in _COUNTS)
        if (tokens := next((count for count in counts if count is not None), None)) is not None:
            self.usage = Usage(input=tokens, output=0)
        chat.read_billing(self.billing, event.get("usage"), self.usage)
