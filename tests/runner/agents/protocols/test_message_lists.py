import gzip
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proveout import Event, events_from_messages
from proveout._sdk.reply import to_proto
from proveout_common.model_apis.client import read_completion
from proveout_runner.agents.chat import reply_of
from proveout_runner.agents.http import read_reply
from tests.support.checks import asked, outcome, turn


def said(text, role="assistant"):
    return Event("message", role=role, text=text)


def called(call_id, name, given):
    return Event("action.called", call_id=call_id, name=name, input=given)


def result(call_id, name, output, status="unknown"):
    return Event("action.result", call_id=call_id, name=name, output=output, status=status)


def function_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def test_chat_completions_results_are_joined_by_id_in_any_order():
    calls = [function_call("a", "weather", '{"city": "Oslo"}'), function_call("b", "clock", "")]
    assert events_from_messages(
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]},
            {"role": "assistant", "content": None, "reasoning_content": "Look it up.", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "noon"}]},
            {"role": "tool", "tool_call_id": "a", "content": "down", "status": "error"},
            {"role": "assistant", "content": None, "refusal": "I cannot say."},
        ]
    ) == [
        Event("context.injected", text="Be brief."),
        said("Hi", "user"),
        Event("thinking", text="Look it up."),
        called("a", "weather", {"city": "Oslo"}),
        called("b", "clock", {}),
        result("b", "clock", "noon"),
        result("a", "weather", "down", "failed"),
        said("I cannot say."),
    ]


def test_the_older_function_messages_are_joined_by_name():
    assert events_from_messages(
        [
            {"role": "assistant", "function_call": {"name": "add", "arguments": "[1, 2]"}},
            {"role": "function", "name": "add", "content": "3"},
        ]
    ) == [called("", "add", [1, 2]), result("", "add", "3")]


@pytest.mark.parametrize("arguments", ['{"city": "Os', "not json", "[" * 100_000], ids=len)
def test_broken_arguments_are_kept_as_text(arguments):
    [event] = events_from_messages(
        [{"role": "assistant", "tool_calls": [function_call("a", "f", arguments)]}]
    )
    assert event == called("a", "f", arguments)


def test_responses_items_as_the_sdks_objects():
    from openai.types import responses

    search = {"type": "search", "query": "oslo"}
    items = [
        responses.ResponseReasoningItem(
            id="r", type="reasoning", summary=[{"type": "summary_text", "text": "Search."}]
        ),
        responses.ResponseFunctionWebSearch(id="w", type="web_search_call", status="failed", action=search),
        responses.ResponseFunctionToolCall(
            type="function_call", id="fc", call_id="c", name="weather", arguments="{}", status="completed"
        ),
        {"type": "function_call_output", "call_id": "c", "output": "rain"},
        {"type": "mcp_call", "id": "m", "name": "roll", "arguments": '{"n": 2}', "error": "no dice"},
        {"type": "custom_tool_call", "call_id": "p", "name": "python", "input": "1"},
        {"type": "mcp_approval_request", "id": "q", "name": "pay", "arguments": "{}"},
        responses.ResponseOutputMessage(
            id="o",
            type="message",
            role="assistant",
            status="completed",
            content=[{"type": "output_text", "text": "Rain.", "annotations": []}],
        ),
    ]
    assert events_from_messages(items) == [
        Event("thinking", text="Search."),
        called("w", "web_search", search),
        result("w", "web_search", None, "failed"),
        called("c", "weather", {}),
        result("c", "weather", "rain"),
        called("m", "roll", {"n": 2}),
        result("m", "roll", "no dice", "failed"),
        called("p", "python", "1"),
        Event("input.requested", call_id="q", name="pay", input={}),
        said("Rain."),
    ]


def test_a_chat_completions_message_as_the_sdks_object():
    from openai.types.chat import ChatCompletionMessage

    message = ChatCompletionMessage(role="assistant", tool_calls=[function_call("a", "ls", '{"path": "."}')])
    assert events_from_messages([message]) == [called("a", "ls", {"path": "."})]


