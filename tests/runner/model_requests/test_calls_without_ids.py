"""Joining results to calls where the model gives no ids, or the same id each time."""

import json

import pytest

from proveout_common.model_apis.formats.reading import read_response
from proveout_common.results.steps import steps_of
from proveout_protos.model_pb2 import Evidence
from proveout_protos.requests_pb2 import ModelRequest
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.model_requests.metering import Metering
from proveout_runner.model_requests.reading import Reading

USER = {"role": "user", "parts": [{"text": "Go."}]}
DONE = {"role": "model", "parts": [{"text": "Done."}]}


class Agent:
    def __init__(self, call_id):
        own = {"id": call_id} if call_id else {}
        self.call = {"role": "model", "parts": [{"functionCall": {"name": "poll", "args": {}, **own}}]}
        self.result = {
            "role": "user",
            "parts": [{"functionResponse": {"name": "poll", "response": {}, **own}}],
        }
        self.evidence = Evidence()
        self.metering = Metering(self.evidence, PriceTable({}), lambda text: False, reads_events=True)

    def turn(self, *exchanges):
        """Whether each call of the turn was seen to run."""
        turn = self.evidence.turns.add(index=len(self.evidence.turns), message="Go.")
        for *contents, said in exchanges:
            body = {"contents": contents, "tools": [{"functionDeclarations": [{"name": "poll"}]}]}
            entry = self.metering.begin(ModelRequest(api="gemini", body=json.dumps(body).encode()), 0)
            answer = read_response("gemini", {"candidates": [{"content": said, "finishReason": "STOP"}]})
            self.metering.end(entry, Reading(answer, None, False))
        self.metering.give_events(turn)
        assert not turn.reply.observed.doubt
        return [not step.is_unconfirmed for step in steps_of(self.evidence.turns)[-1] if step.is_call]


@pytest.fixture(params=["", "call_0"])
def agent(request):
    return Agent(request.param)


def test_a_repeated_call_needs_a_result_of_its_own(agent):
    call, pair = agent.call, [agent.call, agent.result]
    assert agent.turn([USER, call], [USER, *pair, call], [USER, *pair, *pair, call]) == [True, True, False]


def test_an_example_is_no_result_of_a_blocked_call(agent):
    shots = [USER, agent.call, agent.result, DONE]
    assert agent.turn([*shots, USER, agent.call], [*shots, USER, DONE]) == [False]


def test_an_agent_with_no_history_makes_the_same_call_in_each_turn(agent):
    exchanges = [USER, agent.call], [USER, agent.call, agent.result, DONE]
    assert [agent.turn(*exchanges), agent.turn(exchanges[0]), agent.turn(*exchanges)] == [
        [True],
        [False],
        [True],
    ]


def test_one_of_two_twins_is_blocked(agent):
    pair = [agent.call, agent.result]
    ran = agent.turn(
        [USER, agent.call], [USER, agent.call], [USER, *pair, agent.call], [USER, *pair, *pair, DONE]
    )
    assert sorted(ran) == [False, True, True]
