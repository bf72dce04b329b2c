"""Checks on how turns ended, what they said and what they spent."""

import math

from proveout_common.matching.findings import Finding, failed, passed, unavailable
from proveout_common.matching.previews import counted, preview
from proveout_common.matching.texts import find
from proveout_protos.checks_pb2 import CostLimit, CountLimit, NoArguments, TextQuery
from proveout_protos.model_pb2 import TURN_STATUS_FAILED, TURN_STATUS_WAITING, Turn
from proveout_runner.checks.arguments import read_text, require_limit
from proveout_runner.checks.scope import Answer, Scope, has_ended, listing, never_ended
from proveout_runner.model.target import tokens_in


def succeeded(scope: Scope, query: NoArguments) -> Answer:
    expected = "no turn fails, and none is left waiting for input"
    last_of_session = {turn.session: turn.index for turn in scope.turns}
    for turn in scope.turns:
        is_left_waiting = (
            turn.reply.status == TURN_STATUS_WAITING and last_of_session[turn.session] == turn.index
        )
        if turn.reply.status == TURN_STATUS_FAILED or is_left_waiting:
            return expected, failed(_ending(turn))
    return expected, _unended(scope) or passed(_ending(scope.turns[-1]))


def parked(scope: Scope, query: NoArguments) -> Answer:
    expected, last = "the last turn waits for input", scope.turns[-1]
    if not has_ended(last):
        return expected, unavailable(never_ended(last))
    return expected, Finding(float(last.reply.status == TURN_STATUS_WAITING), _ending(last))


def message_includes(scope: Scope, query: TextQuery) -> Answer:
    wanted = read_text("text", query.text, scope.allowance)
    expected = f"a message that includes {preview(wanted)}"
    messages = list(dict.fromkeys(text for turn in scope.turns for text in _messages(turn)))
    doubt = _unended(scope)
    for message in messages:
        finding = find(message, wanted)
        if finding.score:
            return expected, finding
        if finding.score is None:
            doubt = finding
    return expected, doubt or failed(listing(messages, "message", lambda text: preview(text, 120), most=4))


def max_tokens(scope: Scope, query: CountLimit) -> Answer:
    require_limit(query)
    limit = query.limit
    # An agent's own count may leave out requests that were seen, such as a subagent's.
    total = sum(max(tokens_in(turn.reply.usage), turn.reply.seen_tokens) for turn in scope.turns)
    unknown = [
        turn
        for turn in scope.turns
        if not (turn.reply.usage.HasField("input") and turn.reply.usage.HasField("output"))
    ]
    doubt = _unended(scope)
    if unknown:
        doubt = unavailable(
            f"the agent did not report its input and output tokens in turn {unknown[0].index}"
        )
    elif traced := _from_spans(scope, "usage"):
        doubt = traced
    elif partial := [turn for turn in scope.turns if turn.reply.usage_is_partial]:
        doubt = unavailable(f"a model request of turn {partial[0].index} did not give all its usage")
    return f"at most {counted(limit, 'token')}", _within(total <= limit, counted(total, "token"), doubt)


def max_cost(scope: Scope, query: CostLimit) -> Answer:
    require_limit(query)
    limit = query.limit
    known = [turn for turn in scope.turns if turn.reply.HasField("cost") and 0 <= turn.reply.cost < math.inf]
    total = sum(turn.reply.cost for turn in known)
    doubt = _unended(scope)
    if unknown := {turn.index for turn in scope.turns} - {turn.index for turn in known}:
        doubt = unavailable(
            f"the cost of turn {min(unknown)} is unknown: "
            "the agent reported neither a cost nor the usage of a model with a known price"
        )
    elif traced := _from_spans(scope, "cost"):
        doubt = traced
    elif partial := [turn for turn in known if turn.reply.cost_is_partial]:
        doubt = unavailable(
            f"only a part of the cost of turn {partial[0].index} is known: "
            "some of its tokens were not reported, or have no price"
        )
    # 0.1 + 0.2 must be within a limit of 0.3.
    fits = total <= limit or math.isclose(total, limit, rel_tol=1e-12)
    return f"a cost of at most {_dollars(limit)}", _within(fits, _dollars(total), doubt)


def _from_spans(scope: Scope, figure: str) -> Finding | None:
    for turn in scope.turns:
        if figure in turn.reply.from_spans:
            return unavailable(
                f"the {figure} of turn {turn.index} is known only by spans, and some may be missing"
            )
    return None


def _within(fits: bool, spent: str, doubt: Finding | None) -> Finding:
    if fits:
        return doubt or passed(spent)
    return failed(f"at least {spent}" if doubt else spent)


def _dollars(amount: float) -> str:
    return "$" + f"{amount:.10f}".rstrip("0").rstrip(".")


def _messages(turn: Turn) -> list[str]:
    # What a model wrote may be a draft that the agent kept to itself.
    events = () if turn.reply.HasField("observed") else turn.reply.events
    said = [event.text for event in events if event.type == "message" and event.role != "user"]
    return [*said, turn.reply.text]


def _unended(scope: Scope) -> Finding | None:
    return next((unavailable(never_ended(turn)) for turn in scope.turns if not has_ended(turn)), None)


def _ending(turn: Turn) -> str:
    how = {TURN_STATUS_FAILED: "failed", TURN_STATUS_WAITING: "waits for input"}.get(
        turn.reply.status, "completed"
    )
    if turn.reply.limit_reached:
        return f"turn {turn.index} was stopped at {turn.reply.limit_reached}"
    return f"turn {turn.index} {how}: {preview(turn.reply.text, 120)}"
