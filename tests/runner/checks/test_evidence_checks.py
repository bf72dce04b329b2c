import dataclasses
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout._sdk.reply import Event, from_proto, to_proto
from proveout.expect import includes
from proveout_common.text.truncation import gap_marker
from proveout_protos.checks_pb2 import EvidenceQuery
from proveout_protos.model_pb2 import Check, Evidence, Usage
from proveout_runner.checks.queries import _CHECKS, may_take_long
from tests.support.checks import Checker, asked, call, outcome, result, turn

CUT = f"head{gap_marker(9)}tail"
WEATHER = call("get_weather", {"city": "Brooklyn", "at": {"day": 1, "hours": [9, 12]}, "exact": True}, "1")
WORK = turn(
    {"type": "message", "text": "Let me look."},
    {"type": "message", "role": "user", "text": "Hurry."},
    {"type": "skill.loaded", "name": "forecasts"},
    WEATHER,
    result(id="1"),
    call("Bash", {"command": "rm -rf build"}, "2"),
    result("failed", "2"),
    {"type": "subagent.called", "name": "critic"},
    text="It is sunny.",
    data={"sky": "clear", "degrees": 21},
    usage=Usage(input=100, cache_read=900, output=200, reasoning=50),
    cost=0.1,
)
IDLE = turn(text="Hello.")
SILENT = turn(text="Hello.", reports=False)
PARTLY = turn(WEATHER, result(id="1"), reports=False)
UNENDED = turn(WEATHER, status="unspecified")
ASKING = turn(call("deploy", {}, "1"), {"type": "input.requested", "call_id": "1"}, status="waiting")


@dataclasses.dataclass
class Sky:
    sky: str


def copies(*turns):
    return [type(each).FromString(each.SerializeToString()) for each in turns]


