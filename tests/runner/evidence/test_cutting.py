import json

import pytest

from proveout_common.text.truncation import has_gap
from proveout_protos.model_pb2 import Command, Event, Evidence, Reply, Turn
from proveout_runner.evidence.rewriting import cut_long_values

LIMIT = 256 * 1024


def test_values_up_to_the_limit_are_kept_however_many():
    evidence = Evidence(log=["é" * (LIMIT // 2)] * 3)
    cut_long_values(evidence)
    assert evidence.log == ["é" * (LIMIT // 2)] * 3


@pytest.mark.parametrize("character", ["x", "é", "語", "😀"])
def test_a_long_value_keeps_its_ends_and_says_its_real_size(character):
    text = f"head{character * LIMIT}tail!"
    evidence = Evidence(turns=[Turn(reply=Reply(text=text))], commands=[Command(argv=["short", text])])
    cut_long_values(evidence)
    cut = evidence.turns[0].reply.text
    assert evidence.commands[0].argv == ["short", cut]
    assert LIMIT - 200 < len(cut.encode()) <= LIMIT
    head, dropped, size, tail = cut.split("\n")
    assert text.startswith(head) and text.endswith(tail)
    assert str(len(text.encode())) in size
    assert str(len(text.encode()) - len(head.encode()) - len(tail.encode())) in dropped
    assert has_gap(cut)
    cut_long_values(evidence)
    assert evidence.turns[0].reply.text == cut


def test_json_keeps_its_structure_when_its_strings_are_what_is_long():
    event = Event(input_json=json.dumps({"path": "a.txt", "old": "\0" * LIMIT, "new": '"é\ud800' * LIMIT}))
    cut_long_values(event)
    value = json.loads(event.input_json)
    assert len(event.input_json.encode()) <= LIMIT
    assert value["path"] == "a.txt"
    assert has_gap(value["old"]) and has_gap(value["new"])


@pytest.mark.parametrize(
    "value", [list(range(LIMIT)), {str(n): '"' for n in range(LIMIT // 8)}, "\n" * LIMIT]
)
def test_any_long_json_stays_json_of_its_type(value):
    event = Event(output_json=json.dumps(value))
    cut_long_values(event)
    assert len(event.output_json.encode()) <= LIMIT
    assert type(json.loads(event.output_json)) is type(value)
    assert has_gap(event.output_json)