def test_anthropic_blocks_as_the_sdks_objects_inside_a_plain_message():
    from anthropic import types

    refused = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    blocks = [
        types.ThinkingBlock(type="thinking", thinking="Read it.", signature="x"),
        types.RedactedThinkingBlock(type="redacted_thinking", data="x"),
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "a"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": refused},
        types.TextBlock(type="text", text="One mo"),
        types.TextBlock(type="text", text="ment."),
        types.ToolUseBlock(type="tool_use", id="t", name="Read", input={"path": "a"}),
    ]
    answer = [
        {"type": "tool_result", "tool_use_id": "t", "is_error": True, "content": "No such file."},
        {"type": "text", "text": "Go on."},
    ]
    assert events_from_messages(
        [{"role": "assistant", "content": blocks}, {"role": "user", "content": answer}]
    ) == [
        Event("thinking", text="Read it."),
        called("s", "web_search", {"query": "a"}),
        result("s", "web_search", refused, "failed"),
        said("One moment."),
        called("t", "Read", {"path": "a"}),
        result("t", "Read", "No such file.", "failed"),
        said("Go on.", "user"),
    ]


def test_every_recorded_airline_run_is_read_whole(shared_data):
    runs = json.loads(gzip.decompress((shared_data / "tau-bench/gpt-4o-airline.json.gz").read_bytes()))
    counts = Counter()
    for run in runs:
        events = events_from_messages(run["traj"], failed=lambda text: text.startswith("Error"))
        counts.update((event.type, event.status) for event in map(to_proto, events))
        answers = [message["name"] for message in run["traj"] if message["role"] == "tool"]
        assert [event.name for event in events if event.type == "action.result"] == answers
    errors = sum(m["role"] == "tool" and m["content"].startswith("Error") for r in runs for m in r["traj"])
    assert counts["action.called", ""] == 1164
    assert counts["action.result", "failed"] == errors > 0
    assert counts["action.result", "completed"] == 1164 - errors


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ("Hello", "takes a list of messages"),
        ({"role": "user"}, "takes a list of messages"),
        ([{"role": "user"}, "Hello"], "Message 1 must be a mapping"),
        ([{"choices": []}], "Message 0 has neither a role nor a type"),
    ],
)
def test_what_is_no_list_of_messages_is_refused(messages, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        events_from_messages(messages)


def assistant(**fields):
    return {"role": "assistant", **fields}


@pytest.mark.parametrize(
    "message",
    [
        {"type": "ToolCallRequestEvent", "content": [{"name": "refund", "arguments": "{}"}]},
        {"type": "assistant", "message": assistant(content=[{"type": "tool_use", "name": "refund"}])},
        {"type": "agent_call", "tool": "refund"},
        {"type": "item_reference", "id": "fc_1"},
        function_call("a", "refund", "{}"),
        {"role": "tool-call", "content": "refund(order=7)"},
        assistant(content=[{"type": "tool-call", "toolName": "refund"}]),
        assistant(content=[{"name": "refund", "input": {}}]),
        assistant(content=[object]),
        assistant(content="", toolCalls=[{"name": "refund"}]),
        assistant(blocks=[{"block_type": "tool_call", "tool_name": "refund"}]),
        assistant(tool_calls=json.dumps([function_call("a", "refund", "{}")])),
        assistant(tool_calls=["refund"]),
        assistant(tool_calls=[{"toolName": "refund"}]),
        {"role": "model", "parts": [{"text": "Done.", "action_call": {"name": "refund"}}]},
        {"kind": "response", "parts": [{"part_kind": "remote-call", "tool_name": "refund"}]},
    ],
    ids=str,
)
def test_a_message_that_is_not_understood_is_refused(message):
    with pytest.raises(ValueError, match=r"Message 1 has .* may hold a tool call"):
        events_from_messages([{"role": "user", "content": "Hi"}, message])


def test_a_models_answer_with_an_unknown_block_keeps_its_text_and_proves_no_absence():
    blocks = [{"type": "text", "text": "Done."}, {"type": "remote_action", "name": "refund"}]
    reply = reply_of(
        read_completion("messages", {"content": blocks, "stop_reason": "end_turn"}), structured=False
    )
    assert (reply.text, reply.reports_events) == ("Done.", False)


ERROR = "An error occurred"
CHAT_CALL = assistant(tool_calls=[function_call("a", "refund", "{}")])
BLOCK_CALL = assistant(content=[{"type": "tool_use", "id": "a", "name": "refund", "input": {}}])
ITEM_CALL = {"type": "function_call", "call_id": "a", "name": "refund", "arguments": "{}"}
SHELL_CALL = {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}}
BEDROCK_CALL = assistant(content=[{"toolUse": {"toolUseId": "a", "name": "refund", "input": {}}}])


