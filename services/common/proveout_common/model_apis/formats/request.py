"""What a request to a model asks for. Each format has a subclass."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import unquote

from proveout_common.model_apis.bodies import dig, fields_of, listed, short_text, token_count
from proveout_common.model_apis.formats.paths import path_of
from proveout_common.model_apis.message_lists import Fields, read_entries

# Azure's deployments, Google's models and Bedrock's.
_MODEL_IN_PATH = re.compile(
    r"/openai/deployments/([^/]+)/|/(?:models|tunedModels|endpoints)/([^:]+):\w+/?\Z|/model/(.+)/[\w-]+/?\Z"
)
_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")


@dataclass(frozen=True)
class Tool:
    """A tool that a request declares."""

    name: str
    definition: Any
    # The vendor runs it, within the request.
    is_vendors: bool = False
    # Its type says that it runs code or commands. A function's name says nothing.
    runs_code: bool = False

    def as_function(self) -> Fields:
        """The tool as Chat Completions declares a function, as far as it has a description and a schema."""
        own = fields_of(
            dig(self.definition, "function") or dig(self.definition, "toolSpec") or self.definition
        )
        schema = dig(own, "inputSchema", "json") or next(filter(None, map(own.get, _SCHEMA_KEYS)), None)
        function = {"name": self.name, "description": own.get("description"), "parameters": schema}
        return {"type": "function", "function": {key: value for key, value in function.items() if value}}


class Request:
    """The body of one request, read as far as it is asked about."""

    api: ClassVar[str]
    conversation_key: ClassVar[str] = "messages"
    _system_keys: ClassVar[tuple[str, ...]] = ()
    # Where the limit on output may be.
    _limits: ClassVar[tuple[tuple[str, ...], ...]] = ()
    # What refers to something that the server keeps.
    _state_keys: ClassVar[tuple[str, ...]] = ()

    def __init__(self, url: str, body: Fields) -> None:
        self.body = body
        self._path = path_of(url)[-2000:]

    @property
    def has_shape(self) -> bool:
        """Whether the body is one of this format."""
        return bool(self.entries) and all(isinstance(dig(entry, "role"), str) for entry in self.entries)

    @cached_property
    def model(self) -> str:
        found = _MODEL_IN_PATH.search(self._path)
        in_path = unquote(found[found.lastindex or 0]) if found else ""
        return short_text(self.body.get("model")) or short_text(in_path)

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def max_output(self) -> int | None:
        return next(filter(None, (token_count(self.body, *steps) for steps in self._limits)), None)

    @property
    def rests_on_server(self) -> bool:
        """Whether the server holds a part of the conversation, or will hold the answer."""
        return any(self.body.get(key) for key in self._state_keys)

    @cached_property
    def entries(self) -> list[Any]:
        """The conversation as it was sent."""
        return listed(self.body.get(self.conversation_key))

    @cached_property
    def tools(self) -> list[Tool]:
        return []

    def system_items(self) -> list[Fields]:
        """The system prompt, where the format keeps that apart from the conversation."""
        prompts = filter(None, map(self.body.get, self._system_keys))
        return read_entries({"role": "system", "content": dig(each, "parts") or each} for each in prompts)

    def items(self, start: int = 0, stop: int | None = None) -> list[Fields]:
        """A slice of the conversation in neutral form."""
        return read_entries(self.entries[start:stop])
