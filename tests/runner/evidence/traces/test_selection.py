import collections
import random

import pytest

from proveout_core import SpanPool, decode_spans
from tests.support.otlp import as_json, payload, pool_of, request, span

OPERATION = "gen_ai.operation.name"
CHAT = {OPERATION: "chat"}


def select(*spans, **mapping):
    return pool_of(payload(*spans)).select(**mapping)


def tree(selected):
    return [(int(one["span_id"], 16), int(one["parent_id"] or "0", 16)) for one in selected]


def reference(spans):
    """The rules of selection, for spans of one trace whose parents form no cycle."""
    kept = spans
    if len(spans) > 150:
        occurrences = collections.Counter(one.name for one in spans)
        with_kind = [one for one in spans if one.attributes]
        kept = with_kind or [one for one in spans if occurrences[one.name] <= 80] or spans
    longest = sorted(kept, key=lambda one: one.start_time_unix_nano - one.end_time_unix_nano)[:1000]
    ids = {one.span_id for one in longest}
    dropped = {one.span_id: one.parent_span_id for one in spans if one.span_id not in ids}
    pairs = []
    for one in sorted(spans, key=lambda one: one.start_time_unix_nano):
        if one.span_id in ids:
            parent = one.parent_span_id
            while parent in dropped:
                parent = dropped[parent]
            pairs.append((int.from_bytes(one.span_id), int.from_bytes(parent)))
    return pairs


@pytest.mark.parametrize("count", [1, 150, 151, 400, 1000, 1001, 3000])
@pytest.mark.parametrize("with_kind", [0, 0.02, 0.6])
@pytest.mark.parametrize("names", [1, 5, 37])
def test_selection_agrees_with_the_reference(count, with_kind, names):
    chance = random.Random(f"{count} {with_kind} {names}")
    never_arrives = 10**9
    spans = [
        span(
            number,
            f"name {chance.randrange(names)}",
            parent=chance.choice([0, never_arrives, *[chance.randrange(number)] * 8]),
            start=chance.randrange(count),
            duration=chance.randrange(200),
            attributes=CHAT if chance.random() < with_kind else None,
        )
        for number in range(1, count + 1)
    ]
    chance.shuffle(spans)
    pool = pool_of(*(payload(*spans[start : start + 512]) for start in range(0, count, 512)))
    assert pool.received == count
    assert tree(pool.select()) == reference(spans)


def test_a_name_may_occur_80_times_but_not_81():
    spans = [span(number, "rare" if number <= 80 else "noise") for number in range(1, 162)]
    assert [one["name"] for one in select(*spans)] == ["rare"] * 80


def test_a_span_that_ends_before_it_starts_is_the_shortest():
    spans = [span(number, start=10, duration=-5 if number == 1 else 1) for number in range(1, 1002)]
    assert [number for number, _ in tree(select(*spans))] == list(range(2, 1002))


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({OPERATION: "invoke_agent", "gen_ai.request.model": "m"}, "turn"),
        ({OPERATION: "invoke_workflow"}, "turn"),
        ({OPERATION: "chat"}, "model"),
        ({OPERATION: "text_completion"}, "model"),
        ({OPERATION: "generate_content"}, "model"),
        ({OPERATION: "embeddings"}, "model"),
        ({OPERATION: "execute_tool"}, "tool"),
        ({OPERATION: "create_agent", "gen_ai.request.model": "m"}, "other"),
        ({"gen_ai.request.model": "m"}, "model"),
        ({"gen_ai.request.model": "m", "gen_ai.tool.name": "shell"}, "tool"),
        ({"gen_ai.tool.call.id": "only-a-part-of-the-call"}, "other"),
        ({"operation.name": "chat"}, "other"),
    ],
)
def test_the_conventions_give_the_kind(attributes, kind):
    assert select(span(1, attributes=attributes))[0]["kind"] == kind


def test_an_agents_mapping_comes_before_the_conventions():
    call = {"tool_name": "exec_command", "call_id": "call_1"}
    selected = select(
        span(1, "run_turn"),
        span(2, "exec_command", attributes=call),
        span(3, "audit", attributes=call),
        span(4, "retry", attributes=CHAT),
        span(5, "conventional", attributes={OPERATION: "execute_tool", "gen_ai.tool.call.id": "call_2"}),
        names={"run_turn": "turn", "retry": "other"},
        tool_name_attribute="tool_name",
        call_id_attribute="call_id",
    )
    assert [(one["kind"], one["call_id"]) for one in selected] == [
        ("turn", ""),
        ("tool", "call_1"),
        ("other", ""),
        ("other", ""),
        ("tool", "call_2"),
    ]


def test_a_mapping_with_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match='"llm" is not a kind'):
        select(span(1), names={"work": "llm"})


def test_cycles_among_kept_spans_are_cut_at_their_earliest():
    spans = [span(1, parent=3), span(2, parent=3), span(3, parent=2), span(4, parent=4)]
    assert tree(select(*spans)) == [(1, 3), (2, 0), (3, 2), (4, 0)]


def test_cycles_through_dropped_spans_end():
    ring = [span(number, parent=number % 200 + 1) for number in range(1, 201)]
    below = [span(301, parent=7, attributes=CHAT), span(302, parent=150, attributes=CHAT)]
    own_ancestor = [span(303, parent=304, attributes=CHAT), span(304, parent=303)]
    assert tree(select(*ring, *below, *own_ancestor)) == [(301, 0), (302, 0), (303, 0)]


def test_a_parent_is_looked_for_in_its_childs_trace_only():
    noise = [span(number, parent=999) for number in range(1, 200)]
    assert tree(select(*noise, span(500, parent=1, trace="cd" * 16, attributes=CHAT))) == [(500, 1)]


def test_spans_sent_again_count_once_in_any_encoding():
    first, second = span(1), span(2)
    pool = pool_of(payload(first, first), payload(first), payload(second, first))
    assert pool.add(decode_spans(as_json(request(first, second)), json=True)[""])
    assert (pool.received, tree(pool.select())) == (2, [(1, 0), (2, 0)])


def test_different_spans_that_share_an_id_or_have_none_are_all_kept():
    spans = [span(1), span(1, "renamed"), span(1, start=5), span(1, trace="cd" * 16), span(0), span(0)]
    assert len(select(*spans)) == 6


def test_a_batch_that_does_not_fit_leaves_the_pool_as_it_was():
    pool = SpanPool(2000)
    small, large = span(1), span(2, attributes={"text": "x" * 2000})
    assert not pool.add(decode_spans(payload(small, large))[""])
    assert pool.add(decode_spans(payload(small))[""])
    assert tree(pool.select()) == [(1, 0)]
