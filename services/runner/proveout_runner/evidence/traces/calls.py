"""Gives each tool span the input and output of its call."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from proveout_common.results.steps import steps_of
from proveout_protos.model_pb2 import Phase, Span, Turn
from proveout_runner.evidence.timeline import turn_lengths

_LONGEST_TEXT = 4000


@dataclass
class _Call:
    # Of its turn, with the way to the agent and back.
    start: float
    end: float
    input: str
    output: str


def attach_calls(
    spans: Iterable[Span],
    turns: Sequence[Turn],
    began: float,
    mask: Callable[[str], str],
    phases: Iterable[Phase] = (),
) -> None:
    """Sets the input and output of each span that has a call id.

    `spans` are in start order, and `began` is the Unix time from which the turns' times count.
    Text is masked before it is cut, since half a secret would not be recognised afterwards.
    """
    by_id: defaultdict[str, list[Span]] = defaultdict(list)
    for span in spans:
        if span.call_id:
            by_id[span.call_id].append(span)
    if not by_id:
        return
    calls = _calls_by_id(turns, turn_lengths(turns, phases))
    for call_id, claimants in by_id.items():
        for span, call in _pairs(claimants, calls[call_id], began):
            span.input = mask(_text(call.input))[:_LONGEST_TEXT]
            span.output = mask(_text(call.output))[:_LONGEST_TEXT]


def _calls_by_id(turns: Sequence[Turn], lengths: Sequence[float]) -> defaultdict[str, list[_Call]]:
    calls: defaultdict[str, list[_Call]] = defaultdict(list)
    for turn, steps, length in zip(turns, steps_of(turns), lengths, strict=True):
        in_turn: dict[str, _Call] = {}
        end = turn.start + length
        for step in steps:
            if step.is_call or (step.is_result and not step.call):
                result = step.event if step.is_result else step.result
                # An agent may report a call and its result as one event.
                output = (result.output_json or json.dumps(result.text)) if result else step.event.output_json
                in_turn.setdefault(step.event.call_id, _Call(turn.start, end, step.event.input_json, output))
        for call_id, call in in_turn.items():
            calls[call_id].append(call)
    return calls


def _pairs(spans: Sequence[Span], calls: Sequence[_Call], began: float) -> Iterable[tuple[Span, _Call]]:
    """Pairs spans with the calls that share their id. One that cannot be placed gets nothing, not a guess."""
    if len(calls) == 1:
        return ((span, calls[0]) for span in spans)
    # Order is trusted before time, since a remote agent's clock may differ from this one.
    if len(calls) == len(spans):
        return zip(spans, calls, strict=True)
    pairs = []
    for span in spans:
        start = span.start_unix_nano / 1e9 - began
        during = [call for call in calls if call.start <= start <= call.end]
        if len(during) == 1:
            pairs.append((span, during[0]))
    return pairs


def _text(value_json: str) -> str:
    """A string is shown as itself, and any other value as JSON."""
    if not value_json.startswith('"'):
        return value_json
    try:
        text: str = json.loads(value_json)
    except ValueError:
        return value_json
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