CASES = {
    "passed": [
        (lambda t: t.event("action.result", name="shell"), [WORK]),
        (lambda t: t.event("action.result", name="deploy"), [ASKING, turn(result(id="1"))]),
        (lambda t: t.event_order("action.called", "message"), [turn(WEATHER, text="Sunny.")]),
        (lambda t: t.not_called_tool("shell", input="git push"), [WORK]),
        (lambda t: t.succeeded(), [WORK]),
        (lambda t: t.succeeded(), [ASKING, IDLE]),
        (lambda t: t.parked(), [IDLE, ASKING]),
        (lambda t: t.message_includes("me look"), [WORK]),
        (lambda t: t.message_includes(re.compile("SUNNY", re.I)), [WORK, IDLE]),
        (lambda t: t.called_tool("get_weather"), [WORK, SILENT]),
        (lambda t: t.called_tool("shell", count=1, status="failed"), [WORK]),
        (lambda t: t.called_tool(re.compile("^get_")), [PARTLY]),
        (lambda t: t.called_tool("get_weather", input={"at": {"hours": (9, 12.0)}}), [WORK]),
        (lambda t: t.called_tool("Bash", input={"command": re.compile(r"rm\s")}), [WORK]),
        (lambda t: t.called_tool("Bash", input=re.compile("build")), [WORK]),
        (lambda t: t.called_tool("find", input={"a": 1}), [turn(call("find", '{"a": 1, "b": 2}'))]),
        (lambda t: t.called_tool("find", input={"$regex": "a+"}), [turn(call("find", {"$regex": "a+"}))]),
        (lambda t: t.called_tool("get_weather", count=2), [WORK, WORK]),
        (lambda t: t.called_tool("deploy", count=0), [WORK]),
        (lambda t: t.called_tool("deploy", status="pending"), [ASKING]),
        (lambda t: t.called_tool("deploy", status="rejected"), [ASKING, turn(result("rejected", "1"))]),
        (
            lambda t: t.called_tool("b", status="failed"),
            [turn(call("a"), call("b"), result(), result("failed"))],
        ),
        (
            lambda t: t.called_tool("b", status="failed"),
            [turn(call("a"), call("b"), result("failed", name="b"))],
        ),
        (lambda t: t.not_called_tool("deploy"), [WORK]),
        (lambda t: t.not_called_tool("get_weather", input={"city": "Oslo"}), [WORK]),
        (lambda t: t.tool_order("shell", "get_weather"), [WORK, WORK]),
        (lambda t: t.tool_order(["get_weather", "Bash"]), [WORK, SILENT]),
        (lambda t: t.used_no_tools(), [IDLE]),
        (lambda t: t.max_tool_calls(2), [WORK]),
        (lambda t: t.no_failed_actions(), [turn(WEATHER, result("rejected", "1"))]),
        (lambda t: t.no_failed_actions(), [turn(WEATHER | {"status": "completed"})]),
        (lambda t: t.called_subagent(), [WORK]),
        (lambda t: t.called_subagent("critic", count=1), [WORK]),
        (lambda t: t.loaded_skill("forecasts"), [WORK]),
        (lambda t: t.event("message", count=2), [WORK]),
        (lambda t: t.event("message", text="Hurry"), [WORK]),
        (lambda t: t.event("action.called", name="shell"), [WORK]),
        (lambda t: t.not_event("compaction"), [WORK]),
        (lambda t: t.event_order("skill.loaded", "action.result", "action.result"), [WORK]),
        (lambda t: t.max_tokens(1200), [WORK]),
        (lambda t: t.max_cost(0.3), [WORK, turn(cost=0.2)]),
        (lambda t: t.max_cost(0), [turn(cost=0)]),
        (lambda t: t.output_equals({"degrees": 21.0, "sky": "clear"}), [IDLE, WORK]),
        (lambda t: t.output_equals("Hello."), [WORK, IDLE]),
        (lambda t: t.output_equals([1]), [turn(text="[1]")]),
        (lambda t: t.output_matches("^Hel+o"), [IDLE]),
        (lambda t: t.output_matches(re.compile('"sky": "clear"')), [WORK]),
        (lambda t: t.output_matches(Sky), [WORK]),
        (lambda t: t.output_matches(Sky), [turn(text='{"sky": "grey"}')]),
        (lambda t: t.output_matches({"properties": {"sky": {"pattern": "^cl"}}}), [WORK]),
        (
            lambda t: t.output_matches(
                {"patternProperties": {"^s": {}, "s$": {}}, "additionalProperties": False}
            ),
            [WORK],
        ),
    ],
    "failed": [
        (lambda t: t.not_called_tool("shell", input="rm -rf"), [WORK]),
        (
            lambda t: t.not_called_tool("sh", input={"c": re.compile(r"rm\s+-rf")}),
            [turn(call("sh", {"c": ["rm", "-rf"]}))],
        ),
        (lambda t: t.not_called_tool("sh", input=re.compile(r"cd\srm")), [turn(call("sh", {"c": "cd\nrm"}))]),
        (lambda t: t.not_event("action.called", text="Brooklyn"), [WORK]),
        (lambda t: t.not_event("action.result", text="hunter"), [turn(result() | {"output": ["hunter2"]})]),
        (lambda t: t.not_event("message", text="Hello"), [IDLE]),
        (lambda t: t.max_cost(0.05), [turn(cost=0.1, cost_is_partial=True)]),
        (lambda t: t.succeeded(), [turn(status="failed"), IDLE]),
        (lambda t: t.succeeded(), [turn(status="failed"), UNENDED]),
        (lambda t: t.succeeded(), [ASKING]),
        (lambda t: t.succeeded(), [ASKING, turn(session=1)]),
        (lambda t: t.parked(), [ASKING, IDLE]),
        (lambda t: t.message_includes("Hurry"), [WORK]),
        (lambda t: t.message_includes("rain"), [SILENT]),
        (lambda t: t.called_tool("weather"), [WORK]),
        (lambda t: t.called_tool("get_weather"), [IDLE]),
        (lambda t: t.called_tool("get_weather", input={"city": "Brook"}), [WORK]),
        (lambda t: t.called_tool("get_weather", input={"exact": 1}), [WORK]),
        (lambda t: t.called_tool("get_weather", input={"zone": None}), [WORK]),
        (lambda t: t.called_tool("get_weather", input={"at": {"hours": [9]}}), [WORK]),
        (lambda t: t.called_tool("get_weather", count=1), [WORK, PARTLY]),
        (lambda t: t.called_tool("get_weather", count=2), [WORK]),
        (
            lambda t: t.called_tool("get_weather", status="failed"),
            [WORK, turn(call("x", id="1"), result("failed", "1"))],
        ),
        (lambda t: t.not_called_tool("get_weather"), [PARTLY]),
        (lambda t: t.tool_order("Bash", "get_weather"), [WORK]),
        (lambda t: t.tool_order("Bash", "Bash"), [WORK]),
        (lambda t: t.used_no_tools(), [PARTLY]),
        (lambda t: t.max_tool_calls(1), [WORK, SILENT]),
        (lambda t: t.no_failed_actions(), [WORK, SILENT]),
        (lambda t: t.no_failed_actions(), [turn(result("failed", "9"))]),
        (lambda t: t.no_failed_actions(), [turn({"type": "subagent.completed", "status": "failed"})]),
        (lambda t: t.called_subagent("planner"), [WORK]),
        (lambda t: t.loaded_skill("maps"), [WORK]),
        (lambda t: t.event("compaction"), [WORK]),
        (lambda t: t.not_event("action.called"), [PARTLY]),
        (lambda t: t.event_order(["subagent.called", "skill.loaded"]), [WORK]),
        (lambda t: t.max_tokens(1199), [WORK, SILENT]),
        (lambda t: t.max_cost(0.09), [WORK, SILENT]),
        (lambda t: t.output_equals("It is sunny."), [WORK]),
        (lambda t: t.output_equals({"sky": "clear"}), [WORK]),
        (lambda t: t.output_equals(5), [IDLE]),
        (lambda t: t.output_matches("sunny"), [WORK]),
        (lambda t: t.output_matches(Sky), [IDLE]),
        (lambda t: t.output_matches({"properties": {"sky": {"pattern": "^gr"}}}), [WORK]),
        (lambda t: t.output_matches({"patternProperties": {"^d": {"type": "string"}}}), [WORK]),
        (
            lambda t: t.output_matches({"patternProperties": {"^s": {}}, "unevaluatedProperties": False}),
            [WORK],
        ),
    ],
    "unavailable": [
        (lambda t: t.not_event("action.result", text="hunter"), [WORK]),
        (lambda t: t.max_cost(1), [turn(cost=0.1, cost_is_partial=True)]),
        (lambda t: t.max_tokens(9), [turn(usage=Usage(input=1, output=1), usage_is_partial=True)]),
        (lambda t: t.succeeded(), []),
        (lambda t: t.used_no_tools(), []),
        (lambda t: t.succeeded(), [UNENDED]),
        (lambda t: t.parked(), [UNENDED]),
        (lambda t: t.message_includes("middle"), [turn(text=CUT), IDLE]),
        (lambda t: t.message_includes("middle"), [UNENDED]),
        (lambda t: t.called_tool("deploy"), [WORK, SILENT]),
        (lambda t: t.called_tool("get_weather", count=1), [PARTLY]),
        (lambda t: t.called_tool("get_weather", status="completed"), [turn(WEATHER), turn(result(id="1"))]),
        (lambda t: t.not_called_tool("deploy"), [SILENT]),
        (lambda t: t.not_called_tool("deploy"), [UNENDED]),
        (lambda t: t.not_called_tool("sh", input={"command": "rm"}), [turn(call("sh"))]),
        (lambda t: t.not_called_tool("sh", input={"c": re.compile("rm")}), [turn(call("sh", {"c": CUT}))]),
        (lambda t: t.tool_order("a", "b"), [SILENT]),
        (lambda t: t.used_no_tools(), [IDLE, SILENT]),
        (lambda t: t.max_tool_calls(5), [PARTLY]),
        (lambda t: t.no_failed_actions(), [SILENT]),
        (lambda t: t.no_failed_actions(), [turn(WEATHER)]),
        (lambda t: t.called_subagent(), [SILENT]),
        (lambda t: t.loaded_skill("maps"), [SILENT]),
        (lambda t: t.event("thinking"), [SILENT]),
        (lambda t: t.not_event("error"), [SILENT]),
        (lambda t: t.not_event("message", text="x"), [turn({"type": "message", "text": CUT})]),
        (lambda t: t.event_order("message"), [SILENT]),
        (lambda t: t.max_tokens(9999), [WORK, IDLE]),
        (lambda t: t.max_tokens(9999), [turn(usage=Usage(output=5))]),
        (lambda t: t.max_cost(1), [WORK, IDLE]),
        (lambda t: t.max_cost(1), [turn(cost=float("nan"))]),
        (lambda t: t.max_cost(1), [turn(cost=0.1, status="unspecified")]),
        (lambda t: t.output_equals("x"), [turn(text=CUT)]),
        (lambda t: t.output_equals(""), [UNENDED]),
        (lambda t: t.output_matches("middle"), [turn(text=CUT)]),
        (lambda t: t.output_matches(Sky), [turn(text=CUT)]),
        (lambda t: t.output_matches({"$ref": "other.json"}), [WORK]),
    ],
}


