"""Checks, `show`, the viewer, trajectories and spans give each call the same result."""

import json

import pytest

from proveout._cli.show.cards import cards_of
from proveout._json.atif import trajectory
from proveout_protos.model_pb2 import Attempt, Evidence, Span
from proveout_runner.evidence.traces.calls import attach_calls
from proveout_runner.evidence.transcript import transcript_of
from proveout_runner.viewer.attempt import pieces_by_turn
from tests.support.checks import asked, call, outcome, result, turn


def answer(status, **naming):
    return result(status, **naming) | {"output": status}


# For each, the turns and how the call of each tool ended. A result's output is its status.
STORIES = {
    "no ids, answered out of order": (
        [turn(call("a"), call("b"), answer("failed", name="b"), answer("completed", name="a"))],
        {"a": "completed", "b": "failed"},
    ),
    "no ids and no names": (
        [turn(call("a"), call("b"), answer("failed"), answer("completed"))],
        {"a": "failed", "b": "completed"},
    ),
    "only the calls have ids": (
        [
            turn(
                call("a", id="1"), call("b", id="2"), answer("failed", name="b"), answer("rejected", name="a")
            )
        ],
        {"a": "rejected", "b": "failed"},
    ),
    "one id used twice": (
        [turn(call("a", id="1"), answer("failed", id="1"), call("b", id="1"), answer("completed", id="1"))],
        {"a": "failed", "b": "completed"},
    ),
    "a call that gives its own status takes no other's result": (
        [turn(call("own") | {"status": "completed"}, call("b"), answer("failed"))],
        {"b": "failed"},
    ),
    "answered after two waits": (
        [turn(call("a", id="1"), status="waiting"), turn(status="waiting"), turn(answer("rejected", id="1"))],
        {"a": "rejected"},
    ),
    "the turn's own call comes before a waiting one": (
        [turn(call("a", id="1"), status="waiting"), turn(call("b", id="1"), answer("failed", id="1"))],
        {"b": "failed"},
    ),
    "another session's result answers nothing": (
        [turn(call("a", id="1"), status="waiting"), turn(answer("failed", id="1"), session=1)],
        {},
    ),
}


def in_checks(turns):
    return {
        name: status
        for name in "ab"
        for status in ("completed", "failed", "rejected")
        if outcome(asked(lambda t: t.called_tool(name, status=status), *turns)) == "passed"  # noqa: B023
    }


def viewed(turns):
    evidence = Evidence(turns=turns)
    return transcript_of(evidence), evidence


def in_show(turns):
    calls = [card for card in cards_of(*viewed(turns)) if card.view.type == "action.called"]
    return {card.name: part.text for card in calls for part in card.parts if part.name == "output"}


def in_the_viewer(turns):
    calls = [
        part
        for parts in pieces_by_turn(*viewed(turns))
        for part in parts
        if part.event.type == "action.called"
    ]
    return {part.event.name: json.loads(part.result.output_json) for part in calls if part.result.type}


def in_a_trajectory(turns):
    transcript, evidence = viewed(turns)
    steps = trajectory(Attempt(), evidence, transcript)["steps"]
    names = {
        one["tool_call_id"]: one["function_name"] for step in steps for one in step.get("tool_calls", ())
    }
    results = [one for step in steps for one in step.get("observation", {}).get("results", ())]
    return {names[one["source_call_id"]]: one["content"] for one in results if "source_call_id" in one}


@pytest.mark.parametrize("reader", [in_checks, in_show, in_the_viewer, in_a_trajectory])
@pytest.mark.parametrize("story", STORIES)
def test_each_call_gets_its_own_result(reader, story):
    turns, ended = STORIES[story]
    for index, each in enumerate(turns):
        each.index = index
    assert reader(turns) == ended


@pytest.mark.parametrize("story", ["only the calls have ids", "answered after two waits"])
def test_a_span_gets_the_same_result(story):
    span = Span(call_id="1")
    attach_calls([span], STORIES[story][0], 0, str)
    assert span.output == "rejected"


@pytest.mark.parametrize(
    ("make", "events", "expected"),
    [
        (lambda t: t.not_called_tool("refund"), [result(name="refund")], "unavailable"),
        (lambda t: t.not_called_tool("refund"), [result(id="9")], "unavailable"),
        (lambda t: t.used_no_tools(), [result(name="refund")], "unavailable"),
        (lambda t: t.not_called_tool("refund"), [result(name="search")], "passed"),
        (lambda t: t.max_tool_calls(1), [call("a", id="1"), result(id="1"), result(id="1")], "passed"),
        (lambda t: t.no_failed_actions(), [{"type": "subagent.called", "name": "helper"}], "unavailable"),
    ],
)
def test_half_of_a_call_proves_no_absence(make, events, expected):
    assert outcome(asked(make, turn(*events))) == expected
