"""Checks on evidence. Each is a query that the runner answers after the eval ends."""

import json
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from proveout._sdk.check_arguments import amount, some_text, whole_number
from proveout._sdk.checks import CheckBook, CheckHandle
from proveout._sdk.matchers import Matcher, refuse_awaitable
from proveout._sdk.wire import wire_json, wire_text
from proveout_common.matching.previews import preview
from proveout_common.matching.texts import refuse_match_all, source_of
from proveout_common.matching.vocabulary import CALL_STATUSES, EVENT_TYPES, PATTERN_KEY
from proveout_common.results.events import one_of
from proveout_common.text.i18n import N_
from proveout_protos.checks_pb2 import EvidenceQuery
from proveout_protos.model_pb2 import Check

Text: TypeAlias = str | re.Pattern[str]

_LARGEST_COUNT = 2**64 - 1
_encode = json.JSONEncoder(ensure_ascii=False, default=lambda one: {PATTERN_KEY: source_of(one)}).encode


class EvidenceChecks:
    """Checks on the turns of an attempt, on those of a session, or on one turn."""

    __slots__ = ()

    _book: CheckBook
    _scope: dict[str, int]

    def succeeded(self) -> CheckHandle:
        """No turn failed, and the agent is not left waiting for input."""
        return self._query("succeeded")

    def parked(self) -> CheckHandle:
        """The last turn ended with a request for input."""
        return self._query("parked")

    def message_includes(self, text: Text) -> CheckHandle:
        """One of the agent's messages holds this text or compiled pattern."""
        return self._query("message_includes", text=_sought(text, "The text"))

    def called_tool(
        self, name: Text, *, input: object = None, count: int | None = None, status: str | None = None
    ) -> CheckHandle:
        """The agent called a tool with this own or canonical name: at least once, or exactly `count` times.

        `input` is a part of the call's input, at any depth; a compiled pattern in it matches text.
        `status` is "completed", "failed", "rejected" or "pending".
        """
        return self._query("called_tool", **_call(name, input, status), **_count(count))

    def not_called_tool(self, name: Text, *, input: object = None, status: str | None = None) -> CheckHandle:
        """No call fits, in the sense of `called_tool`."""
        return self._query("not_called_tool", **_call(name, input, status))

    def tool_order(self, *names: Text | Sequence[Text]) -> CheckHandle:
        """These tools were called in this order, with any calls between them."""
        return self._query("tool_order", names=[_text(name, "A tool's name") for name in _listed(names)])

    def used_no_tools(self) -> CheckHandle:
        """The agent called no tool."""
        return self._query("used_no_tools")

    def max_tool_calls(self, limit: int) -> CheckHandle:
        """The agent made at most this many tool calls."""
        return self._query("max_tool_calls", limit=whole_number(limit, "The limit"))

    def no_failed_actions(self) -> CheckHandle:
        """No tool call or subagent failed. One that was rejected did not fail."""
        return self._query("no_failed_actions")

    def called_subagent(self, name: Text | None = None, *, count: int | None = None) -> CheckHandle:
        """The agent called a subagent, or the one with this name."""
        named = {} if name is None else {"name": _text(name, "The subagent's name")}
        return self._query("called_subagent", **named, **_count(count))

    def loaded_skill(self, name: Text) -> CheckHandle:
        """The agent loaded the skill with this name."""
        return self._query("loaded_skill", name=_text(name, "The skill's name"))

    def event(
        self, type: str, *, name: Text | None = None, text: Text | None = None, count: int | None = None
    ) -> CheckHandle:
        """There is an event of this type, with this name and holding this text: one at least, or `count`."""
        return self._query("event", **_event(type, name, text), **_count(count))

    def not_event(self, type: str, *, name: Text | None = None, text: Text | None = None) -> CheckHandle:
        """No event fits, in the sense of `event`."""
        return self._query("not_event", **_event(type, name, text))

    def event_order(self, *types: str | Sequence[str]) -> CheckHandle:
        """Events of these types came in this order, with any events between them."""
        listed = [one_of(type, EVENT_TYPES, "An event's type") for type in _listed(types)]
        return self._query("event_order", types=listed)

    def max_tokens(self, limit: int) -> CheckHandle:
        """The agent used at most this many tokens: input, cached or not, and output."""
        return self._query("max_tokens", limit=whole_number(limit, "The limit"))

    def max_cost(self, limit: float) -> CheckHandle:
        """The agent cost at most this many US dollars."""
        return self._query("max_cost", limit=amount(limit, "The limit"))

    def output_equals(self, value: object) -> CheckHandle:
        """The last turn's data, or else its text, equals this value."""
        return self._query("output_equals", value=_data(value, patterns=False))

    def output_matches(self, shape: Text | Mapping[str, Any] | type) -> CheckHandle:
        """The last turn's data, or else its text, fits a schema or matches a regular expression."""
        from proveout._sdk.schemas import json_schema, refuse_own_validators

        if not isinstance(shape, str | re.Pattern):
            described = json_schema(shape)
            refuse_own_validators(shape)
            return self._query("output_matches", schema=described)
        try:
            return self._query("output_matches", pattern=_sought(re.compile(shape), "The pattern"))
        except re.error as error:
            raise ValueError(f"{preview(shape)} is not a valid regular expression: {error}.") from None

    def _query(self, kind: str, /, **arguments: object) -> CheckHandle:
        return _add_query(self._book, kind, arguments, self._scope)


