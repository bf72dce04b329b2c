"""Checks that a judge model scores, and what it is given to read.

It reads turns as JSON, in which no text can pose as another speaker or as a tool.
"""

import dataclasses
import json
import string
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from proveout._sdk.check_arguments import some_text
from proveout._sdk.checks import CheckBook, CheckHandle
from proveout._sdk.matchers import is_number, refuse_awaitable, text_of_turn
from proveout._sdk.session import Session, Turn, doubt_about
from proveout._sdk.wire import wire_json, wire_text
from proveout_common.matching.findings import TRUNCATED, why_unfinished
from proveout_common.matching.previews import preview
from proveout_common.results.steps import Step, steps_of
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import has_gap
from proveout_protos.model_pb2 import Check, JudgeQuery

_HEADING = (
    "The conversation so far, with the agent's tool calls. The submission is its reply in the last turn."
)
# Characters that the tools' inputs and outputs share, where they are only the background to a reply.
_ROOM_FOR_TOOLS = 60_000
_LEAST_SHARE = 200
_IN_KEYS = string.ascii_letters + string.digits + "_-+/=.%"
_DEEPEST = 100


class JudgeChecks:
    """`t.judge`. Each check is judged after the eval ends, and passes at 0.5 unless told otherwise.

    `on` is what to grade: text, a turn, a session, `t`, or JSON data, which may hold those at any depth.
    The default is the last reply. With a reply, the judge gets its session so far, tool calls included.
    """

    __slots__ = ("_book", "_turns")

    def __init__(self, book: CheckBook, turns: Sequence[Turn]) -> None:
        """`turns` grows as the attempt goes on."""
        self._book = book
        self._turns = turns

    def closed_qa(self, question: str, *, on: object = ...) -> CheckHandle:
        """The answer to a yes-or-no question about the text is yes."""
        return self._ask("closed_qa", [some_text(question, "The question")], "a yes to", on)

    def factuality(self, expected: str | float, *, on: object = ...) -> CheckHandle:
        """The text agrees with the facts of an expected answer."""
        answer = str(expected) if is_number(expected) else expected
        return self._ask("factuality", [some_text(answer, "The expected answer")], "agreement with", on)

    def summarizes(self, source: str, *, on: object = ...) -> CheckHandle:
        """The text is a faithful summary of a source."""
        return self._ask("summarizes", [some_text(source, "The source")], "a faithful summary of", on)

    def rubric(self, criteria: str | Iterable[str], *, on: object = ...) -> CheckHandle:
        """The text meets a criterion, or each of several."""
        if isinstance(criteria, Mapping) or not isinstance(criteria, Iterable):
            message = N_("A rubric is text or a list of texts, not {given}.")
            raise TypeError(message.format(given=preview(criteria)))
        given = [criteria] if isinstance(criteria, str) else criteria
        listed = [some_text(criterion, "A criterion") for criterion in given]
        if not listed:
            raise ValueError(N_("A rubric needs at least one criterion."))
        if isinstance(criteria, set | frozenset):
            listed.sort()
        return self._ask("rubric", listed, "text that meets", on)

    def _ask(self, kind: str, criteria: list[str], expectation: str, on: object) -> CheckHandle:
        task, text, doubt = self._material(kind, on)
        subject = criteria[0] if len(criteria) == 1 else criteria
        check = Check(
            name=f"judge.{kind}({preview(subject, 80)})", expected=f"{expectation} {preview(subject)}"
        )
        if doubt:
            check.seen = doubt
        elif any(map(has_gap, [text, *criteria])):
            check.seen = TRUNCATED.seen
        else:
            check.seen = preview(text)
            check.judge.CopyFrom(
                JudgeQuery(
                    kind=kind, criteria=map(wire_text, criteria), text=wire_text(text), task=wire_text(task)
                )
            )
        return self._book.add(check)

    def _material(self, kind: str, on: object) -> tuple[str, str, str]:
        """The task, the text to grade, and why that text may not be all that the agent had to say."""
        turns = self._turns
        if on is ...:
            if not turns:
                raise ValueError(
                    N_(
                        "t.judge.{method}() has no reply to grade yet. Await t.send(...) first, or pass on=."
                    ).format(method=kind)
                )
            on = turns[-1]
        refuse_awaitable(on, "The value of on=")
        if isinstance(on, str):
            # A conversation is the task only of its own reply.
            on = next((turn for turn in reversed(turns) if on and text_of_turn(turn) == on), on)
        if isinstance(on, Turn):
            return task_of(on, turns), text_of_turn(on), doubt_about(on, turns)
        if isinstance(on, str):
            return "", on, doubt_about(on, turns)
        if not isinstance(on, Session | Mapping | list | tuple):
            raise TypeError(f"on= must be text, a turn, a session or JSON data, not {preview(on)}.")
        text, held = text_of_data(on, turns)
        doubts = [doubt_about(turn, turns) for turn in held] or [doubt_about(on, turns)]
        return "", text, next(filter(None, doubts), "")


