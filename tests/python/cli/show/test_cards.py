"""Cards and their previews, from evidence that any agent could have given."""

import json

from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import Style
from proveout._cli.show.cards import Part, cards_of, preview
from proveout._cli.show.page import Page
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, TURN_STATUS_WAITING, Event, Evidence, Reply
from proveout_runner.evidence.transcript import transcript_of

TEXT = st.lists(st.sampled_from(["a", "word ", "天", " ", "\n", "x" * 400, "天" * 200])).map("".join)


def call(name, call_id="", type="action.called"):
    return Event(type=type, name=name, call_id=call_id)


def result(output, call_id="", name="", type="action.result"):
    return Event(type=type, name=name, call_id=call_id, output_json=json.dumps(output))


def cards(*replies):
    evidence = Evidence()
    for index, reply in enumerate(replies):
        evidence.turns.add(index=index, message="go", reply=reply, start=index)
    found = cards_of(transcript_of(evidence), evidence)
    return [
        (card.view.id, card.name, *(part.text for part in card.parts))
        for card in found
        if card.view.role != "user"
    ]


def test_results_without_ids_are_joined_by_name_and_then_in_order():
    events = [call("a"), call("b"), call("a"), result("B", name="b"), result("first"), result("second")]
    assert cards(Reply(events=events)) == [
        ("t0.c1", "a", "first"),
        ("t0.c2", "b", "B"),
        ("t0.c3", "a", "second"),
    ]


def test_a_result_reaches_back_only_to_a_turn_that_was_waiting():
    late = Reply(events=[result("late", "1")])
    assert cards(Reply(events=[call("a", "1")], status=TURN_STATUS_WAITING), late) == [("t0.c1", "a", "late")]
    ended = Reply(events=[call("a", "1")], status=TURN_STATUS_COMPLETED)
    assert cards(ended, late) == [("t0.c1", "a"), ("t1.c1", "", "late")]


def test_a_subagent_and_a_tool_may_share_an_id():
    events = [
        call("helper", "1", "subagent.called"),
        call("tool", "1"),
        result("from the tool", "1"),
        result("from the helper", "1", type="subagent.completed"),
    ]
    assert cards(Reply(events=events)) == [
        ("t0.c1", "helper", "from the helper"),
        ("t0.c2", "tool", "from the tool"),
    ]


def test_a_reply_is_a_card_unless_its_messages_have_said_it():
    said = [Event(type="message", role="assistant", text=text) for text in ("One.", "Two.")]
    counts = [len(cards(Reply(text=text, events=said))) for text in ("Two.", "One.\n\nTwo.", "Three.")]
    assert counts == [2, 2, 3]


def test_a_file_in_an_input_is_read_line_by_line_after_the_short_fields():
    stored = json.dumps({"content": "one\ntwo", "path": "a.py"})
    assert Part("input", stored, is_json=True).text == "path: a.py\ncontent: one\ntwo"
    assert Part("input", "[" * 100_000, is_json=True).text == "[" * 100_000


@given(TEXT, st.booleans())
def test_a_preview_is_within_its_limits_and_knows_when_it_is_cut(text, tail):
    shown = preview(text, tail=tail)
    assert len(shown.lines) <= 3 and len("".join(shown.lines).encode()) <= 1024
    assert all(line in text for line in shown.lines)
    assert (
        shown.is_cut
        or "".join(shown.lines).split() == "".join(line for line in text.split("\n") if line.strip()).split()
    )
    assert not shown.is_cut or len(text.encode()) > 1024 or text.count("\n") >= 3


@given(TEXT, st.integers(40, 120))
def test_wrapping_loses_nothing_but_spaces(text, width):
    line = text.replace("\n", "")
    rows = Page(Style(), width, Invocation(), is_terminal=True).rows(line, 16)
    assert max(map(wcswidth, rows)) <= width - 16
    assert "".join(rows).replace(" ", "") == line.replace(" ", "")