def tool_block(**more):
    return {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "a", "content": ERROR, **more}],
    }


def bedrock_result(**more):
    return {
        "role": "user",
        "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": ERROR}], **more}}],
    }


def shell_output(**ending):
    return {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": "", "outcome": ending}]}


UNSAID = [
    [CHAT_CALL, {"role": "tool", "tool_call_id": "a", "content": ERROR}],
    [ITEM_CALL, {"type": "function_call_output", "call_id": "a", "output": ERROR, "status": "completed"}],
    [BLOCK_CALL, tool_block()],
    [BEDROCK_CALL, bedrock_result()],
]


@pytest.mark.parametrize("messages", UNSAID)
def test_a_result_that_does_not_say_whether_it_failed_settles_no_check(messages):
    def answers(events):
        checks = (lambda t: t.no_failed_actions(), lambda t: t.called_tool("refund", status="completed"))
        return [asked(make, turn(*events)) for make in checks]

    for check in answers(events_from_messages(messages)):
        assert outcome(check) == "unavailable" and "failed=" in check.seen
    for words, expected in ((ERROR, "failed"), ("Traceback", "passed")):
        events = events_from_messages(messages, failed=lambda text: words in text)  # noqa: B023
        assert list(map(outcome, answers(events))) == [expected] * 2
    deployed = read_reply("application/json", json.dumps({"messages": messages}).encode())
    assert deployed.events[-1].status == "unknown"


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([CHAT_CALL, {"role": "tool", "tool_call_id": "a", "content": "", "is_error": False}], "passed"),
        ([BLOCK_CALL, tool_block(is_error=False)], "passed"),
        ([BLOCK_CALL, tool_block(is_error=True)], "failed"),
        ([BEDROCK_CALL, bedrock_result(status="success")], "passed"),
        ([BEDROCK_CALL, bedrock_result(status="error")], "failed"),
        ([SHELL_CALL, shell_output(type="exit", exit_code=0)], "passed"),
        ([SHELL_CALL, shell_output(type="exit", exit_code=2)], "failed"),
        ([SHELL_CALL, shell_output(type="timeout")], "failed"),
        ([{"type": "mcp_call", "id": "m", "name": "roll", "arguments": "{}", "output": "4"}], "passed"),
    ],
)
def test_a_result_that_says_how_it_ended_is_believed(messages, expected):
    assert outcome(asked(lambda t: t.no_failed_actions(), turn(*events_from_messages(messages)))) == expected


_KEYS = "content tool_calls function function_call arguments name id call_id text output status summary role"
_TYPES = "text message reasoning thinking tool_use tool_result function_call mcp_call function_call_output"
_types = st.sampled_from(_TYPES.split())
_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.sampled_from(["assistant", "tool"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.builds(
            lambda kind, fields: {**fields, "type": kind},
            _types,
            st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=4),
        )
    ),
    max_leaves=8,
)


@settings(derandomize=True)
@given(_types, st.dictionaries(st.sampled_from(_KEYS.split()), _values))
def test_a_malformed_message_gives_valid_events_or_is_refused(kind, fields):
    try:
        events = events_from_messages([{**fields, "type": kind}])
    except ValueError as error:
        assert str(error).startswith("Message 0 has ")
    else:
        assert [to_proto(event).type for event in events] == [event.type for event in events]
