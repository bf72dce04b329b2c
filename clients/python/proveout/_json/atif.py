"""An attempt as a trajectory in ATIF, Harbor's format. What is unknown is left out."""

import contextlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from proveout._json.attempts import attempt_line, status_name
from proveout._json.exchanges import Exchange, read_exchanges
from proveout._json.values import Line, json_value, known
from proveout_protos.model_pb2 import Attempt, Event, Evidence, Reply, Turn, Usage
from proveout_protos.views_pb2 import CARD_KIND_EVENT, CARD_KIND_REPLY, Card, Transcript

# ATIF requires the agent's name and version.
_UNKNOWN = "unknown"


def trajectory(attempt: Attempt, evidence: Evidence, transcript: Transcript) -> Line | None:
    """The attempt's trajectory. None if no message went to the agent, since one must have a step."""
    if not evidence.turns:
        return None
    made = _Steps(attempt, transcript)
    exchanges, tools = read_exchanges(evidence)
    for position, turn in enumerate(evidence.turns):
        made.add_turn(turn, position, exchanges.get(position, []))
    steps = [{"step_id": number} | step.as_json() for number, step in enumerate(made.steps, 1)]
    agent = {
        "name": attempt.agent or _UNKNOWN,
        "version": attempt.agent_version or _UNKNOWN,
        "model_name": attempt.model or None,
        "tool_definitions": [tool.as_function() for tool in tools] or None,
    }
    return _present(
        {
            "schema_version": "ATIF-v1.8",
            "session_id": attempt.locator.removeprefix("@"),
            "agent": _present(agent),
            "steps": steps,
            "final_metrics": _totals([turn.reply for turn in evidence.turns]) | {"total_steps": len(steps)},
            "extra": {"proveout": _present(attempt_line(attempt))},
        }
    )


@dataclass
class _Step:
    source: str
    fields: Line = field(default_factory=dict)
    extra: Line = field(default_factory=dict)
    message: str = ""
    thoughts: list[str] = field(default_factory=list)
    calls: list[Line] = field(default_factory=list)
    results: list[Line] = field(default_factory=list)

    def as_json(self) -> Line:
        parts = {
            "reasoning_content": "\n\n".join(self.thoughts) or None,
            "tool_calls": self.calls or None,
            "observation": {"results": self.results} if self.results else None,
            "extra": _present(self.extra) or None,
        }
        return _present({"source": self.source, "message": self.message} | self.fields | parts)


