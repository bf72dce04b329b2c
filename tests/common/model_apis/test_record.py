"""The record of an attempt's model requests: what goes in comes out, and what repeats is stored once."""

import json
import random

import pytest

from proveout_common.model_apis import record as records
from proveout_common.model_apis.record import RecordWriter, unpack
from proveout_protos.model_pb2 import RecordedRequest, RequestRecord


def recorded(bodies, holds_secret=lambda text: False):
    record = RequestRecord()
    writer = RecordWriter(record, holds_secret)
    for body in bodies:
        writer.add(RecordedRequest(), writer.pack(body), {"choices": [len(body)]})
    return record


def step(number):
    return {"role": "tool", "content": f"result {number}\n" + "x" * 200}


def plain(steps):
    return ({"tools": [{"name": "a"}], "messages": list(map(step, range(n)))} for n in range(steps))


def with_a_changing_start(steps):
    return ({"messages": [{"now": n}, *body["messages"]]} for n, body in enumerate(plain(steps)))


def with_a_moving_mark(steps):
    return (
        {"messages": [*body["messages"], step(n) | {"cache": True}]} for n, body in enumerate(plain(steps))
    )


def side_by_side(steps):
    return ({"messages": [step(f"{who} {at}") for at in range(n)]} for n in range(steps) for who in "abc")


def one_growing_prompt(steps):
    texts = ("\n".join(step(at)["content"] for at in range(n)) + "\nThought:" for n in range(steps))
    return ({"messages": [{"role": "user", "content": text}]} for text in texts)


def token_ids(steps):
    return ({"prompt_token_ids": list(range(10_000, 10_000 + 100 * n))} for n in range(steps))


@pytest.mark.parametrize(
    "bodies", [plain, with_a_changing_start, with_a_moving_mark, side_by_side, one_growing_prompt, token_ids]
)
def test_twice_the_conversation_takes_twice_the_space(bodies):
    short, long = recorded(bodies(40)), recorded(bodies(80))
    assert long.ByteSize() < 2.2 * short.ByteSize()
    assert [request for _, request, _ in unpack(long)] == list(bodies(80))


def test_any_bodies_come_out_as_they_went_in():
    draw = random.Random(5)
    lines = ["", 'é"\\n', "\\", *(f"{n} " * 200 for n in range(4))]

    def value():
        text = "\n".join(sorted(draw.choices(lines, k=draw.randrange(8)), reverse=True))
        return draw.choice([None, 1, True, 2.5, "a", [], {"text": text}, text])

    bodies = [
        {
            name: [value() for _ in range(draw.randrange(7))] if draw.random() < 0.7 else value()
            for name in "ab"
        }
        for _ in range(600)
    ]
    record = recorded(bodies)
    assert record.continues
    assert [json.dumps(request) for _, request, _ in unpack(record)] == list(map(json.dumps, bodies))


def test_a_text_with_a_secret_is_kept_in_one_piece():
    assert not recorded(one_growing_prompt(20), lambda text: True).continues


def test_a_full_record_still_lists_each_request(monkeypatch):
    monkeypatch.setattr(records, "LARGEST_RECORD", 1000)
    record = recorded(plain(20))
    *_, (_, last, _) = unpack(record)
    assert record.is_full and len(record.requests) == 20
    assert (last["messages"][0], last["messages"][-1]) == (step(0), None)
