"""Checks on tool calls, and how a call's input is matched.

Where an answer may be True, False or None, None means that the evidence does not say.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proveout_common.matching.equality import compare
from proveout_common.matching.findings import unavailable
from proveout_common.matching.previews import counted, excerpt, preview
from proveout_common.matching.texts import find, is_named, normal, normal_keys, normal_value
from proveout_common.matching.vocabulary import CALL_STATUSES, canonical_tool
from proveout_common.results.steps import steps_of
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import has_gap
from proveout_protos.checks_pb2 import CalledTool, CountLimit, NoArguments, NotCalledTool, ToolOrder
from proveout_protos.model_pb2 import Event, Reply
from proveout_runner.checks.arguments import (
    Pattern,
    read_choice,
    read_count,
    read_text,
    read_value,
    require_items,
    require_limit,
    with_patterns,
)
from proveout_runner.checks.scope import REMEDY, Answer, Scope, count_between, how_many, in_order, listing


@dataclass(slots=True)
class Call:
    """A call of a tool or a subagent, with how it ended."""

    event: Event
    # Empty if the agent did not say how the call ended.
    status: str = ""
    # A model asked for it, and no result shows that it was made.
    is_unconfirmed: bool = False

    @property
    def was_made(self) -> bool | None:
        return None if self.is_unconfirmed else True

    @property
    def canonical(self) -> str:
        return self.event.canonical or canonical_tool(self.event.name)

    def is_named(self, name: str | Pattern) -> bool:
        return is_named(self.event.name, name) or is_named(self.canonical, name)

    def has_status(self, status: str) -> bool | None:
        return self.status == status if self.status else None

    def has_input(self, part: object) -> bool | None:
        try:
            given = json.loads(self.event.input_json)
        except ValueError:
            return None
        if isinstance(part, str | Pattern):
            return mentions(given, part)
        if isinstance(given, str) and isinstance(part, dict):
            # Model APIs hand a call's arguments over as JSON text, and agents pass that on.
            try:
                given = json.loads(given)
            except ValueError:
                return None if has_gap(given) else False
        return _holds(given, part)

    def __str__(self) -> str:
        ending = f" [{self.status}]" if self.status not in ("", "completed") else ""
        return f"{excerpt(self.event.name, 0, 80)}({excerpt(self.event.input_json, 0, 100)}){ending}"


def called_tool(scope: Scope, query: CalledTool) -> Answer:
    return _count_calls(scope, query, read_count(query))


def not_called_tool(scope: Scope, query: NotCalledTool) -> Answer:
    return _count_calls(scope, query, 0)


def tool_order(scope: Scope, query: ToolOrder) -> Answer:
    require_items("names", query.names)
    names = [read_text("names", name, scope.allowance) for name in query.names]
    calls = calls_in(scope)
    seen = listing(calls, "tool call", lambda call: excerpt(call.event.name, 0, 80), most=20)
    made, missing = [call for call in calls if call.was_made], _missing_calls(scope)
    if in_order(calls, names, Call.is_named, seen=seen, missing="").score:
        missing = missing or _unconfirmed(calls)
    finding = in_order(made, names, Call.is_named, seen=seen, missing=missing)
    return f"calls of {', then '.join(map(str, names))}", finding


def used_no_tools(scope: Scope, query: NoArguments) -> Answer:
    return _at_most(scope, 0)


def max_tool_calls(scope: Scope, query: CountLimit) -> Answer:
    require_limit(query)
    return _at_most(scope, query.limit)


def no_failed_actions(scope: Scope, query: NoArguments) -> Answer:
    calls = calls_in(scope)
    failures = [str(call) for call in calls if call.status == "failed"]
    # A failed result counts even if its call was never reported.
    failures = failures or [_describe_result(event) for event in scope.events() if event.status == "failed"]
    unclear = [event for event in scope.events() if event.status == "unknown"]
    unknown = [call for call in (*calls, *calls_in(scope, "subagent.called")) if not call.status]
    doubt = f"the agent reported no result for {listing(unknown, 'tool call')}"
    if unclear:
        doubt = f"it is not known whether a tool failed, in {listing(unclear, 'result', _describe_result, 3)}"
    return "no failed action", count_between(
        [True] * len(failures) + [None] * (len(unknown) + len(unclear)),
        0,
        0,
        seen=listing(failures, "failed action"),
        missing=scope.missing_events(only_calls=True),
        doubt=doubt + how_to_say(scope),
    )


def _count_calls(scope: Scope, query: CalledTool | NotCalledTool, count: int | None) -> Answer:
    name = read_text("name", query.name, scope.allowance)
    calls = calls_in(scope)
    named = [call for call in calls if call.is_named(name)]
    fits: list[bool | None] = [True] * len(named)
    expected = f"{how_many(count, 'call')} of {name}"
    miss = ""
    if query.input_json:
        part = with_patterns(read_value("input", query.input_json), scope.allowance)
        fits = [call.has_input(part) for call in named]
        expected += f" with input {preview(part)}"
        if named and fits[-1] is False and not any(fits) and (miss := _first_miss(named[-1], part)):
            miss = f"in the last call, {miss}\n"
    if query.status:
        status = read_choice("status", query.status, CALL_STATUSES)
        fits = [_all_hold(fit, call.has_status(status)) for fit, call in zip(fits, named, strict=True)]
        expected += f" that is {status}"
    if query.status not in ("pending", "rejected"):
        fits = [_all_hold(fit, call.was_made) for fit, call in zip(fits, named, strict=True)]
    fitting = [call for fit, call in zip(fits, named, strict=True) if fit]
    doubtful = [call for fit, call in zip(fits, named, strict=True) if fit is None]
    finding = count_between(
        fits,
        1 if count is None else count,
        count,
        seen=listing(fitting, "such call")
        if fitting
        else miss + listing(named or calls, "other call" if calls else "tool call"),
        missing=_missing_calls(scope, name),
        doubt=_unconfirmed(doubtful)
        or f"the input or the result is missing or truncated for {listing(doubtful, 'call')}"
        + (how_to_say(scope) if query.status else ""),
    )
    if finding.score and count is not None and (doubt := _undeclared(scope, name)):
        return expected, unavailable(doubt)
    return expected, finding


def _at_most(scope: Scope, limit: int) -> Answer:
    calls = calls_in(scope)
    finding = count_between(
        [call.was_made for call in calls],
        0,
        limit,
        seen=listing(calls, "tool call"),
        missing=_missing_calls(scope),
        doubt=_unconfirmed(calls),
    )
    return f"at most {counted(limit, 'tool call')}" if limit else "no tool call", finding


def _missing_calls(scope: Scope, name: str | Pattern | None = None) -> str:
    """Why there may be more calls, or more of this name, than were reported. Empty if there are none."""
    if missing := scope.missing_events(only_calls=True):
        return missing
    for turn in scope.turns:
        for tool in _named_in_text(turn.reply):
            if name is None or Call(Event(name=tool)).is_named(name):
                return (
                    f"in turn {turn.index} a model named {tool} in a text that the agent did not pass on, "
                    f"and may have read a call from {REMEDY}"
                )
    for result in _late_results(scope):
        if name is None or result.is_named(name):
            return f"an earlier turn's call may have run only now: {_describe_result(result.event)}"
    for call in _unreported_calls(scope):
        if name is None or not call.event.name or call.is_named(name):
            message = N_("the agent reported a result without its call: {given}")
            return message.format(given=_describe_result(call.event))
    return ""


def _unconfirmed(calls: list[Call]) -> str:
    asked = [call for call in calls if call.is_unconfirmed]
    if not asked:
        return ""
    return f"no result shows that the agent ran what its model asked for, {listing(asked, 'call')} {REMEDY}"


def _undeclared(scope: Scope, name: str | Pattern) -> str:
    """Why requests cannot show that a tool was not called: they lack it, so any call is made another way."""
    declared = {
        turn.index
        for turn in scope.turns
        if any(Call(Event(name=tool)).is_named(name) for tool in turn.reply.observed.tools)
    }
    for turn in scope.turns:
        has_calls = any(event.type == "action.called" for event in turn.reply.events)
        if turn.reply.HasField("observed") and turn.index not in declared and (has_calls or not declared):
            return (
                f"no model request of turn {turn.index} declared the tool {name}, so they would not show "
                f"a call of it that was read from text or made by code {REMEDY}"
            )
    return ""


def _named_in_text(reply: Reply) -> Iterator[str]:
    """The declared tools that a model named in an answer without calls, which the agent kept to itself."""
    if not reply.observed.tools:
        return
    events = reply.events
    said = [
        event.text
        for event, after in zip(events, [*events[1:], Event()], strict=False)
        if event.type == "message" and event.role != "user" and after.type != "action.called"
        if event.text.strip() not in reply.text or event.text.strip() in reply.observed.tools
    ]
    if not said:
        return
    # An agent that serves as a tool passes its text on as that tool's result.
    outputs = (reply.text, reply.data_json, *(event.output_json for event in events))
    passed_on = "\n".join(text for output in outputs for text in (output, *_texts(output)))
    texts = dict.fromkeys(text.strip() for whole in said for text in _texts(whole))
    kept = "\n".join(text for text in texts if text not in passed_on)
    for tool in reply.observed.tools:
        # A bare name may be in the reply by chance.
        if tool in texts or re.search(rf"(?<!\w){re.escape(tool)}(?!\w)", kept, re.IGNORECASE):
            yield tool


def _texts(text: str) -> Iterator[str]:
    """The keys and the texts in a text that is JSON, or else that text."""
    try:
        pending = [json.loads(text)]
    except (ValueError, RecursionError):
        pending = [text]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list):
            pending += item


def _late_results(scope: Scope) -> list[Call]:
    """The results that the scope's requests sent for calls which lie before it."""
    events = [event for turn in scope.turns if turn.reply.HasField("observed") for event in turn.reply.events]
    ids = {event.call_id for event in events if event.type == "action.called"}
    return [Call(event) for event in events if event.type == "action.result" and event.call_id not in ids]


