"""What a turn's spans are taken to show of its tool calls and usage."""

import json

import pytest

from proveout_common.results.steps import steps_of
from proveout_protos.checks_pb2 import EvidenceQuery
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, Event, Evidence, Reply, Usage
from proveout_runner.checks.queries import answer_queries
from proveout_runner.evidence.traces.replies import fill_in_replies
from tests.support.otlp import TRACE, payload, pool_of, span

SECOND = 10**9
KIND = "openinference.span.kind"
OTHER_TRACE = "cd" * 16


def made(number, name, attributes, at, lasts, **more):
    """A span that begins `at` seconds into the attempt. Each turn takes ten, with one between."""
    texts = {key: value for key, value in attributes.items() if isinstance(value, str)}
    one = span(number, name, start=int(at * SECOND), duration=int(lasts * SECOND), attributes=texts, **more)
    for key in attributes.keys() - texts.keys():
        one.attributes.add(key=key).value.int_value = attributes[key]
    return one


def tool(number, name="search", *, at=1, lasts=1, also=None, **more):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **(also or {})}
    return made(number, f"execute_tool {name}", attributes, at, lasts, **more)


def inferred_tool(number, name="search", *, at=1, lasts=1, also=None, **more):
    attributes = {KIND: "TOOL", "tool.name": name, "output.value": "found", **(also or {})}
    return made(number, name, attributes, at, lasts, **more)


def model(number, output=20, *, name="chat m", at=1, lasts=1, also=None, **more):
    attributes = {
        "gen_ai.request.model": "m",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": output,
        **(also or {}),
    }
    return made(number, name, attributes, at, lasts, **more)


def read(*spans, replies=None, turn_of=None):
    evidence = Evidence(spans=pool_of(payload(*spans)).select())
    for index, reply in enumerate(replies or [Reply()]):
        evidence.turns.add(index=index, start=11 * index, duration=10, reply=reply)
        evidence.turns[-1].reply.status = TURN_STATUS_COMPLETED
    fill_in_replies(
        evidence, 0.0, turn_of or {}, lambda name, usage: usage.output / 100 if name == "m" else None
    )
    return evidence


def results(evidence, turn=0):
    events = evidence.turns[turn].reply.events
    return [(event.name, event.status) for event in events if event.type == "action.result"]


def score(evidence, **query):
    check = evidence.checks.add(evidence=EvidenceQuery(**query))
    answer_queries(evidence, {})
    return check.score if check.HasField("score") else None


def test_spans_prove_what_happened_and_never_that_nothing_else_did():
    evidence = read(model(1), tool(2, at=3, also={"gen_ai.tool.call.result": "found"}))
    search, delete = ({"name": {"literal": name}} for name in ("search", "delete"))
    assert score(evidence, called_tool=search) == 1
    for seen_to_be_false in (
        {"not_called_tool": search},
        {"used_no_tools": {}},
        {"max_tokens": {"limit": 119}},
        {"max_cost": {"limit": 0.1}},
    ):
        assert score(evidence, **seen_to_be_false) == 0, seen_to_be_false
    for unknown in (
        {"called_tool": delete},
        {"called_tool": search | {"count": 1}},
        {"not_called_tool": delete},
        {"max_tool_calls": {"limit": 9}},
        {"no_failed_actions": {}},
        {"no_failed_commands": {}},
        {"max_tokens": {"limit": 9999}},
        {"max_cost": {"limit": 99}},
    ):
        assert score(evidence, **unknown) is None, unknown


HANDLED = {"type": "tool", "data": {"content": "No", "tool_call_id": "c", "status": "error"}}


@pytest.mark.parametrize(
    ("attributes", "status"),
    [
        ({"gen_ai.tool.call.result": "found"}, "completed"),
        ({}, "unknown"),
        ({"gen_ai.tool.call.result": "__REDACTED__"}, "unknown"),
        ({"gen_ai.tool.call.result": "found", "error.type": "timeout"}, "failed"),
        ({"gen_ai.tool.call.result": '{"content": [], "isError": true}'}, "failed"),
        ({"gen_ai.tool.call.result": json.dumps(HANDLED)}, "failed"),
        ({"gen_ai.tool.call.result": '{"cut sho'}, "completed"),
    ],
)
def test_a_call_is_completed_only_with_a_result_and_no_sign_of_failure(attributes, status):
    assert results(read(tool(1, also=attributes))) == [("search", status)]


@pytest.mark.parametrize(
    ("spans", "count"),
    [
        ([tool(1), tool(2, parent=1)], 1),
        ([tool(1), inferred_tool(2)], 1),
        ([tool(n, also={"gen_ai.tool.call.id": "c"}) for n in (1, 2)], 1),
        ([tool(1), tool(2), inferred_tool(3)], 2),
        ([tool(n, at=2 * n, also={"gen_ai.tool.call.id": "c"}) for n in (1, 2)], 2),
        ([tool(1), tool(2, "fetch", parent=1)], 2),
    ],
    ids=["nested", "two conventions", "one id", "at once", "an id used again", "a tool within a tool"],
)
def test_a_call_counts_once(spans, count):
    evidence = read(*spans)
    assert len(results(evidence)) == len({event.call_id for event in evidence.turns[0].reply.events}) == count


