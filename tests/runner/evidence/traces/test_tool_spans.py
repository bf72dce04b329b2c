import json

from proveout_protos.model_pb2 import Span, Turn
from proveout_runner.evidence.traces.calls import attach_calls

BEGAN = 1_700_000_000


def turn(start, **calls):
    made = Turn(start=start, duration=5)
    for call_id, (given, output) in calls.items():
        made.reply.events.add(type="action.called", call_id=call_id, input_json=json.dumps(given))
        if output is not None:
            made.reply.events.add(type="action.result", call_id=call_id, output_json=json.dumps(output))
    return made


def attached(turns, *starts_and_ids, mask=str):
    spans = [Span(call_id=id, start_unix_nano=(BEGAN + start) * 10**9) for start, id in starts_and_ids]
    attach_calls(spans, turns, BEGAN, mask)
    return [(span.input, span.output) for span in spans]


def test_a_span_gets_its_calls_input_and_output():
    turns = [turn(0, a=({"city": "Oslo"}, "rain\nall day"), unanswered=([1], None))]
    assert attached(turns, (1, "a"), (2, "unanswered"), (3, "unknown"), (4, "")) == [
        ('{"city": "Oslo"}', "rain\nall day"),
        ("[1]", ""),
        ("", ""),
        ("", ""),
    ]


def test_an_id_that_turns_repeat_is_paired_in_order_whatever_the_agents_clock_says():
    turns = [turn(0, a=("first", "1")), turn(10, a=("second", "2"))]
    assert attached(turns, (11, "a"), (21, "a")) == [("first", "1"), ("second", "2")]


def test_when_spans_are_missing_time_decides_and_nothing_is_guessed():
    turns = [turn(start, a=(f"at {start}", "")) for start in (0, 10, 20, 22)]
    assert attached(turns, (11, "a"), (17, "a"), (23, "a")) == [("at 10", ""), ("", ""), ("", "")]


def test_text_is_masked_and_then_cut_at_4000_characters():
    turns = [turn(0, a=("é" * 5000, "x" * 3995 + "secret-key" + "y" * 100))]
    assert attached(turns, (1, "a"), mask=lambda text: text.replace("secret-key", "***")) == [
        ("é" * 4000, "x" * 3995 + "***yy")
    ]


def test_a_lone_surrogate_in_an_output_is_replaced():
    assert attached([turn(0, a=("", "cut\ud83d"))], (1, "a")) == [("", "cut\ufffd")]


def test_a_call_may_carry_its_own_output():
    one = Turn()
    one.reply.events.add(type="action.called", call_id="a", input_json="1", output_json="2")
    assert attached([one], (1, "a")) == [("1", "2")]
