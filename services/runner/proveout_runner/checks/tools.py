"""Checks on tool calls."""

from proveout_common.matching.previews import counted, excerpt, preview
from proveout_common.matching.vocabulary import CALL_STATUSES
from proveout_common.text.i18n import N_
from proveout_protos.checks_pb2 import CalledTool, CountLimit, NoArguments, NotCalledTool, ToolOrder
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
from proveout_runner.checks.calls import (
    Call,
    all_hold,
    calls_in,
    describe_result,
    how_to_say,
    unreported_calls,
)
from proveout_runner.checks.counting import count_between, how_many, in_order, listing
from proveout_runner.checks.misses import first_miss
from proveout_runner.checks.scope import Answer, Scope


def called_tool(scope: Scope, query: CalledTool) -> Answer:
    return _count_calls(scope, query, read_count(query))


def not_called_tool(scope: Scope, query: NotCalledTool) -> Answer:
    return _count_calls(scope, query, 0)


def tool_order(scope: Scope, query: ToolOrder) -> Answer:
    require_items("names", query.names)
    names = [read_text("names", name, scope.allowance) for name in query.names]
    calls = calls_in(scope)
    seen = listing(calls, "tool call", lambda call: excerpt(call.event.name, 0, 80), most=20)
    finding = in_order(calls, names, Call.is_named, seen=seen, missing=_missing_calls(scope))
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
    failures = failures or [describe_result(event) for event in scope.events() if event.status == "failed"]
    unclear = [event for event in scope.events() if event.status == "unknown"]
    unknown = [call for call in (*calls, *calls_in(scope, "subagent.called")) if not call.status]
    doubt = f"the agent reported no result for {listing(unknown, 'tool call')}"
    if unclear:
        doubt = f"it is not known whether a tool failed, in {listing(unclear, 'result', describe_result, 3)}"
    return "no failed action", count_between(
        [True] * len(failures) + [None] * (len(unknown) + len(unclear)),
        0,
        0,
        seen=listing(failures, "failed action"),
        missing=scope.missing_events(),
        doubt=doubt + how_to_say(scope),
    )


def _missing_calls(scope: Scope, name: str | Pattern | None = None) -> str:
    """Why there may be more calls, or more of this name, than were reported. Empty if there are none."""
    if missing := scope.missing_events():
        return missing
    for call in unreported_calls(scope):
        if name is None or not call.event.name or call.is_named(name):
            message = N_("the agent reported a result without its call: {given}")
            return message.format(given=describe_result(call.event))
    return ""


def _at_most(scope: Scope, limit: int) -> Answer:
    calls = calls_in(scope)
    finding = count_between(
        [True] * len(calls), 0, limit, seen=listing(calls, "tool call"), missing=_missing_calls(scope)
    )
    return f"at most {counted(limit, 'tool call')}" if limit else "no tool call", finding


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
        if named and fits[-1] is False and not any(fits) and (miss := first_miss(named[-1], part)):
            miss = f"in the last call, {miss}\n"
    if query.status:
        status = read_choice("status", query.status, CALL_STATUSES)
        fits = [all_hold(fit, call.has_status(status)) for fit, call in zip(fits, named, strict=True)]
        expected += f" that is {status}"
    fitting = [call for fit, call in zip(fits, named, strict=True) if fit]
    doubtful = [call for fit, call in zip(fits, named, strict=True) if fit is None]
    return expected, count_between(
        fits,
        1 if count is None else count,
        count,
        seen=listing(fitting, "such call")
        if fitting
        else miss + listing(named or calls, "other call" if calls else "tool call"),
        missing=_missing_calls(scope, name),
        doubt=f"the input or the result is missing or truncated for {listing(doubtful, 'call')}"
        + (how_to_say(scope) if query.status else ""),
    )