def calls_in(scope: Scope, type: str = "action.called") -> list[Call]:
    """The scope's calls, each as it stood when the scope's last turn ended."""
    wanted = {turn.index for turn in scope.turns}
    turns = [turn for turn in scope.evidence.turns if turn.index <= scope.turns[-1].index]
    return [
        Call(
            step.event,
            "pending" if step.is_pending else "" if step.status == "unknown" else step.status,
            step.is_unconfirmed,
        )
        for turn, steps in zip(turns, steps_of(turns), strict=True)
        for step in steps
        if turn.index in wanted and step.event.type == type
    ]


def _unreported_calls(scope: Scope) -> list[Call]:
    """The results whose calls are missing. Each shows that a call was made, which its turn may not list."""
    turns, wanted = scope.evidence.turns, {turn.index for turn in scope.turns}
    ids = {event.call_id for turn in turns for event in turn.reply.events if event.type == "action.called"}
    return [
        Call(step.event)
        for turn, steps in zip(turns, steps_of(turns), strict=True)
        for step in steps
        if turn.index in wanted and step.event.type == "action.result" and not step.call
        if not (step.event.call_id and step.event.call_id in ids)
    ]


def _describe_result(event: Event) -> str:
    detail = event.text or event.output_json
    name = excerpt(event.name or event.call_id or event.type, 0, 80)
    return f"{name} {preview(detail, 100)}" if detail else name