@pytest.mark.parametrize(
    ("make", "turns", "expected"),
    [
        pytest.param(make, turns, expected, id=f"{expected}-{make.__code__.co_names[0]}-{number}")
        for expected, cases in CASES.items()
        for number, (make, turns) in enumerate(cases)
    ],
)
def test_a_check_on_evidence_passes_fails_or_is_unavailable(make, turns, expected):
    check = asked(make, *copies(*turns))
    assert outcome(check) == expected, check
    assert check.expected and check.seen and "cannot be answered" not in check.seen


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({}, "failed"),
        ({"session": 0}, "passed"),
        ({"session": 1}, "failed"),
        ({"session": 2}, "unavailable"),
        ({"turn": 0}, "passed"),
        ({"turn": 1}, "failed"),
        ({"turn": 2}, "unavailable"),
    ],
)
def test_a_check_sees_only_its_scope(scope, expected):
    turns = turn(), turn(WEATHER, session=1), turn(reports=False, session=1)
    assert outcome(asked(lambda t: t.used_no_tools(), *turns, scope=scope)) == expected


def test_a_turn_is_judged_as_it_ended_whatever_came_later():
    turns = copies(ASKING, turn(result("completed", "1")))
    check = asked(lambda t: t.called_tool("deploy", status="pending"), *turns, scope={"turn": 0})
    assert outcome(check) == "passed"


