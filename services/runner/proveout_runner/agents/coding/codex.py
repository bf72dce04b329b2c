"""OpenAI's Codex, run as `codex exec --json`: how to start it, and how to read what it prints."""

import contextlib
import json
import posixpath
import re
import shlex
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from proveout_common.model_apis.bodies import parse
from proveout_protos.model_pb2 import Event
from proveout_runner.agents.coding.adapter import Adapter, Launch, Request
from proveout_runner.agents.coding.transcript import ModelCall, Transcript, call_event, event
from proveout_runner.evidence.traces.router import SpanMapping

_HTTP_STATUS = re.compile(r"\bstatus:? (\d{3})\b")
_SKILL = re.compile(r"/skills/([^/\s]+)/SKILL\.md")
# How Codex begins to tell the model of a call that worked, and of one that did not.
_WORKED = re.compile(r"Script completed|Chunk ID:|\{")
_FAILED = re.compile(r"Script failed|unsupported |unable to |failed to |\w+ (?:verification )?failed")
_TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")

# A patch has no exact key, so it is looked for among this many of the earliest that have no call yet.
_PATCHES_SEARCHED = 200

# Codex quotes a command so, unless it holds a quote itself.
_PLAINLY_WRAPPED = re.compile(r"[\w./-]+ -l?c '([^']*)'")
# The time of shlex.split grows with the square of a word's length, and is about 0.3 s at this one.
# It is twice what Linux passes to a program as one argument.
_LONGEST_SPLIT = 256 * 1024

_Key = tuple[str, str]

_FLAGS = ("--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox")
_TOKEN = "PROVEOUT_GATEWAY_TOKEN"


class Item(NamedTuple):
    """A tool call as Codex prints it."""

    type: str
    name: str
    input: Any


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
        """Reads from the session's file what the model was told of each call."""
        for line in data.split(b"\n"):
            if b'_call_output"' in line:
                with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                    told = parse(line.decode())["payload"]
                    parts = [{"text": told["output"]}] if isinstance(told["output"], str) else told["output"]
                    self._told[told["call_id"]] = "".join(part["text"] for part in parts if "text" in part)

    def reconcile(self, calls: Sequence[ModelCall], *, whole: bool) -> None:
        """Puts in the model's own calls, since Codex prints ids of its own, and nothing for some calls."""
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


class Codex(Adapter):
    program = "codex"
    package = "openai-codex-cli-bin"
    transcript = CodexTranscript
    options = ("effort", "mcp_servers", "skills")
    sessions = "sessions"
    announces_calls = True
    complaint = re.compile(r"failed to load skill .*/\.proveout-agent/skills/(?P<skill>[^/]+)/SKILL\.md: .*")
    spans = SpanMapping({"run_turn": "turn", "try_run_sampling_request": "model"}, "tool_name", "call_id")

    def launch(self, request: Request) -> Launch:
        resume, session = (["resume"], [request.session]) if request.session else ([], [])
        lines = (f"{key} = {_toml(value)}\n" for key, value in _settings(request).items() if value)
        return Launch(
            [request.program, "exec", *resume, *_FLAGS, *session, "-"],
            env={"CODEX_HOME": request.home, _TOKEN: request.token},
            stdin=request.message,
            files={f"{request.home}/config.toml": "".join(lines)},
        )

    def installation(self, program: Path) -> Path:
        """The whole package, since Codex finds further programs beside itself."""
        package = program.parent.parent
        return package if (package / "codex-package.json").is_file() else program


def _settings(request: Request) -> dict[str, object]:
    gateway = {
        "name": "gateway",
        "base_url": f"{request.origin}/v1",
        "env_key": _TOKEN,
        "wire_api": "responses",
    }
    exporter = {"otlp-http": {"endpoint": f"{request.otlp_endpoint}/v1/traces", "protocol": "binary"}}
    return {
        "model": request.model,
        "model_reasoning_effort": request.effort,
        "model_provider": "gateway",
        "model_providers": {"gateway": gateway},
        "mcp_servers": {name: _mcp_server(server) for name, server in request.mcp_servers.items()},
        "otel": request.otlp_endpoint and {"trace_exporter": exporter},
        # Each would wait for a network that may not be there.
        "analytics": {"enabled": False},
        "features": {"plugins": False},
    }


