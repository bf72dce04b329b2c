import base64
import contextlib
import gzip
import json
import math
import random
import zlib

import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proveout_core import MAX_OTLP_PAYLOAD, decode_spans
from tests.support.otlp import as_json, payload, pool_of, request, span

fields = st.fixed_dictionaries
text = st.text(max_size=12)


def few(items, **options):
    return st.lists(items, max_size=3, **options)


def pairs(values):
    return few(fields({"key": text, "value": values}), unique_by=lambda pair: pair["key"])


any_values = st.recursive(
    fields({"string_value": st.text()})
    | fields({"int_value": st.integers(-(2**63), 2**63 - 1)})
    | fields({"double_value": st.floats()})
    | fields({"bool_value": st.booleans()})
    | fields({"bytes_value": st.binary()})
    | st.just({}),
    lambda inner: (
        fields({"array_value": fields({"values": few(inner)})})
        | fields({"kvlist_value": fields({"values": pairs(inner)})})
    ),
    max_leaves=5,
)
times = st.integers(0, 2**64 - 1)
spans = fields(
    {
        "trace_id": st.integers(1, 2**128 - 1).map(lambda number: number.to_bytes(16)),
        "name": text,
        "start_time_unix_nano": times,
        "attributes": pairs(any_values),
    },
    optional={
        "parent_span_id": st.integers(1000, 2**64 - 1).map(lambda number: number.to_bytes(8)),
        "end_time_unix_nano": times,
        "status": fields({"code": st.integers(0, 2), "message": text}),
        "kind": st.integers(0, 5),
        "flags": st.integers(0, 2**32 - 1),
        "events": few(fields({"name": text, "time_unix_nano": times})),
    },
)
scopes = fields({"spans": st.lists(spans, min_size=1, max_size=3), "scope": fields({"name": text})})
resources = fields({"scope_spans": st.lists(scopes, min_size=1, max_size=2), "schema_url": text})


@st.composite
def requests(draw):
    message = ExportTraceServiceRequest(resource_spans=draw(st.lists(resources, min_size=1, max_size=2)))
    for number, one in enumerate(all_spans(message), 1):
        one.span_id = number.to_bytes(8)
    return message


def all_spans(message):
    return [
        one for resource in message.resource_spans for scope in resource.scope_spans for one in scope.spans
    ]


def plain(value):
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: plain(pair.value) for pair in value.kvlist_value.values}
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case "double_value" if not math.isfinite(value.double_value):
            return json.dumps(value.double_value)
        case name:
            return getattr(value, name)


def expected(message):
    """Attributes are compared as repr, which tells 1, 1.0 and True apart."""
    return [
        {
            "trace_id": one.trace_id.hex(),
            "span_id": one.span_id.hex(),
            "parent_id": one.parent_span_id.hex(),
            "name": one.name,
            "start_unix_nano": one.start_time_unix_nano,
            "end_unix_nano": one.end_time_unix_nano,
            "failed": one.status.code == 2,
            "attributes": repr({pair.key: plain(pair.value) for pair in one.attributes}),
        }
        for one in sorted(all_spans(message), key=lambda one: one.start_time_unix_nano)
    ]


def decoded(data, **encoding):
    selected = pool_of(data, **encoding).select()
    for one in selected:
        one["attributes"] = repr(json.loads(one.pop("attributes_json")))
        del one["kind"], one["call_id"]
    return selected


def json_span(members):
    return ('{"resourceSpans": [{"scopeSpans": [{"spans": [{' + members + "}]}]}]}").encode()


@given(requests())
def test_every_encoding_agrees_with_opentelemetry_proto(message):
    binary, wanted = message.SerializeToString(), expected(message)
    assert decoded(binary) == wanted
    assert decoded(gzip.compress(binary), compression="gzip") == wanted
    assert decoded(zlib.compress(binary), compression="deflate") == wanted
    assert decoded(as_json(message), json=True) == wanted
    assert decoded(as_json(message, enums_as_numbers=False), json=True) == wanted
    generic = json_format.MessageToJson(message, preserving_proto_field_name=True, ensure_ascii=False)
    assert decoded(gzip.compress(generic.encode()), json=True, compression="gzip") == wanted


def test_the_published_example_keeps_its_ids(shared_data):
    assert decoded((shared_data / "otlp/trace.json").read_bytes(), json=True) == [
        {
            "trace_id": "5b8efff798038103d269b633813fc60c",
            "span_id": "eee19b7ec3c1b174",
            "parent_id": "eee19b7ec3c1b173",
            "name": "I'm a server span",
            "start_unix_nano": 1544712660000000000,
            "end_unix_nano": 1544712661000000000,
            "failed": False,
            "attributes": repr({"my.span.attr": "some value"}),
        }
    ]