def task_of(turn: Turn, turns: Sequence[Turn]) -> str:
    """All that led to a turn's reply in its session. For a first turn with no steps, that is its message."""
    session, index = turn._turn.session, turn._turn.index
    records = _records([*(t for t in turns if t._turn.session == session and t._turn.index < index), turn])
    if len(records) == 1 and not isinstance(records[0].get("steps"), list):
        return turn.message
    del records[-1]["agent"]
    _shorten([step for record in records if isinstance(steps := record.get("steps"), list) for step in steps])
    return f"{_HEADING}\n{_as_text(records)}"


def text_of_data(value: object, turns: Sequence[Turn]) -> tuple[str, list[Turn]]:
    """JSON of any value, with each turn and session in it written out; and the turns that it holds."""
    records = dict(zip(turns, _records(turns), strict=True))
    held: list[Turn] = []

    def written(item: Any, enclosing: tuple[int, ...]) -> object:
        if isinstance(item, Turn):
            held.append(item)
            return records.get(item) or _records([item])[0]
        if id(item) in enclosing or len(enclosing) > _DEEPEST:
            return "…"
        enclosing = (*enclosing, id(item))
        if isinstance(item, Session):
            own = [turn for turn in turns if item._scope.get("session") in (None, turn._turn.session)]
            if not own:
                raise ValueError("on= was given a session with no turn yet. Await its send(...) first.")
            return written(own, enclosing)
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            item = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        if isinstance(item, Mapping):
            return {key: written(each, enclosing) for key, each in item.items()}
        if isinstance(item, Set):
            return sorted((written(each, enclosing) for each in item), key=wire_json)
        return [written(each, enclosing) for each in item] if isinstance(item, list | tuple) else item

    return _as_text(written(value, ())), held


def _records(turns: Sequence[Turn]) -> list[dict[str, Any]]:
    stored = [turn._turn for turn in turns]
    is_one_session = len({each.session for each in stored}) == 1
    records = []
    for turn, steps in zip(turns, steps_of(stored), strict=True):
        record: dict[str, Any] = {} if is_one_session else {"session": turn._turn.session}
        record["user"] = turn.message
        if turn._turn.files:
            record["files"] = list(turn._turn.files)
        if told := [entry for step in steps if (entry := _entry(step, turn.text))]:
            record["steps"] = told
        elif not turn._reply.reports_events:
            record["steps"] = "not reported"
        record["agent"] = text_of_turn(turn)
        if turn.text and turn.data is not None:
            record["data"] = turn.data
        if turn.status != "completed":
            record["status"] = "cut short" if why_unfinished(turn._turn) else turn.status
        records.append(record)
    return records


def _entry(step: Step, reply: str) -> dict[str, Any]:
    """One step as the judge reads it. Empty for thinking, and for what the record gives elsewhere."""
    event = step.event
    if step.is_call or (step.is_result and not step.call):
        result = step.result or event
        fields = {
            "tool" if event.type.startswith("action.") else "subagent": event.name,
            "input": json.loads(event.input_json or "null"),
            "output": json.loads(result.output_json) if result.output_json else result.text or None,
            "status": "asked for, and not seen to run"
            if step.is_unconfirmed
            else step.status or ("no result" if step.is_call else None),
        }
        return {name: value for name, value in fields.items() if value is not None}
    if step.is_observed:
        # What a model wrote may be a draft that the agent kept to itself.
        return {}
    if event.type == "message" and event.role != "user" and event.text.strip() not in reply:
        return {"agent": event.text}
    if event.type in ("input.requested", "skill.loaded", "error"):
        return {event.type: event.text or event.name}
    return {}


def _shorten(steps: list[dict[str, Any]]) -> None:
    """Cuts the middle out of the longest inputs and outputs until all of them fit."""
    parts = [
        (step[name] if isinstance(step[name], str) else wire_json(step[name]), step, name)
        for step in steps
        for name in ("input", "output")
        if name in step
    ]
    room = _ROOM_FOR_TOOLS
    for done, (text, step, name) in enumerate(sorted(parts, key=lambda part: len(part[0]))):
        share = max(room // (len(parts) - done), _LEAST_SHARE)
        if len(text) > share:
            # Between words, since half of a key would get past masking.
            head, tail = text[: share // 2].rstrip(_IN_KEYS), text[-share // 2 :].lstrip(_IN_KEYS)
            step[name] = f"{head} [{len(text) - len(head) - len(tail):,} characters are left out] {tail}"
        room -= min(len(text), share)


def _as_text(value: object) -> str:
    return json.dumps(json.loads(wire_json(value)), ensure_ascii=False, indent=2)