class _Steps:
    """Builds the steps. One of the agent's is its thinking, its words, then its calls with their results.

    Where a turn's model requests were recorded, each is one step. Otherwise steps are made of its events.
    """

    def __init__(self, attempt: Attempt, transcript: Transcript) -> None:
        self.steps: list[_Step] = []
        self._attempt = attempt
        self._ids: set[str] = set()
        cards = transcript.cards
        self._cards = {(card.turn, card.position): card for card in cards if card.kind == CARD_KIND_EVENT}
        self._turns_with_a_reply = {card.turn for card in cards if card.kind == CARD_KIND_REPLY}
        # By the turn and position of a result still to come: its call's id, and the step that made the call.
        self._awaited: dict[tuple[int, int], tuple[str, _Step]] = {}
        # The same for the calls in models' answers, by the call's event id.
        self._unanswered: dict[str, tuple[str, _Step]] = {}

    def add_turn(self, turn: Turn, position: int, exchanges: list[Exchange]) -> None:
        reply, first = turn.reply, len(self.steps)
        place = {"turn": turn.index, "session": turn.session}
        sent = {"timestamp": _time(self._attempt.started_at + turn.start)}
        self.steps.append(_Step("user", sent, {"files": list(turn.files) or None}, turn.message))
        # Requests do not show that a framework blocked a call.
        rejected = {event.call_id for event in reply.events if event.status == "rejected"}
        for exchange in exchanges:
            for event in exchange.sent:
                if event.type == "action.result" and event.call_id in rejected:
                    event.status = "rejected"
            self._add_exchange(exchange)
        shown = self._merge_reported(reply, self.steps[first:]) if exchanges else set()
        after_requests = len(self.steps)
        for at, event in enumerate(reply.events):
            if awaited := self._awaited.pop((position, at), None):
                awaited[1].results.append(_result(event, awaited[0]))
            elif (position, at) in self._cards and at not in shown:
                self._add_event(event, self._cards[position, at])
        # A request for input is a message of the agent's here, so a reply that is only that is not repeated.
        said = [event.text.split() for event in reply.events if event.type == "input.requested"]
        said += [step.message.split() for step in self.steps[first:after_requests] if step.source == "agent"]
        if position in self._turns_with_a_reply and reply.text.split() not in said:
            self._say(reply.text)
        own = [step for step in self.steps[first:] if step.source == "agent"]
        if not own and turn.HasField("reply"):
            own = [self._new_step()]
        for step in self.steps[first:]:
            step.extra |= place
        for step in own:
            step.fields.setdefault("model_name", reply.model or self._attempt.model or None)
        if own:
            self._end_turn(own[-1], turn, has_metrics=any("metrics" in step.fields for step in own))

    def _add_exchange(self, exchange: Exchange) -> None:
        for event in exchange.sent:
            if event.type == "action.result":
                self._answer_call(event)
            elif event.name == "system" and "files" in self.steps[-1].extra:
                # The model saw its system prompt before the turn's message.
                self.steps.insert(-1, _Step("system", message=event.text))
            else:
                source = "user" if event.role == "user" else "system"
                self.steps.append(_Step(source, extra={"event": event.type}, message=event.text))
        recorded, metrics = exchange.recorded, _request_metrics(exchange)
        time = {"timestamp": _time(self._attempt.started_at + recorded.start)}
        extra = {
            "api": recorded.api,
            "duration": recorded.duration,
            "recalled": recorded.recalled or None,
            "ending": exchange.ending or None,
            "error": recorded.error.message or None,
        }
        if exchange.answered is None:
            # Only an agent's step may have metrics, and this is none of its words.
            extra |= {"model": recorded.model or None, "metrics": metrics or None}
            self.steps.append(_Step("system", time, extra))
            return
        model = exchange.served_model or recorded.model or None
        step = _Step(
            "agent", time | {"model_name": model, "llm_call_count": 1, "metrics": metrics or None}, extra
        )
        self.steps.append(step)
        step.message = "\n\n".join(event.text for event in exchange.answered if event.type == "message")
        for event in exchange.answered:
            if event.type == "thinking":
                step.thoughts.append(event.text)
            elif event.type == "action.called":
                self._unanswered[event.call_id] = self._add_call(event, step)
            elif event.type == "action.result":
                self._answer_call(event)
            elif event.type != "message":
                self.steps.append(_Step("system", extra={"event": event.type}, message=event.text))

    def _answer_call(self, result: Event) -> bool:
        """Gives a result to the step whose model asked for it, if one waits."""
        if call := self._unanswered.pop(result.call_id, None):
            call[1].results.append(_result(result, call[0]))
        return call is not None

    def _merge_reported(self, reply: Reply, steps: list[_Step]) -> set[int]:
        """The places of a reply's events that the steps of its requests stand for.

        An agent may report a model's call under a name and an id of its own. So where its models made calls,
        those that it alone has are listed beside them, and are not counted again.
        """
        calling = [step for step in steps if step.calls]
        texts = "\n".join(text for step in steps for text in (step.message, *step.thoughts))
        is_observed, shown = reply.HasField("observed"), set()
        for at, event in enumerate(reply.events):
            is_taken = event.type == "action.result" and self._answer_call(event)
            is_said = event.type in ("message", "thinking", "context.injected") and event.text in texts
            if is_observed or is_taken or is_said or (calling and event.type.startswith("action.")):
                shown.add(at)
            if (
                calling
                and not is_observed
                and event.type == "action.called"
                and event.call_id not in self._ids
            ):
                own = {"function_name": event.name, "arguments": _arguments(event)}
                calling[-1].extra.setdefault("reported_calls", []).append(own)
        return shown

    def _end_turn(self, last: _Step, turn: Turn, *, has_metrics: bool) -> None:
        """Gives a turn's last step its status, and its usage and cost unless its requests have theirs."""
        reply = turn.reply
        last.fields.setdefault("timestamp", _time(self._attempt.started_at + turn.start + turn.duration))
        if not has_metrics:
            last.fields["metrics"] = _metrics(reply) or None
        last.extra |= {
            "status": status_name(turn) or "cut short",
            "data": json_value(reply.data_json),
            "events_are_complete": reply.reports_events,
        }

    def _add_event(self, event: Event, card: Card) -> None:
        if event.type == "thinking":
            step = self._agent_step()
            (self._new_step() if step.message or step.calls else step).thoughts.append(event.text)
        elif event.type == "message" and event.role == "user":
            self.steps.append(_Step("user", message=event.text))
        elif event.type == "message":
            self._say(event.text)
        elif event.type in ("action.called", "subagent.called"):
            call = self._add_call(event, self._agent_step())
            if card.HasField("result"):
                self._awaited[card.result.turn, card.result.event] = call
        elif event.type in ("action.result", "subagent.completed"):
            self._agent_step().results.append(_result(event, None))
        else:
            details = {"name": event.name or None, "input": json_value(event.input_json)}
            source = "agent" if event.type == "input.requested" else "system"
            self.steps.append(_Step(source, extra={"event": event.type} | details, message=event.text))

    def _say(self, text: str) -> None:
        step = self._agent_step()
        (self._new_step() if step.message or step.calls else step).message = text

    def _add_call(self, event: Event, step: _Step) -> tuple[str, _Step]:
        # An agent's own ids are unique within a turn only, and may be missing.
        name = event.call_id or f"call-{len(self._ids) + 1}"
        while name in self._ids:
            name = f"{name}-{len(self._ids) + 1}"
        self._ids.add(name)
        extra = {"kind": event.canonical or event.type.partition(".")[0], "status": event.status or None}
        step.calls.append(
            {
                "tool_call_id": name,
                "function_name": event.name or event.type.partition(".")[0],
                "arguments": _arguments(event),
                "extra": _present(extra),
            }
        )
        if event.output_json:
            step.results.append(_result(event, name))
        return name, step

    def _agent_step(self) -> _Step:
        """The agent's step that is still being made, or a new one. A step ends when a result comes back."""
        last = self.steps[-1]
        return last if last.source == "agent" and not (last.results or last.extra) else self._new_step()

    def _new_step(self) -> _Step:
        self.steps.append(_Step("agent"))
        return self.steps[-1]


