"""Answers the checks on evidence, each by its function. checks.proto says what each one asks."""

from collections.abc import Callable, Mapping
from typing import Any

from proveout_common.matching.findings import has_negation, unavailable, why_unfinished
from proveout_common.matching.previews import excerpt
from proveout_common.matching.vocabulary import PATTERN_KEY
from proveout_common.text.i18n import rewritten
from proveout_common.text.templates import set_text
from proveout_protos.checks_pb2 import EvidenceQuery, TextMatch
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, Evidence, Reply, Turn
from proveout_runner.checks import events, output, sandbox, tools, turns
from proveout_runner.checks.arguments import Allowance
from proveout_runner.checks.scope import Answer, Scope
from proveout_runner.model.faults import has_unknown_fields

# For each field of EvidenceQuery's `check`, the function that answers it. It takes that field's message.
_CHECKS: dict[str, Callable[[Scope, Any], Answer]] = {
    "succeeded": turns.succeeded,
    "parked": turns.parked,
    "message_includes": turns.message_includes,
    "max_tokens": turns.max_tokens,
    "max_cost": turns.max_cost,
    "called_tool": tools.called_tool,
    "not_called_tool": tools.not_called_tool,
    "tool_order": tools.tool_order,
    "used_no_tools": tools.used_no_tools,
    "max_tool_calls": tools.max_tool_calls,
    "no_failed_actions": tools.no_failed_actions,
    "called_subagent": events.called_subagent,
    "loaded_skill": events.loaded_skill,
    "event": events.event,
    "not_event": events.not_event,
    "event_order": events.event_order,
    "output_equals": output.output_equals,
    "output_matches": output.output_matches,
    "file_changed": sandbox.file_changed,
    "file_deleted": sandbox.file_deleted,
    "not_in_diff": sandbox.not_in_diff,
    "no_failed_commands": sandbox.no_failed_commands,
}
# These pass on what did not happen, which a turn that was cut off cannot show.
_ON_ABSENCE = frozenset(
    {"not_called_tool", "used_no_tools", "max_tool_calls", "no_failed_actions"}
    | {"not_event", "not_in_diff", "no_failed_commands"}
)
_NOT_UNDERSTOOD = (
    "its EvidenceQuery names no check, or has a field that this runner does not know. "
    "Set one field of `check` in it, as this runner's checks.proto has them"
)


def answer_queries(evidence: Evidence, blobs: Mapping[str, bytes]) -> None:
    """Scores each check on evidence, or says in it why it is unavailable. Turns must be priced already."""
    for check in evidence.checks:
        if check.HasField("evidence"):
            kind = check.evidence.WhichOneof("check")
            if kind and not has_unknown_fields(check.evidence):
                expected, (score, seen) = _answer(kind, check.evidence, evidence, blobs)
            else:
                # The worker is at fault, and not the evidence, so the check may not be passed over.
                expected, (score, seen), check.optional = "", unavailable(_NOT_UNDERSTOOD), False
            check.name = check.name or kind or "?"
            check.expected = _storable(expected + _where(check.evidence) if expected else check.name)
            set_text(check, "seen", rewritten(seen, _storable))
            if score is None:
                check.ClearField("score")
            else:
                check.score = score


def may_take_long(evidence: Evidence) -> bool:
    """Whether answering runs a user's pattern or schema, or reads the diff, and so belongs in a thread."""
    return any(_is_slow(check.evidence) for check in evidence.checks if check.HasField("evidence"))


def _is_slow(query: EvidenceQuery) -> bool:
    if (kind := query.WhichOneof("check")) is None:
        return False
    values = (value for _, value in getattr(query, kind).ListFields())
    return kind in ("output_matches", "not_in_diff") or any(map(_holds_pattern, values))


def _holds_pattern(argument: Any) -> bool:
    if isinstance(argument, TextMatch):
        return argument.HasField("pattern")
    if isinstance(argument, str):
        return PATTERN_KEY in argument
    return not isinstance(argument, int | float) and any(map(_holds_pattern, argument))


def _answer(kind: str, query: EvidenceQuery, evidence: Evidence, blobs: Mapping[str, bytes]) -> Answer:
    in_scope = [turn for turn in evidence.turns if _is_in_scope(turn, query)]
    if not in_scope:
        return "", unavailable(f"there is no turn to check{_where(query)}: nothing was sent to the agent")
    scope, arguments = Scope(evidence, blobs, in_scope, Allowance()), getattr(query, kind)
    try:
        expected, finding = _CHECKS[kind](scope, arguments)
        if finding.score and (doubt := _doubt(kind, arguments, scope)):
            return expected, unavailable(doubt)
        return expected, finding
    except TimeoutError:
        return "", unavailable("matching took too long; simplify the pattern or schema")
    except RecursionError:
        return "", unavailable("a value is nested too deeply")
    except (ValueError, OverflowError) as error:
        return "", unavailable(f"it cannot be answered: {error}")


def _doubt(kind: str, arguments: Any, scope: Scope) -> str:
    """Why a pass does not stand: it rests on what an unfinished turn lacks."""
    is_on_output = kind in ("output_equals", "output_matches")
    relevant = scope.turns[-1:] if is_on_output else scope.turns
    if not is_on_output and kind not in ("event", "not_event"):
        # A limit is a condition of the task, so what was done by then is all that the agent did.
        relevant = [turn for turn in relevant if not turn.reply.limit_reached]
    doubt = next(filter(None, map(why_unfinished, relevant)), "")
    if not doubt or kind in _ON_ABSENCE or (hasattr(arguments, "count") and arguments.HasField("count")):
        return doubt
    if not is_on_output:
        return ""
    empty = Scope(Evidence(), {}, [Turn(reply=Reply(status=TURN_STATUS_COMPLETED))], scope.allowance)
    passes_on_nothing = _CHECKS[kind](empty, arguments)[1].score
    looks_past = kind == "output_matches" and has_negation(arguments.pattern)
    return doubt if passes_on_nothing or looks_past else ""


def _is_in_scope(turn: Turn, query: EvidenceQuery) -> bool:
    if query.HasField("turn"):
        return turn.index == query.turn
    return not query.HasField("session") or turn.session == query.session


def _where(query: EvidenceQuery) -> str:
    if query.HasField("turn"):
        return f" (turn {query.turn})"
    return f" (session {query.session})" if query.HasField("session") else ""


def _storable(text: str) -> str:
    return excerpt(text, 0, 2000).encode("utf-8", "replace").decode()