def test_json_takes_numbers_in_either_form_nulls_and_unknown_fields():
    members = """
        "startTimeUnixNano": 1544712660000000001, "endTimeUnixNano": 1.6e18, "parentSpanId": "",
        "status": null, "name": null, "future": {"spans": [[1, {"a": null}]]},
        "attributes": [
            {"value": {"intValue": -9007199254740993}, "key": "a"},
            {"key": "b", "value": {"intValue": "1e3"}},
            {"key": "c", "value": {"doubleValue": 2}},
            {"key": "d", "value": {"doubleValue": "0.5"}},
            {"key": "e", "value": {"bytesValue": "_-8"}}
        ]"""
    (one,) = decoded(json_span(members), json=True)
    assert (one["start_unix_nano"], one["end_unix_nano"]) == (1544712660000000001, 16 * 10**17)
    assert one["attributes"] == repr({"a": -9007199254740993, "b": 1000, "c": 2.0, "d": 0.5, "e": "/+8="})


def test_a_character_cut_in_two_does_not_lose_the_span():
    cut = payload(span(1, "ab€", attributes={"key": "ab€"})).replace("ab€".encode(), b"abc\xe2\x82")
    (one,) = decoded(cut)
    assert (one["name"], one["attributes"]) == ("abc\ufffd", repr({"key": "abc\ufffd"}))
    (one,) = decoded(json_span(r'"name": "cut\ud83d"'), json=True)
    assert one["name"].startswith("cut\ufffd")


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"", "EOF"),
        (b"[]", "expected an object"),
        (b'"secret"', "expected an object"),
        (b"{} {}", "trailing"),
        (b'{"resourceSpans": {}}', "expected an array"),
        (b'{"resourceSpans": ["secret"]}', "expected an object"),
        (json_span('"traceId": "secret"'), "expected an id in hex at line 1"),
        (json_span('"spanId": "abcd"'), "a span id has 2 bytes instead of 8"),
        (json_span('"name": 7'), "expected a string"),
        (json_span('"startTimeUnixNano": -1'), "nanoseconds"),
        (json_span('"startTimeUnixNano": 1.5'), "nanoseconds"),
        (json_span('"attributes": [{"value": {"intValue": "9223372036854775808"}}]'), "64-bit integer"),
        (json_span('"attributes": [{"value": ' + '{"arrayValue": {"values": [' * 100_000), "recursion"),
    ],
    ids=range(13),
)
def test_malformed_json_is_refused_without_being_quoted(data, says):
    with pytest.raises(ValueError, match=says) as refused:
        decode_spans(data, json=True)
    assert "secret" not in str(refused.value)


def test_protobuf_cut_anywhere_is_refused():
    whole = payload(span(1, attributes={"key": "value"}), span(2))
    for length in range(1, len(whole)):
        with pytest.raises(ValueError, match="past the end"):
            decode_spans(whole[:length])


@pytest.mark.parametrize("is_json", [False, True])
def test_damaged_payloads_are_refused_or_give_valid_spans(is_json):
    message = request(span(1, attributes={"a": "b"}), span(2, parent=1))
    nested = all_spans(message)[1].attributes.add(key="k").value.kvlist_value.values.add(key="list")
    nested.value.array_value.values.add().double_value = 1.5
    whole = as_json(message) if is_json else message.SerializeToString()
    chance, survived = random.Random(0), 0
    for _ in range(5000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        pool = None
        with contextlib.suppress(ValueError):
            pool = pool_of(bytes(damaged), json=is_json)
        if pool:
            survived += 1
            assert all(isinstance(json.loads(one["attributes_json"]), dict) for one in pool.select())
    assert 0 < survived < 5000


@pytest.mark.parametrize("is_json", [False, True])
def test_attributes_nest_24_levels_and_no_more(is_json):
    def nested(depth):
        deep = span(1)
        value = deep.attributes.add(key="k").value
        for _ in range(depth):
            value = value.kvlist_value.values.add(key="k").value
        value.int_value = 7
        return as_json(request(deep)) if is_json else payload(deep)

    assert decoded(nested(24), json=is_json)[0]["attributes"] == "{'k': " * 25 + "7" + "}" * 25
    with pytest.raises(ValueError, match="more than 24 levels"):
        decode_spans(nested(25), json=is_json)


def test_decompression_stops_at_the_limit():
    bomb = gzip.compress(bytes(MAX_OTLP_PAYLOAD // 8)) * 8 * 1000
    with pytest.raises(OverflowError, match="more than 64 MiB"):
        decode_spans(bomb[: MAX_OTLP_PAYLOAD // 2], compression="gzip")


@pytest.mark.parametrize(("compression", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_broken_archive_is_refused(compression, compress):
    data = payload(span(1))
    for broken in (data, compress(data)[:-10]):
        with pytest.raises(ValueError, match="cannot be decompressed"):
            decode_spans(broken, compression=compression)


def test_the_number_of_spans_in_a_payload_is_limited():
    with pytest.raises(OverflowError, match="more than 500000 spans"):
        decode_spans(payload({}) * 500_001)
