"""Answers the checks on evidence."""

from collections.abc import Callable, Mapping

from proveout_common.matching.findings import has_negation, unavailable, why_unfinished
from proveout_common.matching.previews import excerpt, preview
from proveout_common.matching.vocabulary import PATTERN_KEY
from proveout_common.text.i18n import rewritten
from proveout_common.text.templates import set_text
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, Evidence, EvidenceQuery, Reply, Turn
from proveout_runner.checks import events, output, sandbox, tools, turns
from proveout_runner.checks.arguments import Arguments
from proveout_runner.checks.scope import Answer, Scope

# Each kind of query, with the arguments that it takes.
_KINDS: dict[str, tuple[Callable[[Scope, Arguments], Answer], tuple[str, ...]]] = {
    "succeeded": (turns.succeeded, ()),
    "parked": (turns.parked, ()),
    "message_includes": (turns.message_includes, ("text",)),
    "max_tokens": (turns.max_tokens, ("limit",)),
    "max_cost": (turns.max_cost, ("limit",)),
    "called_tool": (tools.called_tool, ("name", "input", "status", "count")),
    "not_called_tool": (tools.not_called_tool, ("name", "input", "status")),
    "tool_order": (tools.tool_order, ("names",)),
    "used_no_tools": (tools.used_no_tools, ()),
    "max_tool_calls": (tools.max_tool_calls, ("limit",)),
    "no_failed_actions": (tools.no_failed_actions, ()),
    "called_subagent": (events.called_subagent, ("name", "count")),
    "loaded_skill": (events.loaded_skill, ("name",)),
    "event": (events.event, ("type", "name", "text", "count")),
    "not_event": (events.not_event, ("type", "name", "text")),
    "event_order": (events.event_order, ("types",)),
    "output_equals": (output.output_equals, ("value",)),
    "output_matches": (output.output_matches, ("schema", "pattern")),
    "file_changed": (sandbox.file_changed, ("path",)),
    "file_deleted": (sandbox.file_deleted, ("path",)),
    "not_in_diff": (sandbox.not_in_diff, ("text",)),
    "no_failed_commands": (sandbox.no_failed_commands, ()),
}
# These pass on what did not happen.
_ON_ABSENCE = frozenset(
    {"not_called_tool", "used_no_tools", "max_tool_calls", "no_failed_actions"}
    | {"not_event", "not_in_diff", "no_failed_commands"}
)


def answer_queries(evidence: Evidence, blobs: Mapping[str, bytes]) -> None:
    """Scores each check on evidence, or says in it why it is unavailable. Turns must be priced already."""
    for check in evidence.checks:
        if check.HasField("evidence"):
            expected, (score, seen) = _answer(check.evidence, evidence, blobs)
            check.name = check.name or check.evidence.kind
            check.expected = _storable(expected + _where(check.evidence) if expected else check.name)
            set_text(check, "seen", rewritten(seen, _storable))
            if score is None:
                check.ClearField("score")
            else:
                check.score = score


def may_take_long(evidence: Evidence) -> bool:
    """Whether answering runs a user's pattern or schema, or reads the diff, and so belongs in a thread."""
    return any(
        check.evidence.kind in ("output_matches", "not_in_diff")
        or PATTERN_KEY in check.evidence.arguments_json
        for check in evidence.checks
        if check.HasField("evidence")
    )


def _answer(query: EvidenceQuery, evidence: Evidence, blobs: Mapping[str, bytes]) -> Answer:
    if query.kind not in _KINDS:
        return "", unavailable(f"this version of proveout has no check named {preview(query.kind)}")
    answer, allowed = _KINDS[query.kind]
    in_scope = [turn for turn in evidence.turns if _is_in_scope(turn, query)]
    if not in_scope:
        return "", unavailable(f"there is no turn to check{_where(query)}: nothing was sent to the agent")
    try:
        arguments = Arguments(query.arguments_json, allowed)
        expected, finding = answer(Scope(evidence, blobs, in_scope), arguments)
        if finding.score and (doubt := _doubt(query.kind, arguments, in_scope)):
            return expected, unavailable(doubt)
        return expected, finding
    except TimeoutError:
        return "", unavailable("matching took too long; simplify the pattern or schema")
    except RecursionError:
        return "", unavailable("a value is nested too deeply")
    except (ValueError, OverflowError) as error:
        return "", unavailable(f"it cannot be answered: {error}")


def _doubt(kind: str, arguments: Arguments, turns: list[Turn]) -> str:
    """Why a pass does not stand: it rests on what an unfinished turn lacks."""
    is_on_output = kind in ("output_equals", "output_matches")
    doubt = next(filter(None, map(why_unfinished, turns[-1:] if is_on_output else turns)), "")
    if not doubt or kind in _ON_ABSENCE or "count" in arguments:
        return doubt
    if not is_on_output:
        return ""
    empty = Scope(Evidence(), {}, [Turn(reply=Reply(status=TURN_STATUS_COMPLETED))])
    passes_on_nothing = _KINDS[kind][0](empty, arguments)[1].score
    looks_past = "pattern" in arguments and has_negation(str(arguments.text("pattern")))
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
