"""Ollama's own /api/chat, which streams lines of JSON unless it is told not to."""

from functools import cached_property
from typing import Any

from proveout_common.model_apis.bodies import fields_of, listed, short_text, token_count
from proveout_common.model_apis.formats import chat
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.request import Request, Tool
from proveout_common.model_apis.message_lists import Fields
from proveout_common.model_apis.responses import abnormal
from proveout_protos.model_pb2 import Usage

# Many applications have a path /api/chat that takes messages. A field of their own tells them from Ollama.
_KEYS = {"model", "messages", "tools", "format", "options", "stream", "keep_alive", "think", "truncate"}
_KEYS |= {"shift", "logprobs", "top_logprobs"}


class OllamaRequest(Request):
    api = "ollama"
    _limits = (("options", "num_predict"),)

    @property
    def has_shape(self) -> bool:
        return bool(self.model) and self.body.keys() <= _KEYS and super().has_shape

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is not False

    @cached_property
    def tools(self) -> list[Tool]:
        return list(map(chat.read_tool, listed(self.body.get("tools"))))


class OllamaAnswer(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._message: Fields = {"role": "assistant", "content": ""}

    def _event(self, event: Fields) -> None:
        self._identify(event)
        self._update(self._outer, event, "message", "logprobs")
        self.begun |= "done" in event
        message = fields_of(event.get("message"))
        for key in ("content", "thinking"):
            self._extend(self._message, key, message.get(key))
        if (calls := listed(message.get("tool_calls"))) and self._keeps(calls):
            self._message.setdefault("tool_calls", []).extend(calls)
        self._take_logprobs(event.get("logprobs"))
        if event.get("done"):
            self.ending = abnormal(short_text(event.get("done_reason")))
            self.usage = Usage(
                input=token_count(event, "prompt_eval_count"), output=token_count(event, "eval_count")
            )
            self.finish()

    def _folded(self, entries: list[Any]) -> Fields:
        logprobs = [{"logprob": value} for value in self.tokens.logprobs]
        return {"message": self._message} | ({"logprobs": logprobs} if logprobs else {})

    def _entries(self) -> list[Any]:
        return [self._message] if self.begun else []