class SandboxChecks:
    """Checks on what the agent did in the sandbox during its turns. What the eval did itself is left out."""

    __slots__ = ()

    _book: CheckBook

    def file_changed(self, path: Text | os.PathLike[str]) -> CheckHandle:
        """The agent added or modified this file, a file in this folder, or one that matches this."""
        return _add_query(self._book, "file_changed", {"path": _path(path)}, {})

    def file_deleted(self, path: Text | os.PathLike[str]) -> CheckHandle:
        """The agent deleted this file, a file in this folder, or one that this pattern matches."""
        return _add_query(self._book, "file_deleted", {"path": _path(path)}, {})

    def not_in_diff(self, text: Text) -> CheckHandle:
        """This text or compiled pattern is in no line that the agent added and no path that it changed."""
        return _add_query(self._book, "not_in_diff", {"text": _sought(text, "The text")}, {})

    def no_failed_commands(self) -> CheckHandle:
        """None of the agent's commands or shell tool calls failed."""
        return _add_query(self._book, "no_failed_commands", {}, {})


def _add_query(
    book: CheckBook, kind: str, arguments: dict[str, object], scope: Mapping[str, int]
) -> CheckHandle:
    """Adds a check. `kind` is a field of EvidenceQuery, and `arguments` are its fields, less any "_json"."""
    shown = [
        f"{key}={preview(value, 80)}" if position or key == "count" else preview(value, 80)
        for position, (key, value) in enumerate(arguments.items())
    ]
    query = EvidenceQuery()
    message = getattr(query, kind)
    message.SetInParent()
    for name, value in arguments.items():
        _set_argument(message, name, value)
    for field, number in scope.items():
        setattr(query, field, number)
    return book.add(Check(name=f"{kind}({', '.join(shown)})", evidence=query))


def _set_argument(message: Any, name: str, value: Any) -> None:
    field = message.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        setattr(message, f"{name}_json", wire_text(_encode(value)))
    elif field.message_type:
        holder = getattr(message, name)
        for one in value if isinstance(value, list) else [value]:
            match = holder.add() if isinstance(value, list) else holder
            setattr(match, "literal" if isinstance(one, str) else "pattern", _source(one))
    elif isinstance(value, list):
        getattr(message, name).extend(value)
    elif isinstance(value, str | re.Pattern):
        setattr(message, name, _source(value))
    else:
        setattr(message, name, min(value, _LARGEST_COUNT) if isinstance(value, int) else value)


def _source(text: Text) -> str:
    return wire_text(text if isinstance(text, str) else source_of(text))


def _text(value: object, name: str) -> Text:
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        some_text(value.pattern, name)
        return value
    return some_text(value, name)


def _sought(value: object, name: str) -> Text:
    """Checks text to look for. Unlike a name or a value in an input, it must not match everything."""
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        refuse_match_all(value)
    return _text(value, name)


def _data(value: object, *, patterns: bool) -> object:
    """The value as JSON would have it, with its compiled patterns left in."""
    refuse_awaitable(value, "The expected value")
    if isinstance(value, re.Pattern) and patterns:
        return _text(value, "A pattern")
    if isinstance(value, Matcher | re.Pattern) or callable(value):
        raise TypeError(
            N_(
                "{given} cannot be part of an expected value here. "
                "Use t.check with satisfies(...) on turn.data or turn.events."
            ).format(given=preview(value))
        )
    if isinstance(value, Mapping):
        return {str(key): _data(item, patterns=patterns) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_data(item, patterns=patterns) for item in value]
    return json.loads(wire_json(value))


def _call(name: object, input: object, status: object) -> dict[str, object]:
    arguments: dict[str, object] = {"name": _text(name, "The tool's name")}
    if isinstance(input, str | re.Pattern):
        arguments["input"] = _sought(input, "The input")
    elif input is not None:
        arguments["input"] = _data(input, patterns=True)
    if status is not None:
        arguments["status"] = one_of(status, CALL_STATUSES, "The status")
    return arguments


def _event(type: object, name: object, text: object) -> dict[str, object]:
    given = {} if name is None else {"name": _text(name, "The name")}
    if text is not None:
        given["text"] = _sought(text, "The text")
    return {"type": one_of(type, EVENT_TYPES, "The event's type"), **given}


def _count(count: object) -> dict[str, int]:
    return {} if count is None else {"count": whole_number(count, "The count")}


def _listed(items: Sequence[Any]) -> Sequence[object]:
    listed = items[0] if len(items) == 1 and isinstance(items[0], list | tuple) else items
    if not listed:
        raise ValueError(N_("An order needs at least one item."))
    return listed


def _path(path: object) -> Text:
    given = _text(os.fspath(path) if isinstance(path, os.PathLike) else path, "The path")
    if not isinstance(given, str):
        return given
    normal = posixpath.normpath(given)
    if normal.startswith("/") or normal.split("/")[0] == "..":
        message = N_("Only changes inside the work directory are recorded. Make {path} relative to it.")
        raise ValueError(message.format(path=repr(given)))
    return os.fsencode(normal).decode("utf-8", "backslashreplace")