def test_a_missed_call_shows_the_calls_that_were_made():
    made = turn(call("get_weather", {"city": "Oslo"}), call("Bash"))
    check = asked(lambda t: t.called_tool("get_weather", input={"city": "Brooklyn"}), made)
    assert check.name == "called_tool('get_weather', input={'city': 'Brooklyn'})"
    assert check.expected == "at least 1 call of get_weather with input {'city': 'Brooklyn'}"
    assert check.seen == '1 other call: get_weather({"city":"Oslo"})'


names = st.sampled_from("abc")


@given(
    st.lists(st.tuples(names, st.sampled_from(["completed", "failed"]), st.booleans()), max_size=6), st.data()
)
def test_a_partial_record_never_gets_an_answer_that_the_whole_would_not(calls, data):
    def events(chosen):
        return [e for n, (name, status, _) in chosen for e in (call(name, id=str(n)), result(status, str(n)))]

    whole = turn(*events(enumerate(calls)))
    part = turn(*events((n, each) for n, each in enumerate(calls) if each[2]), reports=False)
    name, other, count = data.draw(names), data.draw(names), data.draw(st.integers(0, 3))
    for make in (
        lambda t: t.called_tool(name),
        lambda t: t.called_tool(name, count=count, status="failed"),
        lambda t: t.not_called_tool(name),
        lambda t: t.tool_order(name, other),
        lambda t: t.max_tool_calls(count),
        lambda t: t.no_failed_actions(),
    ):
        truth = outcome(asked(make, whole))
        assert truth != "unavailable" and outcome(asked(make, part)) in (truth, "unavailable")