def _mcp_server(server: Mapping[str, Any]) -> dict[str, object]:
    """A server's settings. Unless required, it may be missing from the first request, or fail unnoticed."""
    named = {"http_headers" if key == "headers" else key: value for key, value in server.items()}
    return named | {"required": True}


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    # For strings, their lists and booleans, JSON is TOML too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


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
    """The events for a call that Codex printed nothing of.

    It has a result only where something says how it ended. A patch that applies is always printed.
    """
    if _FAILED.match(told or "") or (whole and call.name == "apply_patch"):
        status = "failed"
    elif _WORKED.match(told or ""):
        status = "completed"
    else:
        return [call_event(*call)]
    result = event("action.result", call_id=call.id, name=call.name, output=told, status=status)
    return [call_event(*call), result]


def join(items: Mapping[str, Item], calls: Sequence[ModelCall]) -> dict[str, ModelCall]:
    """The model's call behind each item that has one, by the item's id.

    It goes by content, since Codex has ids of its own and prints parallel calls in any order. A call takes
    the first item that fits it.
    """
    listed = list(items.items())
    waiting: defaultdict[_Key, deque[int]] = defaultdict(deque)
    for place, (_, item) in enumerate(listed):
        waiting[_key(item)].append(place)
    mcp_tools = {item.name for item in items.values() if item.type == "mcp_tool_call"}
    joined = {}
    for call in calls:
        fits = [(waiting[key][0], key) for key in _keys(call, mcp_tools) if waiting.get(key)]
        if call.name != "exec" and "*** Begin Patch" in (patch := str(call.input)):
            places = islice(waiting["patch", ""], _PATCHES_SEARCHED)
            fits += islice(((at, ("patch", "")) for at in places if _is_in(listed[at][1], patch)), 1)
        if fits:
            place, key = min(fits)
            waiting[key].remove(place)
            joined[listed[place][0]] = call
    return joined


def unwrapped(command: str) -> str:
    """The model's own command, out of `/bin/bash -lc '...'`. What cannot be split stays as it is."""
    if plain := _PLAINLY_WRAPPED.fullmatch(command):
        return plain[1]
    if len(command) > _LONGEST_SPLIT:
        return command
    try:
        _, flag, script = shlex.split(command)
    except ValueError:
        return command
    return script if flag in ("-lc", "-c") else command


def _key(item: Item) -> _Key:
    match item.type:
        case "command_execution":
            return "command", item.input["cmd"]
        case "file_change":
            return "patch", ""
        case "mcp_tool_call":
            return f"mcp {item.name}", _spelt(item.input)
        case _:
            return "name", item.name


def _keys(call: ModelCall, mcp_tools: set[str]) -> Iterator[_Key]:
    yield "name", call.name
    given = call.input if isinstance(call.input, dict) else {}
    command = given.get("cmd", given.get("command"))
    if isinstance(command, list):
        yield "command", unwrapped(shlex.join(map(str, command)))
    elif isinstance(command, str):
        yield "command", command
    for tool in mcp_tools.intersection(call.name[at:] for at in range(len(call.name) + 1)):
        yield f"mcp {tool}", _spelt(call.input)


def _spelt(arguments: Any) -> str:
    """A key that is the same for equal arguments, whatever the order of their keys, and for 1 and 1.0."""
    try:
        return json.dumps(json.loads(json.dumps(arguments or {}), parse_int=float), sort_keys=True)
    except RecursionError:
        return ""


def _is_in(item: Item, patch: str) -> bool:
    return all(posixpath.basename(change["path"]) in patch for change in item.input["changes"])
