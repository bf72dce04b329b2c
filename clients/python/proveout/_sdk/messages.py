"""Events from the message lists that users' own agents keep."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from proveout._sdk.events import Event
from proveout._sdk.matchers.values import refuse_awaitable
from proveout._sdk.wire import wire_json
from proveout_common.matching.previews import preview
from proveout_common.results.message_lists import read_messages


def events_from_messages(
    messages: Iterable[object], *, failed: Callable[[str], object] | None = None
) -> list[Event]:
    """Turns a list of messages into events, for `Reply(events=...)`.

    A message or a part of one that is not understood raises ValueError, since it could be a tool call.

    Args:
        messages: Messages of OpenAI, Anthropic, Gemini, Bedrock, LangChain, Pydantic AI or the OpenAI Agents
            SDK, as mappings or as the libraries' objects. Arguments that are not valid JSON stay text.
        failed: Says from a tool's result, as text, whether the call failed:
            `failed=lambda result: result.startswith("Error")`. Without it, a result that does not say so
            itself has the status "unknown".
    """
    one = isinstance(messages, str | bytes | Mapping) or hasattr(messages, "model_dump")
    if one or not isinstance(messages, Iterable):
        raise TypeError(f"events_from_messages() takes a list of messages, not {preview(messages)}.")
    events = [Event(**fields) for fields in read_messages(messages)]
    if failed is None:
        return events
    return [_decided(event, failed) if event.type == "action.result" else event for event in events]


def _decided(result: Event, failed: Callable[[str], object]) -> Event:
    if result.status not in ("completed", "unknown"):
        return result
    refuse_awaitable(has_failed := failed(_text(result)), "What failed= returned")
    return replace(result, status="failed" if has_failed else "completed")


def _text(result: Event) -> str:
    if result.output is None:
        return ""
    return result.output if isinstance(result.output, str) else wire_json(result.output)