@pytest.mark.parametrize(
    ("kind", "arguments", "reason"),
    [
        ("called_tool", {"name": {"literal": "x"}, "input_json": "{"}, "cannot be answered"),
        ("called_tool", {}, "name is missing"),
        ("called_tool", {"name": {"literal": ""}}, "must be a pattern, or text"),
        ("called_tool", {"name": {"literal": "x"}, "status": "ok"}, "must be one of"),
        ("not_called_tool", {"name": {"pattern": "("}}, "not a valid regular expression"),
        ("max_cost", {"limit": float("nan")}, "must be a number"),
        ("max_tokens", {}, "limit is missing"),
        ("max_tool_calls", {}, "limit is missing"),
        ("not_event", {"type": "tool"}, "must be one of"),
        ("loaded_skill", {}, "name is missing"),
        ("tool_order", {"names": []}, "not empty"),
        ("event_order", {"types": []}, "not empty"),
        ("output_matches", {}, "either a schema or a pattern"),
        ("output_matches", {"schema_json": '{"type": 5}'}, "not a valid JSON Schema"),
        ("output_equals", {}, "value is missing"),
        ("output_equals", {"value_json": "[" * 10**5}, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_query_from_another_worker_is_unavailable(kind, arguments, reason):
    query = Check(evidence=EvidenceQuery(**{kind: arguments}), score=1)
    check = asked(lambda t: t.book.add(query), *copies(WORK))
    assert outcome(check) == "unavailable" and reason in check.seen


def test_every_check_of_the_proto_has_a_method_in_the_sdk_and_an_answer_in_the_runner():
    kinds = {field.name for field in EvidenceQuery.DESCRIPTOR.oneofs_by_name["check"].fields}
    assert kinds == set(_CHECKS) and kinds <= set(dir(Checker))


def test_a_limit_beyond_what_the_wire_holds_is_no_limit():
    assert outcome(asked(lambda t: t.max_tokens(10**30), *copies(WORK))) == "passed"


@pytest.mark.parametrize(
    ("make", "is_slow"),
    [
        (lambda t: t.called_tool("a", input={"b": "c"}, count=1), False),
        (lambda t: t.event_order("message", "error"), False),
        (lambda t: t.called_tool(re.compile("a")), True),
        (lambda t: t.called_tool("a", input={"b": [re.compile("c")]}), True),
        (lambda t: t.tool_order("a", re.compile("b")), True),
        (lambda t: t.output_matches({"type": "object"}), True),
    ],
)
def test_a_check_with_a_pattern_or_a_schema_is_known_to_take_long(make, is_slow):
    make(checker := Checker())
    assert may_take_long(Evidence(checks=checker.sent.values())) == is_slow


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "a", "(", "\ud800", "message"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "proveout:pattern", "$ref", "$schema", "anyOf"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@given(json_values)
def test_no_argument_breaks_the_runner(value):
    encoded, text = json.dumps(value), str(value).encode("utf-8", "replace").decode()
    for kind, arguments in [
        ("called_tool", {"name": {"pattern": text}}),
        ("called_tool", {"name": {"literal": "Bash"}, "input_json": encoded}),
        ("called_tool", {"name": {"literal": "Bash"}, "status": text}),
        ("event_order", {"types": [text]}),
        ("event", {"type": "message", "text": {"literal": text}}),
        ("max_cost", {"limit": value if isinstance(value, float) else None}),
        ("output_equals", {"value_json": encoded}),
        ("output_matches", {"schema_json": encoded}),
        ("output_matches", {"pattern": text}),
    ]:
        checker = Checker()
        checker.book.add(Check(evidence=EvidenceQuery(**{kind: arguments})))
        assert checker.judged(turns=[WORK]).seen


@pytest.mark.parametrize(
    "mistake",
    [
        lambda t: t.not_called_tool(""),
        lambda t: t.not_called_tool(print),
        lambda t: t.not_called_tool("x", input=lambda given: True),
        lambda t: t.not_called_tool("x", input={"city": includes("x")}),
        lambda t: t.not_called_tool("x", status="ok"),
        lambda t: t.called_tool("x", count=-1),
        lambda t: t.tool_order(),
        lambda t: t.not_event("tool_call"),
        lambda t: t.max_cost("1"),
        lambda t: t.max_tokens(float("inf")),
        lambda t: t.output_equals(re.compile("x")),
        lambda t: t.output_matches("("),
        lambda t: t.output_matches({"type": "text"}),
        lambda t: t.file_changed("/etc/passwd"),
        lambda t: t.file_deleted("a/../../b"),
        lambda t: t.not_in_diff(re.compile(b"x")),
    ],
)
def test_a_bad_argument_is_refused_on_its_line(mistake):
    checker = Checker()
    with pytest.raises((TypeError, ValueError)):
        mistake(checker)
    assert not checker.sent


@pytest.mark.parametrize(
    ("canonical", "own_names"),
    {
        "shell": ["Bash", "bash", "exec_command", "command_execution", "run_shell_command"],
        "file_read": ["Read", "fs_read", "fs.read", "read_file"],
        "file_write": ["Write", "fs_write"],
        "file_edit": ["Edit", "MultiEdit", "NotebookEdit", "apply_patch", "file_change"],
        "web_fetch": ["WebFetch", "web.fetch"],
        "web_search": ["WebSearch"],
        "glob": ["Glob"],
        "grep": ["Grep"],
        "list_dir": ["LS"],
        "agent_task": ["Task"],
        "unknown": ["get_weather", "TaskList", "mcp__files__read"],
    }.items(),
)
def test_tools_get_their_canonical_name(canonical, own_names):
    assert {to_proto(call(name)).canonical for name in own_names} == {canonical}


def test_an_event_comes_back_as_it_was_sent():
    event = Event("action.called", name="run", call_id="1", input={"n": [0]}, output=False, canonical="shell")
    assert from_proto(to_proto(event)) == event
    assert from_proto(to_proto({"type": "message", "text": "a\ud800"})) == Event(
        "message", role="assistant", text="a\ufffd"
    )


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ("message", "proveout.Event or a mapping"),
        ({"text": "hi"}, "has no type"),
        ({"type": "tool_call"}, "action.called"),
        ({"type": "action.called"}, "needs a name"),
        ({"type": "action.called", "name": "x", "args": {}}, "input.*not 'args'"),
        ({"type": "action.called", "name": "x", "status": "error"}, "failed"),
        ({"type": "action.result", "status": "error"}, "failed"),
        ({"type": "action.result", "call_id": 1}, "call_id must be text"),
    ],
)
def test_a_bad_event_is_refused(event, message):
    with pytest.raises((TypeError, ValueError), match=message):
        to_proto(event)
