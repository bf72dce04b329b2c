"""Matchers and checks on evidence compare text in one normal form, and fold its case in full."""

import json
import re
import unicodedata
from typing import Literal

import pydantic
import pytest

from proveout.expect import equals, excludes, includes, matches, schema, similarity
from proveout_protos.model_pb2 import CHANGE_KIND_ADDED, Diff, FileChange
from tests.support.checks import asked, call, checked, outcome, turn


def forms(word):
    composed, decomposed = (unicodedata.normalize(form, word) for form in ("NFC", "NFD"))
    assert composed != decomposed
    return [(composed, decomposed), (decomposed, composed)]


PAIRS = [pair for word in ("café", "한국", "Việt") for pair in forms(word)]


def added(path, line):
    patch = f"diff --git a/{path} b/{path}\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"
    diff = Diff(patch_sha256="patch", files=[FileChange(path=path, change=CHANGE_KIND_ADDED)])
    return {"diff": diff, "blobs": {"patch": patch.encode()}}


@pytest.mark.parametrize(("said", "wanted"), PAIRS, ids=ascii)
def test_matchers_take_composed_and_decomposed_letters_as_the_same(said, wanted):
    for value, matcher in [
        (said, equals(wanted)),
        ({said: [said]}, equals({wanted: [wanted]})),
        ({said}, equals({wanted})),
        (f"a {said}!", includes(wanted)),
        ([said], includes(wanted)),
        ({said: 1}, includes(wanted)),
        ([{"name": said}], includes({"name": wanted})),
        (said, matches(f"^{wanted}$")),
        (said, similarity(wanted)),
        (json.dumps({said: said}), schema({"required": [wanted], "additionalProperties": {"const": wanted}})),
    ]:
        assert outcome(checked(value, matcher)) == "passed", matcher
    assert outcome(checked(said, excludes(wanted))) == "failed"


@pytest.mark.parametrize(("said", "wanted"), PAIRS, ids=ascii)
def test_checks_on_evidence_take_them_as_the_same(said, wanted):
    reply = turn(call(said, {said: said}), text=said)
    for make in [
        lambda t: t.message_includes(wanted),
        lambda t: t.message_includes(re.compile(wanted)),
        lambda t: t.output_equals(wanted),
        lambda t: t.output_matches(wanted),
        lambda t: t.output_matches({"enum": [wanted]}),
        lambda t: t.called_tool(wanted, input={wanted: wanted}),
        lambda t: t.called_tool(wanted, input=wanted),
        lambda t: t.tool_order(wanted),
        lambda t: t.event("message", text=wanted),
        lambda t: t.file_changed(f"{wanted}*"),
    ]:
        check = asked(make, reply, **added(f"{said}.txt", "x"))
        assert outcome(check) == "passed", check
    keyed = {"patternProperties": {wanted: {"type": "string"}}}
    assert outcome(asked(lambda t: t.output_matches(keyed), turn(data={said: 1}))) == "failed"
    for evidence in (added("a", said), added(said, "a")):
        assert outcome(asked(lambda t: t.not_in_diff(wanted), turn(), **evidence)) == "failed"


def test_a_pydantic_model_gets_composed_text():
    class Place(pydantic.BaseModel):
        kind: Literal["caf\u00e9"]

    for value in ({"kind": "cafe\u0301"}, '{"kind": "cafe\\u0301"}'):
        assert outcome(checked(value, schema(Place))) == "passed"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Hauptstraße", "HAUPTSTRASSE"),
        ("ﬁle", "FILE"),
        ("οδός", "ΟΔΌΣ"),
        ("cafe\u0301", "CAF\u00c9"),
        ("istanbul", "İSTANBUL"),
    ],
    ids=ascii,
)
def test_case_is_folded_in_full(one, other):
    for said, wanted in ((one, other), (other, one)):
        pattern = re.compile(wanted, re.IGNORECASE)
        for value in (f"In {said} 5", [said]):
            assert outcome(checked(value, excludes(wanted, ignore_case=True))) == "failed"
            assert outcome(checked(value, excludes(pattern))) == "failed"
            assert outcome(checked(value, excludes(wanted))) == "passed"
        reply = turn(call("map", {"to": said}))
        assert outcome(asked(lambda t: t.not_called_tool("map", input=pattern), reply)) == "failed"  # noqa: B023


@pytest.mark.parametrize(
    ("text", "matcher"),
    [
        ("cafe\u0301", includes("cafe")),
        ("CAFÉ", includes("cafe", ignore_case=True)),
        ("x²", equals("x2")),
        ("boss", matches(r"(?i)^[\w-]{3}$")),
        ({"e\u0301": 1, "\u00e9": 2}, equals({"\u00e9": 2})),
    ],
    ids=ascii,
)
def test_texts_that_differ_still_differ(text, matcher):
    assert outcome(checked(text, matcher)) == "failed"


def test_a_find_in_any_case_quotes_the_text_as_it_was_written():
    check = checked("ß " * 500 + "the Secret Word", excludes("secret", ignore_case=True))
    assert "the Secret Word" in check.seen


def test_text_is_found_behind_the_escapes_of_json():
    reply = turn(call("book", json.dumps({"to": "Zürich"})))
    assert outcome(asked(lambda t: t.not_called_tool("book", input="Zürich"), reply)) == "failed"
