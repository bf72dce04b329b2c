"""Checks on events of any type."""

import json
from collections.abc import Iterator

from proveout_common.matching.previews import excerpt, preview
from proveout_common.matching.texts import is_named
from proveout_common.matching.vocabulary import EVENT_TYPES
from proveout_common.results.steps import steps_of
from proveout_protos.checks_pb2 import CalledSubagent, EventOrder, HasEvent, LoadedSkill, NotEvent, TextMatch
from proveout_protos.model_pb2 import Event
from proveout_runner.checks.arguments import Pattern, read_choice, read_count, read_text, require_items
from proveout_runner.checks.scope import Answer, Scope, count_between, how_many, in_order, listing
from proveout_runner.checks.tools import Call, any_holds, mentions


def event(scope: Scope, query: HasEvent) -> Answer:
    return _count_events(scope, query.type, query.name, query.text, read_count(query))


def not_event(scope: Scope, query: NotEvent) -> Answer:
    return _count_events(scope, query.type, query.name, query.text, 0)


def called_subagent(scope: Scope, query: CalledSubagent) -> Answer:
    return _count_events(scope, "subagent.called", query.name, TextMatch(), read_count(query))


def loaded_skill(scope: Scope, query: LoadedSkill) -> Answer:
    read_text("name", query.name, scope.allowance)
    return _count_events(scope, "skill.loaded", query.name, TextMatch(), None)


def event_order(scope: Scope, query: EventOrder) -> Answer:
    wanted = list(query.types)
    require_items("types", wanted)
    if any(step not in EVENT_TYPES for step in wanted):
        raise ValueError(f"each type must be one of {', '.join(EVENT_TYPES)}")
    types = [each.type for each in _events(scope)]
    finding = in_order(
        types, wanted, is_named, seen=listing(types, "event", most=20), missing=scope.missing_events()
    )
    return f"the events {', then '.join(wanted)}", finding


def _events(scope: Scope) -> Iterator[Event]:
    """The scope's events, as checks see them.

    A result has its call's name, and a reply stands in where the agent reported no message. A call that
    a model only asked for is left out.
    """
    turns = scope.evidence.turns
    steps = {turn.index: steps for turn, steps in zip(turns, steps_of(turns), strict=True)}
    for turn in scope.turns:
        for step in steps[turn.index]:
            if step.call and not step.event.name:
                named = Event(name=step.call.event.name, canonical=step.call.event.canonical)
                named.MergeFrom(step.event)
                yield named
            elif not step.is_unconfirmed:
                yield step.event
        has_message = any(each.type == "message" and each.role != "user" for each in turn.reply.events)
        if turn.reply.reports_events and turn.reply.text and not has_message:
            yield Event(type="message", role="assistant", text=turn.reply.text)


def _count_events(scope: Scope, type: str, named: TextMatch, holding: TextMatch, count: int | None) -> Answer:
    read_choice("type", type, EVENT_TYPES)
    name = read_text("name", named, scope.allowance) if named.WhichOneof("form") else None
    text = read_text("text", holding, scope.allowance) if holding.WhichOneof("form") else None
    noun = f"{type} event"
    events = [each for each in _events(scope) if each.type == type]
    fits = [_fits(each, name, text) for each in events]
    fitting = [each for each, fit in zip(events, fits, strict=True) if fit]
    expected = how_many(count, noun)
    if name is not None:
        expected += f" named {name}"
    if text is not None:
        expected += f" with the text {preview(text)}"
    return expected, count_between(
        fits,
        1 if count is None else count,
        count,
        seen=listing(fitting or events, noun, _describe),
        missing=scope.missing_events(),
        doubt=f"the text of a {noun} is missing or truncated",
    )


def _fits(event: Event, name: str | Pattern | None, text: str | Pattern | None) -> bool | None:
    if name is not None:
        is_action = event.type.startswith("action.")
        if not (Call(event).is_named(name) if is_action else is_named(event.name, name)):
            return False
    if text is None:
        return True
    values = [json.loads(part) for part in (event.input_json, event.output_json) if part]
    if event.type.startswith("action.") and not values and not event.text:
        return None
    return any_holds(*(mentions(value, text) for value in [event.text, *values]))


def _describe(event: Event) -> str:
    return excerpt(event.name, 0, 80) or preview(event.text, 80)
