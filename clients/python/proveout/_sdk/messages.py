"""Events from the message lists that users' own agents keep."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from proveout._sdk.events import Event
from proveout._sdk.wire import wire_json
from proveout_common.matching.previews import preview
from proveout_common.messages import read_messages


def events_from_messages(
    messages: Iterable[object], *, failed: Callable[[str], object] | None = None
) -> list[Event]:
    """Turns a list of messages into events, for `Reply(events=...)`. Pass only the turn's own messages.

    Args:
        messages: Messages of OpenAI's Chat Completions or of Anthropic's Messages, or items of OpenAI's
            Responses, as mappings or as the SDKs' objects. Arguments that are not valid JSON stay text.
        failed: Says from a tool's result, as text, whether the call failed, for formats that do not mark it:
            `failed=lambda result: result.startswith("Error")`.
    """
    one = isinstance(messages, str | bytes | Mapping) or hasattr(messages, "model_dump")
    if one or not isinstance(messages, Iterable):
        raise TypeError(f"events_from_messages() takes a list of messages, not {preview(messages)}.")
    events = [Event(**fields) for fields in read_messages(messages)]
    if failed is None:
        return events
    return [
        replace(event, status="failed") if event.type == "action.result" and failed(_text(event)) else event
        for event in events
    ]


def _text(result: Event) -> str:
    if result.output is None:
        return ""
    return result.output if isinstance(result.output, str) else wire_json(result.output)
