"""Finds the model's call behind each item that Codex prints.

It goes by content, since Codex has ids of its own and prints parallel calls in any order.
"""

import json
import posixpath
import shlex
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from proveout_runner.agents.coding.transcript import ModelCall
from proveout_runner.agents.shell_words import shell_words

# A patch has no exact key, so it is looked for among this many of the earliest that have no call yet.
_PATCHES_SEARCHED = 200

_Key = tuple[str, str]


class Item(NamedTuple):
    type: str
    name: str
    input: Any


def join(items: Mapping[str, Item], calls: Sequence[ModelCall]) -> dict[str, ModelCall]:
    """The call of each item that has one, by the item's id. A call takes the first item that fits it."""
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
    """The model's own command, out of `/bin/bash -lc '...'`."""
    try:
        _, flag, script = shell_words(command)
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
    """The same for equal arguments, whatever the order of their keys, and for 1 and 1.0."""
    try:
        return json.dumps(json.loads(json.dumps(arguments or {}), parse_int=float), sort_keys=True)
    except RecursionError:
        return ""


def _is_in(item: Item, patch: str) -> bool:
    return all(posixpath.basename(change["path"]) in patch for change in item.input["changes"])