def _arguments(event: Event) -> Line:
    given = json_value(event.input_json)
    if isinstance(given, str):
        # Model APIs hand arguments over as JSON text, and agents pass that on.
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(given, parse_constant=str), dict):
                return parsed
    if given is None:
        return {"input": event.text} if event.text else {}
    return given if isinstance(given, dict) else {"input": given}


def _result(event: Event, call: str | None) -> Line:
    output = json_value(event.output_json)
    if not isinstance(output, str | None):
        output = json.dumps(output, ensure_ascii=False)
    content = (event.text or None) if output is None else output
    extra = {"status": event.status or None, "name": None if call else event.name or None}
    return _present({"source_call_id": call, "content": content, "extra": _present(extra) or None})


def _metrics(reply: Reply) -> Line:
    """A turn's tokens and cost. A figure that may be too low is not given as the figure."""
    usage = Usage() if reply.usage_is_partial else reply.usage
    prompt = usage.input + usage.cache_read + usage.cache_write
    extra = {
        "cache_write_tokens": known(usage, "cache_write"),
        "reasoning_tokens": known(usage, "reasoning"),
        "partial_cost_usd": known(reply, "cost") if reply.cost_is_partial else None,
    }
    return _present(
        {
            "prompt_tokens": prompt if usage.HasField("input") else None,
            "completion_tokens": known(usage, "output"),
            "cached_tokens": known(usage, "cache_read"),
            "cost_usd": None if reply.cost_is_partial else known(reply, "cost"),
            "extra": _present(extra) or None,
        }
    )


def _request_metrics(exchange: Exchange) -> Line:
    recorded, tokens = exchange.recorded, exchange.tokens
    figures = Reply(
        usage=recorded.usage,
        usage_is_partial=recorded.HasField("error"),
        cost=recorded.cost if recorded.HasField("cost") else None,
        cost_is_partial=recorded.cost_is_partial,
    )
    given = {
        "prompt_token_ids": tokens.prompt_ids,
        "completion_token_ids": tokens.ids,
        "logprobs": tokens.logprobs,
    }
    return _metrics(figures) | {name: values for name, values in given.items() if values}


def _totals(replies: list[Reply]) -> Line:
    """The sums over all turns. Each is given only if every turn has its figure."""
    turns = [_metrics(reply) for reply in replies]
    return {
        f"total_{name}": sum(turn[name] for turn in turns)
        for name in ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")
        if all(name in turn for turn in turns)
    }


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _present(fields: dict[str, Any]) -> Line:
    return {name: value for name, value in fields.items() if value is not None}
