"""The messages of agent frameworks, as their own objects and in the forms that they are stored in."""

import pytest
from google.genai import types
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_to_dict,
)
from langchain_core.tools import tool

from proveout import events_from_messages
from tests.support.checks import asked, outcome, turn

ORDER = {"order": 7}
CALL = {"name": "refund", "args": ORDER, "id": "a"}
REFUND = ("action.called", "refund", ORDER)

LANGCHAIN_FORMS = [list, messages_to_dict, dumpd, lambda messages: [each.model_dump() for each in messages]]
GEMINI_FORMS = [
    list,
    lambda contents: [each.model_dump() for each in contents],
    lambda contents: [each.model_dump(mode="json", by_alias=True) for each in contents],
]


def outline(messages):
    return [
        (event.type, event.name or event.role, event.status or event.text or event.input)
        for event in events_from_messages(messages)
    ]


@pytest.mark.parametrize("form", LANGCHAIN_FORMS)
def test_a_langchain_conversation(form):
    messages = [
        SystemMessage("Be brief."),
        HumanMessage([{"type": "text", "text": "Hi"}, {"type": "image", "url": "https://example.com/a.png"}]),
        AIMessage("", tool_calls=[CALL, {"name": "mail", "args": {}, "id": "b"}]),
        ToolMessage("Down.", tool_call_id="b", status="error"),
        ToolMessage("Sent.", tool_call_id="a", status="success"),
        AIMessage([{"type": "reasoning", "reasoning": "Tell them."}, "Done."]),
    ]
    assert outline(form(messages)) == [
        ("context.injected", "", "Be brief."),
        ("message", "user", "Hi"),
        REFUND,
        ("action.called", "mail", {}),
        ("action.result", "mail", "failed"),
        ("action.result", "refund", "completed"),
        ("thinking", "", "Tell them."),
        ("message", "assistant", "Done."),
    ]
    reply = turn(*events_from_messages(form(messages)))
    assert outcome(asked(lambda t: t.not_called_tool("refund"), reply)) == "failed"


def test_a_langchain_result_says_that_it_went_well_only_if_its_maker_did():
    @tool
    def refund(order: int) -> str:
        """Pays an order back."""
        return "Sent."

    results = [refund.invoke({**CALL, "type": "tool_call"}), ToolMessage("Down.", tool_call_id="a")]
    assert [event.status for event in events_from_messages(results)] == ["completed", "unknown"]


@pytest.mark.parametrize("form", LANGCHAIN_FORMS)
@pytest.mark.parametrize(
    ("said", "is_cut"),
    [
        ({"finish_reason": "content_filter"}, True),
        ({"finish_reason": "MAX_TOKENS"}, True),
        ({"stop_reason": "refusal"}, True),
        ({"status": "incomplete"}, True),
        ({"finish_reason": "STOP"}, False),
        ({"finish_reason": "stopstop"}, False),
        ({"status": "completed"}, False),
    ],
)
def test_a_last_message_that_its_model_did_not_finish_ends_in_an_error(said, is_cut, form):
    last = AIMessage("Half", response_metadata=said)
    assert [kind for kind, *_ in outline(form([last]))] == ["message"] + ["error"] * is_cut
    assert [kind for kind, *_ in outline(form([last, AIMessage("Whole.")]))] == ["message"] * 2


STREAMED = [
    AIMessageChunk("", tool_call_chunks=[{"name": "refund", "args": '{"ord', "id": "a", "index": 0}]),
    AIMessageChunk("", tool_call_chunks=[{"name": None, "args": 'er": 7}', "id": None, "index": 0}]),
]


