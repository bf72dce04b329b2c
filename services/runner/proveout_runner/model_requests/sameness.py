"""When two model requests are the same: where they differ in nothing that a model could answer to."""

import hashlib
import json
import re
from typing import Any

from proveout_common.model_apis.formats.request import Request
from proveout_protos.requests_pb2 import ModelRequest

# Labels for the vendor's logs and caches. Clients put the ids of their sessions here.
_LABELS = frozenset(
    {"user", "metadata", "safety_identifier", "prompt_cache_key", "client_metadata", "requestMetadata"}
)
# Within a conversation: the ids that join a call to its result, and the fields that lead to those. A call's
# arguments and a result's data are in none of these.
_IDS = frozenset({"id", "call_id", "tool_call_id", "tool_use_id", "toolUseId"})
_LISTS = frozenset({"content", "parts", "tool_calls"})
_OBJECTS = frozenset(
    {"functionCall", "functionResponse", "function_call", "function_response", "toolUse", "toolResult"}
)

# Codex begins the result of each command with a random name for it and the time that it took, which no two
# runs of a command share. The command's exit code and output follow, and count.
_CODEX_STAMP = re.compile(
    r"(?:Chunk ID: \w+\n|(Exit code: -?\d+\n|Script \w+\n))Wall time:? [\d.]+ seconds\n"
    r'|\{"chunk_id":"\w+","wall_time_seconds":[\d.e-]+,'
)


def digest_of(request: ModelRequest, parsed: Request) -> str:
    """Equal for requests that differ only in their key, their labels, their ids and Codex's stamps.

    The order of fields counts, except at the top: a model reads a tool's schema as it was written.
    """
    body = {name: value for name, value in sorted(parsed.body.items()) if name not in _LABELS}
    if isinstance(entries := body.get(parsed.conversation_key), list):
        numbers: dict[str, int] = {}
        body[parsed.conversation_key] = [_renumbered(entry, numbers) for entry in entries]
    text = json.dumps([request.api, request.url, sorted(request.headers.items()), body])
    return hashlib.sha256(text.encode()).hexdigest()


def is_exposed(parsed: Request) -> bool:
    """Whether an answer could rest on the server's state, or be referred to there by a later request."""
    is_stored = parsed.api == "responses" and parsed.body.get("store") is not False
    return is_stored or any(tool.is_vendors for tool in parsed.tools)


def continues(parsed: Request) -> bool:
    """Whether the conversation already holds something that a model said."""
    return any(one["type"] == "action.called" or one.get("role") == "assistant" for one in parsed.items())


def _renumbered(part: Any, numbers: dict[str, int]) -> Any:
    """A copy with each id replaced by the order in which it first appears."""
    # The id of a piece of reasoning may stand for text that only the server has.
    if not isinstance(part, dict) or part.get("type") == "reasoning":
        return part
    copy = dict(part)
    for name, value in part.items():
        if name in _IDS and isinstance(value, str):
            copy[name] = numbers.setdefault(value, len(numbers))
        elif name in _LISTS and isinstance(value, list):
            copy[name] = [_renumbered(each, numbers) for each in value]
        elif name in _OBJECTS:
            copy[name] = _renumbered(value, numbers)
        elif name == "output":
            copy[name] = _unstamped(value)
    return copy


def _unstamped(output: Any) -> Any:
    if isinstance(output, list):
        return [
            one | {"text": _unstamped(one["text"])} if isinstance(one, dict) and "text" in one else one
            for one in output
        ]
    if isinstance(output, str) and (stamp := _CODEX_STAMP.match(output)):
        return [stamp[1], output[stamp.end() :]]
    return output
