"""How an agent's spans depart from OpenTelemetry's GenAI conventions."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class SpanMapping(NamedTuple):
    # The kind of every span with this name, whatever its attributes say.
    names: Mapping[str, Literal["turn", "model", "tool", "other"]] = {}
    # A span is a tool call if its name is the value of this attribute.
    tool_name_attribute: str | None = None
    # Holds a tool span's call id where gen_ai.tool.call.id is absent.
    call_id_attribute: str | None = None


CONVENTIONAL = SpanMapping()