def test_a_call_is_not_completed_if_another_span_of_it_failed():
    inner = tool(2, parent=1, also={"error.type": "timeout"})
    assert results(read(inferred_tool(1), inner)) == [("search", "unknown")]


@pytest.mark.parametrize("noise", [0, 200])
def test_a_call_that_a_guardrail_may_have_blocked_is_left_out(noise):
    guard = made(2, "guard", {KIND: "GUARDRAIL"}, 1, 0.001, parent=1)
    chains = [made(10 + n, f"step {n}", {KIND: "CHAIN"}, 1, 1) for n in range(noise)]
    assert results(read(inferred_tool(1, "delete"), guard, inferred_tool(3), *chains)) == [
        ("search", "completed")
    ]


def test_where_guardrails_spans_may_have_been_dropped_no_call_of_their_convention_counts():
    guard = made(2, "guard", {KIND: "GUARDRAIL"}, 1, 0.001, parent=1)
    assert not results(read(inferred_tool(1), guard, *(model(10 + n) for n in range(999))))


def test_without_tools_spans_a_call_is_listed_once_a_later_prompt_answers_it():
    def parts(kind, *ids, **fields):
        return json.dumps([{"parts": [{"type": kind, "id": each, "name": each, **fields} for each in ids]}])

    first = {
        "gen_ai.input.messages": parts("tool_call_response", "example"),
        "gen_ai.output.messages": parts("tool_call", "example", "run", "unanswered", arguments={"a": 1}),
    }
    second = {"gen_ai.input.messages": parts("tool_call_response", "example", "run", response="done")}
    turns = read(model(1, also=first), model(2, at=3, also=second)).turns
    call, result = turns[0].reply.events
    # The result may be a guardrail's refusal.
    assert steps_of(turns)[0][0].is_unconfirmed
    assert (call.name, call.input_json) == ("run", '{"a":1}')
    assert (result.output_json, result.status) == ('"done"', "unknown")


@pytest.mark.parametrize("result", [{}, {"gen_ai.tool.call.result": "done"}])
def test_a_tool_that_has_its_input_and_no_result_may_have_been_put_off(result):
    turns = read(tool(1, also={"gen_ai.tool.call.arguments": "{}", **result})).turns
    assert steps_of(turns)[0][0].is_unconfirmed == (not result)


@pytest.mark.parametrize(
    "others",
    [
        [model(9, 50, also={"gen_ai.operation.name": "invoke_agent"}, lasts=8)],
        [model(9, 50, name="generate", lasts=8), made(8, "step", {}, 1, 8, parent=9)],
        [model(8, 20, name="ChatModel", at=0.9, lasts=1.2)],
        [model(7, 20, also={"gen_ai.response.id": "r"})],
    ],
    ids=["an agent's sum", "a model's sum", "two instrumentations", "one response"],
)
def test_a_request_counts_once(others):
    first = model(1, 20, parent=8, also={"gen_ai.response.id": "r"})
    reply = read(first, model(2, 30, at=4), *others).turns[0].reply
    assert reply.usage == Usage(input=200, output=50, requests=2) and reply.cost == pytest.approx(0.5)


def test_like_requests_at_once_all_count():
    assert read(model(1), model(2), model(3)).turns[0].reply.usage.requests == 3


@pytest.mark.parametrize(("cached", "uncached"), [(60, 40), (900, 100)])
def test_the_cache_is_taken_out_of_the_input_that_holds_it(cached, uncached):
    usage = read(model(1, also={"gen_ai.usage.cache_read.input_tokens": cached})).turns[0].reply.usage
    assert (usage.input, usage.cache_read) == (uncached, cached)


def test_what_the_agent_reports_wins():
    said = [Event(type="action.called", name="own")]
    replies = [Reply(reports_events=True, usage=Usage(input=1)), Reply(events=said, cost=7)]
    first, second = (
        turn.reply for turn in read(tool(1), model(2), tool(3, at=12), model(4, at=12), replies=replies).turns
    )
    assert (list(first.events), first.usage, first.usage_is_partial) == ([], Usage(input=1), False)
    assert (list(second.events), second.cost, second.cost_is_partial) == (said, 7, False)
    assert second.usage.output == 20 and second.usage_is_partial


def test_a_span_is_of_the_turn_in_which_it_ran_unless_the_clocks_may_differ():
    spans, replies = [tool(1, "first"), tool(2, "second", at=12)], [Reply(), Reply()]
    evidence = read(*spans, replies=replies)
    assert [results(evidence, turn)[0][0] for turn in (0, 1)] == ["first", "second"]
    evidence = read(*spans, tool(3, "after", at=30), replies=replies)
    assert not results(evidence, 0) and not results(evidence, 1)
    assert results(read(*spans)) == [("first", "unknown")]


def test_a_turns_own_trace_holds_whatever_the_agents_clock_says():
    spans = [tool(1, "first", at=500, trace=OTHER_TRACE), tool(2, "second"), tool(3, "too late", at=12)]
    evidence = read(*spans, replies=[Reply(), Reply()], turn_of={OTHER_TRACE: 0, TRACE: 1})
    assert [results(evidence, turn) for turn in (0, 1)] == [[("first", "unknown")], [("second", "unknown")]]
