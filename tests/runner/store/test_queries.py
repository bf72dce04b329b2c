import json

import pytest
from google.protobuf.wrappers_pb2 import StringValue

from proveout_protos.checks_pb2 import EvidenceQuery
from proveout_protos.model_pb2 import Check, Evidence
from proveout_runner.store.queries import type_queries

PATTERN = {"proveout:pattern": "(?i)é"}


def stored(kind, arguments_json):
    """A query about turn 0, as protocol 1 had it on the wire."""
    name, arguments = (StringValue(value=text).SerializeToString() for text in (kind, arguments_json))
    query = EvidenceQuery.FromString(name + (arguments and b"\x12" + arguments[1:]))
    query.turn = 0
    return Evidence(checks=[Check(evidence=query)])


@pytest.mark.parametrize(
    ("kind", "arguments", "typed"),
    [
        ("succeeded", {}, {}),
        ("max_tokens", {"limit": 0}, {"limit": 0}),
        ("max_tokens", {"limit": 10**30}, {"limit": 2**64 - 1}),
        ("max_cost", {"limit": 0.5}, {"limit": 0.5}),
        ("output_equals", {"value": None}, {"value_json": "null"}),
        ("output_matches", {"pattern": PATTERN}, {"pattern": "(?i)é"}),
        ("output_matches", {"schema": {}}, {"schema_json": "{}"}),
        ("tool_order", {"names": ["a", PATTERN]}, {"names": [{"literal": "a"}, {"pattern": "(?i)é"}]}),
        ("event_order", {"types": ["message"]}, {"types": ["message"]}),
        (
            "called_tool",
            {"name": "a", "input": [PATTERN], "status": "failed", "count": 0},
            {
                "name": {"literal": "a"},
                "input_json": '[{"proveout:pattern": "(?i)é"}]',
                "status": "failed",
                "count": 0,
            },
        ),
    ],
)
def test_a_query_of_protocol_1_gets_its_typed_form(kind, arguments, typed):
    evidence = stored(kind, json.dumps(arguments))

    type_queries(evidence)

    query = evidence.checks[0].evidence
    assert query.WhichOneof("check") == kind
    assert query.SerializeToString() == EvidenceQuery(turn=0, **{kind: typed}).SerializeToString()


@pytest.mark.parametrize(
    ("kind", "arguments_json"),
    [
        ("", ""),
        ("unheard_of", "{}"),
        ("turn", "{}"),
        ("succeeded", "[]"),
        ("succeeded", "{"),
        ("succeeded", '{"more": 1}'),
        ("max_tokens", '{"limit": -1}'),
        ("called_tool", '{"name": 1}'),
    ],
)
def test_one_that_fits_no_check_is_left_as_it_is(kind, arguments_json):
    evidence = stored(kind, arguments_json)

    type_queries(evidence)

    assert evidence.SerializeToString() == stored(kind, arguments_json).SerializeToString()
