"""Reads what `codex exec --json` prints."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, Self

from proveout_protos.model_pb2 import Event
from proveout_runner.agents.codex_items import Item, join, unwrapped
from proveout_runner.agents.coding.transcript import ModelCall, Transcript, call_event, event, parse_json

_HTTP_STATUS = re.compile(r"\bstatus:? (\d{3})\b")
_SKILL = re.compile(r"/skills/([^/\s]+)/SKILL\.md")
# How Codex begins to tell the model of a call that worked, and of one that did not.
_WORKED = re.compile(r"Script completed|Chunk ID:|\{")
_FAILED = re.compile(r"Script failed|unsupported |unable to |failed to |\w+ (?:verification )?failed")
_TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")


class CodexTranscript(Transcript):
    def __init__(self, earlier: Self | None = None) -> None:
        super().__init__(earlier)
        # Codex counts over the whole thread.
        self._totals: dict[str, int] = earlier._totals if earlier else {}
        # Each tool's item, by the id that Codex gave it.
        self._items: dict[str, Item] = {}
        # What the model was told of each call, by the model's id.
        self._told: dict[str, str] = {}

    def read(self, record: Any) -> None:
        match record["type"]:
            case "thread.started":
                self.session = str(record["thread_id"])
            case "turn.started" | "item.updated":
                pass
            case "item.started":
                self._read_item(record["item"], is_done=False)
            case "item.completed":
                self._read_item(record["item"], is_done=True)
            case "turn.completed":
                self._read_usage(record["usage"])
            case "turn.failed":
                self.error = str(record["error"]["message"])
                status = _HTTP_STATUS.search(self.error)
                self.http_status = int(status[1]) if status else None
            case "error":
                self.add("error", text=record["message"])
            case other:
                raise ValueError(other)

    def wants_session(self, calls: Sequence[ModelCall]) -> bool:
        return len(join(self._items, calls)) < len(calls)

    def read_session(self, data: bytes) -> None:
        """The session has what the model was told of each call."""
        for line in data.split(b"\n"):
            if b'_call_output"' in line:
                with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                    told = parse_json(line)["payload"]
                    parts = [{"text": told["output"]}] if isinstance(told["output"], str) else told["output"]
                    self._told[told["call_id"]] = "".join(part["text"] for part in parts if "text" in part)

    def reconcile(self, calls: Sequence[ModelCall], *, whole: bool) -> None:
        """Codex prints ids of its own, and nothing at all for some calls. The model's take their place."""
        joined = join(self._items, calls)
        item_ids = {call.id: item_id for item_id, call in joined.items()}
        # Calls with no item go before the next call that has one.
        before: dict[str, list[Event]] = {}
        silent: list[Event] = []
        for call in calls:
            if call.id in item_ids:
                before[item_ids[call.id]], silent = silent, []
            else:
                silent += _silent_call(call, self._told.get(call.id), whole=whole)
        events: list[Event] = []
        for one in self.events:
            events += before.pop(one.call_id, ())
            events.append(self._as_called(one, joined[one.call_id]) if one.call_id in joined else one)
        at = len(events) - bool(whole and events and events[-1].type == "message")
        self.events = [*events[:at], *silent, *events[at:]]

    def forget_calls(self) -> None:
        super().forget_calls()
        self._items.clear()

    def _as_called(self, printed: Event, call: ModelCall) -> Event:
        if printed.type == "action.called" and self._items[printed.call_id].type != "mcp_tool_call":
            return call_event(*call)
        printed.call_id = call.id
        return printed

    def _read_item(self, item: dict[str, Any], *, is_done: bool) -> None:
        kind = item["type"]
        if kind in _TOOL_ITEMS:
            self._read_tool(item, is_done=is_done)
        elif kind not in ("agent_message", "reasoning", "error", "todo_list", "context_compaction"):
            raise ValueError(kind)
        elif not is_done:
            return
        elif kind == "agent_message":
            self.say(item["text"])
        elif kind == "reasoning":
            self.add("thinking", text=item["text"])
        elif kind == "error":
            self.add("error", text=item["message"])
        elif kind == "context_compaction":
            self.add("compaction")

    def _read_tool(self, item: dict[str, Any], *, is_done: bool) -> None:
        item_id, (name, input, output) = item["id"], _describe(item)
        if item_id not in self._items:
            self.call(item_id, name, input)
            self._items[item_id] = Item(item["type"], str(item.get("tool", name)), input)
            if name == "spawn_agent":
                self.add("subagent.called", call_id=item_id, name=name, input=input)
        if not is_done:
            return
        failed = item.get("status", "completed") != "completed"
        self.result(item_id, output, failed=failed)
        if name == "exec_command" and not failed:
            # Codex loads a skill by reading its file.
            for skill in _SKILL.findall(input["cmd"]):
                self.add("skill.loaded", name=skill)

    def _read_usage(self, totals: dict[str, int]) -> None:
        spent = {key: max(0, count - self._totals.get(key, 0)) for key, count in totals.items()}
        read, written = spent.get("cached_input_tokens"), spent.get("cache_write_input_tokens")
        self.count(
            input=max(0, spent["input_tokens"] - (read or 0) - (written or 0)),
            cache_read=read,
            cache_write=written,
            output=spent["output_tokens"],
            reasoning=spent.get("reasoning_output_tokens"),
        )
        self._totals = totals


def _describe(item: dict[str, Any]) -> tuple[str, Any, Any]:
    """A tool's name, input and output."""
    match item["type"]:
        case "command_execution":
            return "exec_command", {"cmd": unwrapped(item["command"])}, item.get("aggregated_output")
        case "file_change":
            changes = [{"path": str(one["path"]), "kind": one.get("kind")} for one in item["changes"]]
            return "apply_patch", {"changes": changes}, changes
        case "mcp_tool_call":
            name = f"mcp__{item['server']}__{item['tool']}"
            return name, item.get("arguments"), item.get("error") or item.get("result")
        case "collab_tool_call":
            return item["tool"], {"prompt": item.get("prompt")}, item.get("agents_states")
        case _:
            return "web_search", {"query": item.get("query")}, None


def _silent_call(call: ModelCall, told: str | None, *, whole: bool) -> list[Event]:
    """It has a result only where something says how it ended. A patch that applies is always printed."""
    if _FAILED.match(told or "") or (whole and call.name == "apply_patch"):
        status = "failed"
    elif _WORKED.match(told or ""):
        status = "completed"
    else:
        return [call_event(*call)]
    result = event("action.result", call_id=call.id, name=call.name, output=told, status=status)
    return [call_event(*call), result]