def how_to_say(scope: Scope) -> str:
    """The remedy, if a result does not say whether its call failed."""
    if all(event.status != "unknown" for event in scope.events()):
        return ""
    if any(turn.reply.HasField("observed") for turn in scope.turns):
        return f"; a model request does not say whether a tool worked {REMEDY}"
    if any("events" in turn.reply.from_spans for turn in scope.turns):
        return "; the spans do not say whether a tool worked"
    return '; give each tool\'s message "is_error", or pass failed= to events_from_messages'


def _all_hold(*answers: bool | None) -> bool | None:
    """Whether all are true, where None means unknown."""
    return False if False in answers else None if None in answers else True


def any_holds(*answers: bool | None) -> bool | None:
    return True if True in answers else None if None in answers else False


def mentions(value: object, wanted: str | Pattern) -> bool | None:
    """Whether the text or pattern is anywhere in a JSON value."""
    answer: bool | None = False
    for text in _readings(value):
        score = find(text, wanted).score
        if score:
            return True
        if score is None:
            answer = None
    return answer


def _readings(value: object) -> Iterator[str]:
    """The texts to search a value by: each text, each list of texts as a command line, and its JSON."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
            # JSON text, as tools return it, hides quotes and letters outside ASCII behind escapes.
            if "\\" in item and item.startswith(("{", "[")):
                with contextlib.suppress(ValueError):
                    pending.append(json.loads(item))
        elif isinstance(item, dict):
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)
            if len(item) > 1 and all(isinstance(word, str) for word in item):
                yield " ".join(item)
    if not isinstance(value, str):
        yield json.dumps(value, ensure_ascii=False)


def _holds(given: Any, part: Any) -> bool | None:
    """Whether a value has this part. Objects may have more keys than it, and lists match item by item."""
    if isinstance(part, dict):
        if not isinstance(given, dict) or not part.keys() <= (given := normal_keys(given)).keys():
            return False
        return _all_hold(*(_holds(given[key], item) for key, item in part.items()))
    if isinstance(part, list):
        if not isinstance(given, list) or len(given) != len(part):
            return False
        return _all_hold(*map(_holds, given, part))
    if isinstance(part, Pattern):
        return mentions(given, part)
    if isinstance(given, str):
        return None if has_gap(given) else normal(given) == part
    return bool(given == part) and isinstance(given, bool) == isinstance(part, bool)


def _first_miss(call: Call, part: object) -> str:
    """Where a call's input departs from the part, if it is too long to be shown whole and that is certain."""
    if not isinstance(part, dict | list) or call.event.input_json in str(call):
        return ""
    try:
        given = json.loads(call.event.input_json)
        if isinstance(given, str) and isinstance(part, dict):
            given = json.loads(given)
        finding = compare(_asked_of(normal_value(given), part), part)
    except (ValueError, TimeoutError):
        return ""
    return finding.seen if finding.score == 0 else ""


def _asked_of(given: Any, part: Any) -> Any:
    """The input without the keys that the check leaves open, and with each pattern where it matches."""
    if isinstance(part, dict) and isinstance(given, dict):
        asked = {key: _asked_of(given[key], item) for key, item in part.items() if key in given}
        # Where a key is missing, the other keys show what the agent wrote instead.
        return asked if len(asked) == len(part) else given | asked
    if isinstance(part, list) and isinstance(given, list):
        return [*map(_asked_of, given, part), *given[len(part) :]]
    if isinstance(part, Pattern):
        return given if mentions(given, part) is False else part
    return given
