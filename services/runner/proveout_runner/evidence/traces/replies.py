"""Gives turns the tool calls and usage that their spans show, where nothing else tells of them.

A span proves that something happened. Its absence proves nothing, since spans are sampled, late or lost
without a trace. So the events are never a whole account, and the usage and cost are always partial. Where
two spans may be of one thing, one counts.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

from proveout_common.matching.vocabulary import canonical_tool
from proveout_common.model_apis.bodies import json_text
from proveout_protos.model_pb2 import Event, Evidence, Reply, Span, Usage
from proveout_runner.evidence.cost import add_usage
from proveout_runner.evidence.timeline import turn_lengths
from proveout_runner.evidence.traces.conventions import ReadSpan, ToolUse

# The dollars for one request's usage of a model, or None.
Pricing: TypeAlias = Callable[[str, Usage], float | None]

# Some SDKs keep time to the millisecond.
_SLACK = 0.002
# The most spans that the core keeps. Beyond it the shortest go, which a guardrail's are.
_MOST_KEPT = 1000


def fill_in_replies(evidence: Evidence, began: float, turn_of: Mapping[str, int], price: Pricing) -> None:
    """Fills in what each reply lacks, and lists that in its `from_spans`.

    `began` is the Unix time from which the turns' times count. `turn_of` has the traces that are one turn's.
    """
    guarded = {span.parent_id for span in evidence.spans if span.kind == "guardrail"}
    has_guardrails = bool(guarded)
    parents = {span.span_id: span.parent_id for span in evidence.spans if span.span_id}
    if len(evidence.spans) >= _MOST_KEPT:
        guarded |= {span.span_id for span in evidence.spans if '"openinference.' in span.attributes_json}
    for index, spans in _by_turn(evidence, began, turn_of).items():
        reply = evidence.turns[index].reply
        needs_events, needs_usage = not (reply.reports_events or reply.events), not reply.usage.ListFields()
        if not (needs_events or needs_usage):
            continue
        models = [ReadSpan(span) for span in spans if span.kind == "model"]
        if needs_events:
            tools = [ReadSpan(span) for span in spans if span.kind == "tool"]
            is_of_tools = bool(tools) or has_guardrails
            if uses := _runs(tools, guarded) if is_of_tools else _answered_calls(models):
                _add_events(reply, uses, is_of_tools=is_of_tools)
        if needs_usage:
            _add_usage(reply, models, parents, price)


def _by_turn(evidence: Evidence, began: float, turn_of: Mapping[str, int]) -> dict[int, list[Span]]:
    """The spans of tools and models, in start order, under the turn that each is known to be of."""
    lengths = turn_lengths(evidence.turns, evidence.timing)
    windows = [
        (began + turn.start - _SLACK, began + turn.start + length + _SLACK)
        for turn, length in zip(evidence.turns, lengths, strict=True)
    ]
    by_trace: defaultdict[int, list[Span]] = defaultdict(list)
    by_clock: defaultdict[int | None, list[Span]] = defaultdict(list)
    opened: dict[str, float] = {}
    for span in evidence.spans:
        start, end = span.start_unix_nano / 1e9, span.end_unix_nano / 1e9
        first = opened.setdefault(span.trace_id, start)
        if span.kind not in ("tool", "model"):
            continue
        if (index := turn_of.get(span.trace_id)) is None:
            during = (at for at, (since, until) in enumerate(windows) if since <= (start + end) / 2 <= until)
            by_clock[next(during, None)].append(span)
        # The agent's clock may differ from this one, but what began after the turn's length is not of it.
        elif start - first <= lengths[index] + _SLACK:
            by_trace[index].append(span)
    # A span outside every turn may mean that the clocks differ, and then the others are in the wrong turns.
    if None in by_clock and len(windows) > 1:
        by_clock.clear()
    return {index: spans for index, spans in by_clock.items() if index is not None} | by_trace


def _runs(tools: list[ReadSpan], guarded: set[str]) -> list[tuple[Span, ToolUse]]:
    """The tools that ran. One with a guardrail is left out, since no span says whether that blocked it."""
    uses = {read: use for read in tools if (use := read.tool_use()).name}
    runs = []
    for together in _overlapping(uses, lambda read: uses[read].name):
        if any(read.span.span_id and read.span.span_id in guarded for read in together):
            continue
        distinct = _distinct(together, lambda read: uses[read].call_id)
        left_out = set(together).difference(distinct)
        is_disputed = any(uses[read].status == "failed" for read in left_out)
        for read in distinct:
            use = uses[read]
            runs.append(
                (read.span, use._replace(status="unknown") if is_disputed and use.status != "failed" else use)
            )
    return runs


def _answered_calls(models: list[ReadSpan]) -> list[tuple[Span, ToolUse]]:
    """The calls that an answer asked for and a later prompt has a new result for."""
    known: set[str] = set()
    waiting: dict[str, tuple[Span, ToolUse]] = {}
    answered = []
    for read in models:
        for call_id, output in read.results_sent():
            known.add(call_id)
            if call_id in waiting:
                span, use = waiting.pop(call_id)
                answered.append((span, use._replace(output=output)))
        for use in read.calls_asked_for():
            if use.call_id and use.name and use.call_id not in known:
                waiting.setdefault(use.call_id, (read.span, use))
    return answered


def _add_events(reply: Reply, uses: list[tuple[Span, ToolUse]], *, is_of_tools: bool) -> None:
    timed: list[tuple[int, Event]] = []
    taken = {""}
    for number, (span, use) in enumerate(uses):
        call_id = f"span-{number}" if use.call_id in taken else use.call_id
        taken.add(call_id)
        # A prompt's result may be a refusal in the tool's place. A span that records content, and has no
        # result, may be of a call that was put off.
        if not is_of_tools or (use.status == "unknown" and use.input is not None and use.output is None):
            reply.unconfirmed_calls.append(call_id)
        call = Event(type="action.called", call_id=call_id, name=use.name, canonical=canonical_tool(use.name))
        result = Event(status=use.status, output_json=json_text(use.output))
        result.MergeFrom(call)
        call.input_json, result.type = json_text(use.input), "action.result"
        timed += [(span.start_unix_nano, call), (max(span.start_unix_nano, span.end_unix_nano), result)]
    reply.events.extend(event for _, event in sorted(timed, key=lambda pair: pair[0]))
    reply.from_spans.append("events")


def _add_usage(reply: Reply, models: list[ReadSpan], parents: Mapping[str, str], price: Pricing) -> None:
    """Adds up the requests. An agent's span is never read: it sums them, or a whole session's."""
    usages = {read: usage for read in models if (usage := read.usage())}
    # One that has a model's span under it sums or repeats that.
    above: set[str] = set()
    for read in usages:
        ancestor = read.span.parent_id
        while ancestor and ancestor not in above:
            above.add(ancestor)
            ancestor = parents.get(ancestor, "")
    innermost = [read for read in usages if read.span.span_id not in above]
    costs = []
    for together in _overlapping(innermost, lambda read: usages[read].output):
        together.sort(key=lambda read: -len(usages[read].ListFields()))
        for read in _distinct(together, lambda read: read.response_id):
            add_usage(reply.usage, usages[read])
            costs.append(price(read.model, usages[read]))
    if not costs:
        return
    reply.usage_is_partial = True
    reply.from_spans.append("usage")
    if not reply.HasField("cost"):
        reply.cost_is_partial = True
        reply.from_spans.append("cost")
        if known := [cost for cost in costs if cost is not None]:
            reply.cost = sum(known)


def _overlapping(spans: Iterable[ReadSpan], likeness: Callable[[ReadSpan], Hashable]) -> list[list[ReadSpan]]:
    """Groups spans, which are in start order, with those that are like them and went on at the same time."""
    groups: list[list[ReadSpan]] = []
    latest: dict[Hashable, tuple[list[ReadSpan], int]] = {}
    for read in spans:
        group, end = latest.get(key := likeness(read), ([], 0))
        if read.span.start_unix_nano >= end:
            groups.append(group := [])
        group.append(read)
        latest[key] = group, max(end, read.span.end_unix_nano)
    return groups


def _distinct(together: Sequence[ReadSpan], id_of: Callable[[ReadSpan], str]) -> list[ReadSpan]:
    """Those of a group that are known to be of different things: one source's, and one for each id."""
    ids = {read.span.span_id for read in together} - {""}
    by_source: defaultdict[Hashable, dict[object, ReadSpan]] = defaultdict(dict)
    for read in together:
        if read.span.parent_id not in ids:
            by_source[read.source].setdefault(id_of(read) or read, read)
    return list(max(by_source.values(), key=len, default={}).values())
