"""Tool calls, as checks ask about them."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proveout_common.matching.previews import excerpt, preview
from proveout_common.matching.texts import find, is_named, normal, normal_keys
from proveout_common.matching.vocabulary import canonical_tool
from proveout_common.results.steps import steps_of
from proveout_common.text.truncation import has_gap
from proveout_protos.model_pb2 import Event
from proveout_runner.checks.arguments import (
    Pattern,
)
from proveout_runner.checks.scope import Scope


@dataclass(slots=True)
class Call:
    event: Event
    # Empty if the agent did not say how the call ended.
    status: str = ""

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


def calls_in(scope: Scope, type: str = "action.called") -> list[Call]:
    """Each as it stood when the scope's last turn ended."""
    wanted = {turn.index for turn in scope.turns}
    turns = [turn for turn in scope.evidence.turns if turn.index <= scope.turns[-1].index]
    return [
        Call(step.event, "pending" if step.is_pending else "" if step.status == "unknown" else step.status)
        for turn, steps in zip(turns, steps_of(turns), strict=True)
        for step in steps
        if turn.index in wanted and step.event.type == type
    ]


def unreported_calls(scope: Scope) -> list[Call]:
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


def all_hold(*answers: bool | None) -> bool | None:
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


def describe_result(event: Event) -> str:
    detail = event.text or event.output_json
    name = excerpt(event.name or event.call_id or event.type, 0, 80)
    return f"{name} {preview(detail, 100)}" if detail else name


def how_to_say(scope: Scope) -> str:
    """The remedy, if a result does not say whether its call failed."""
    if all(event.status != "unknown" for event in scope.events()):
        return ""
    return '; give each tool\'s message "is_error", or pass failed= to events_from_messages'


def _readings(value: object) -> Iterator[str]:
    """Each text in it, each list of texts as a command line, and then the whole as JSON."""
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
    """Objects may have more keys than the part. Lists match item by item."""
    if isinstance(part, dict):
        if not isinstance(given, dict) or not part.keys() <= (given := normal_keys(given)).keys():
            return False
        return all_hold(*(_holds(given[key], item) for key, item in part.items()))
    if isinstance(part, list):
        if not isinstance(given, list) or len(given) != len(part):
            return False
        return all_hold(*map(_holds, given, part))
    if isinstance(part, Pattern):
        return mentions(given, part)
    if isinstance(given, str):
        return None if has_gap(given) else normal(given) == part
    return bool(given == part) and isinstance(given, bool) == isinstance(part, bool)