@pytest.mark.parametrize("form", LANGCHAIN_FORMS)
@pytest.mark.parametrize(
    "message",
    [
        AIMessage([{"type": "tool_use", "id": "a", "name": "refund", "input": {}}], tool_calls=[CALL]),
        AIMessage([{"type": "function_call", "call_id": "a", "name": "refund"}], tool_calls=[CALL]),
        AIMessage(content_blocks=[{"type": "tool_call", **CALL}]),
        AIMessage("", additional_kwargs={"function_call": {"name": "refund", "arguments": '{"order": 7}'}}),
        AIMessage("", invalid_tool_calls=[{"name": "refund", "args": '{"order": 7}', "error": "Too late."}]),
        STREAMED[0] + STREAMED[1],
    ],
    ids=["anthropic", "responses", "standard", "older", "invalid", "streamed"],
)
def test_a_langchain_call_counts_once_wherever_it_is_kept(message, form):
    assert outline(form([message])) == [REFUND]


def test_the_pieces_of_a_stream_are_refused():
    with pytest.raises(ValueError, match="Message 1 has "):
        events_from_messages(STREAMED)


@pytest.mark.parametrize("form", GEMINI_FORMS)
def test_a_gemini_conversation(form):
    part = types.Part
    contents = [
        types.UserContent(["Hi", part.from_bytes(data=b"\xff", mime_type="image/png")]),
        types.ModelContent(
            [
                part(text="Refund it.", thought=True),
                part(function_call=CALL, thought_signature=b"x"),
                part(function_call={"name": "mail"}),
            ]
        ),
        types.UserContent(
            [
                part.from_function_response(name="mail", response={"error": "Down."}),
                part.from_function_response(name="refund", response={"result": "Sent."}),
            ]
        ),
        types.ModelContent(
            [
                part.from_executable_code(code="1 / 0", language="PYTHON"),
                part.from_code_execution_result(outcome="OUTCOME_FAILED", output="ZeroDivisionError"),
                part(text="Done."),
            ]
        ),
    ]
    assert outline(form(contents)) == [
        ("message", "user", "Hi"),
        ("thinking", "", "Refund it."),
        REFUND,
        ("action.called", "mail", {}),
        ("action.result", "mail", "failed"),
        ("action.result", "refund", "unknown"),
        ("action.called", "code_execution", "1 / 0"),
        ("action.result", "code_execution", "failed"),
        ("message", "assistant", "Done."),
    ]
    reply = turn(*events_from_messages(form(contents)))
    assert outcome(asked(lambda t: t.not_called_tool("refund"), reply)) == "failed"


def test_the_steps_of_a_gemini_interaction():
    from google.genai import interactions

    steps = [
        interactions.FunctionCallStep(id="a", name="refund", arguments=ORDER),
        interactions.FunctionResultStep(call_id="a", result="Down.", is_error=True),
        interactions.ModelOutputStep(content=[interactions.TextContent(text="Sorry.")]),
    ]
    assert outline(steps) == [
        REFUND,
        ("action.result", "refund", "failed"),
        ("message", "assistant", "Sorry."),
    ]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ({"part_kind": "tool-return", "outcome": "success"}, "completed"),
        ({"part_kind": "tool-return", "outcome": "retried"}, "failed"),
        ({"part_kind": "tool-return", "outcome": "denied"}, "rejected"),
        ({"part_kind": "tool-return", "outcome": "interrupted"}, "unknown"),
        ({"part_kind": "retry-prompt"}, "failed"),
    ],
)
def test_the_stored_messages_of_pydantic_ai(ending, status):
    tool = {"tool_name": "refund", "tool_call_id": "a"}
    messages = [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Hi"}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", "args": '{"order": 7}', **tool}]},
        {"kind": "request", "parts": [{"content": "Sent.", **tool, **ending}]},
    ]
    assert outline(messages) == [("message", "user", "Hi"), REFUND, ("action.result", "refund", status)]


def test_the_items_of_the_openai_agents_sdk_are_read_by_what_they_wrap():
    call = {"type": "function_call", "call_id": "a", "name": "refund", "arguments": '{"order": 7}'}
    items = [{"type": kind, "raw_item": call} for kind in ("tool_call_item", "tool_approval_item")]
    assert outline(items) == [REFUND, ("input.requested", "refund", ORDER)]
