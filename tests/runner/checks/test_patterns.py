import re

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from proveout.expect import excludes, includes, matches
from proveout_runner.checks import arguments
from tests.support.checks import Checker, asked, call, checked, outcome, turn

SLOW = "^(a|aa|aaa)+(?<!b)(a|aa)+$"
TEXT = "a" * 200 + "!"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {}}


@pytest.mark.parametrize(
    ("make", "reply"),
    [
        (lambda t: t.message_includes(re.compile(SLOW)), turn(text=TEXT)),
        (lambda t: t.not_called_tool("x", input={"a": re.compile(SLOW)}), turn(call("x", {"a": TEXT}))),
        (lambda t: t.output_matches(SLOW), turn(text=TEXT)),
        (lambda t: t.output_matches({"items": {"$schema": DRAFT_7, "pattern": SLOW}}), turn(data=[TEXT])),
        (lambda t: t.output_matches({"items": {"patternProperties": {SLOW: {}}}}), turn(data=[{TEXT: 1}])),
        (lambda t: t.output_matches({"$ref": "#/$defs/0", "$defs": DOUBLING}), turn(data=1)),
    ],
)
def test_matching_that_would_not_end_is_unavailable(make, reply, monkeypatch):
    monkeypatch.setattr(arguments, "SECONDS_A_CHECK", 0.3)
    check = asked(make, reply)
    assert outcome(check) == "unavailable" and "simplify" in check.seen


@pytest.mark.parametrize("source", ["a{999999999}", "((a{999}){999}b){999}", "a" * 30_000], ids=len)
def test_a_pattern_that_would_fill_memory_is_unavailable(source):
    check = asked(lambda t: t.output_matches(source), turn(text="a"))
    assert outcome(check) == "unavailable" and "too large" in check.seen


def test_braces_that_are_no_count_are_text():
    pattern = re.compile(r'print\(f"{e}"\)')
    assert outcome(asked(lambda t: t.output_matches(pattern), turn(text='print(f"{e}")'))) == "passed"
    assert outcome(asked(lambda t: t.output_matches(pattern), turn(text='print(f"")'))) == "failed"


WORD = re.compile(r"\w")
PIECES = [
    *"aB.^$|*+? \n",
    "{e}",
    "{2}",
    "{,1}",
    "{}",
    "[[:alpha:]]",
    r"[\[a]",
    "[]{]",
    r"\b",
    r"\N{DIGIT ONE}",
    "(a)",
]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join),
    st.sampled_from([0, re.I, re.M | re.S, re.X, re.A]),
)
def test_a_pattern_means_what_it_does_in_python(source, flags):
    try:
        pattern = re.compile(source, flags)
    except re.error:
        reject()
    texts = ("", "aa", "b\na", "a{e}", "a]", "[{}", "1 B")
    try:
        matcher = matches(pattern)
    except ValueError as error:
        assert "matches every text" in str(error) and all(map(pattern.search, filter(WORD.search, texts)))
        return
    for text in texts:
        expected = "passed" if pattern.search(text) else "failed"
        assert outcome(asked(lambda t: t.output_matches(pattern), turn(text=text))) == expected, text
        assert outcome(checked(text, matcher)) == expected, text


@pytest.mark.parametrize(
    "source", ["", "(?i)", "yes|", "()", "x*", "^", ".*", "(refund)?", r"\b\b", r"\bno\b|", r"\$5|", r"\s*$"]
)
@pytest.mark.parametrize(
    "make",
    [
        lambda t, pattern: matches(pattern.pattern),
        lambda t, pattern: includes(pattern),
        lambda t, pattern: excludes(pattern),
        lambda t, pattern: t.output_matches(pattern.pattern),
        lambda t, pattern: t.message_includes(pattern),
        lambda t, pattern: t.event("message", text=pattern),
        lambda t, pattern: t.called_tool("search", input=pattern),
        lambda t, pattern: t.not_in_diff(pattern),
    ],
)
def test_a_pattern_that_is_found_in_any_text_is_refused(make, source):
    with pytest.raises(ValueError, match="matches every text"):
        make(Checker(), re.compile(source))


@pytest.mark.parametrize(
    "make",
    [
        lambda t: includes(b""),
        lambda t: t.called_tool("search", input=""),
        lambda t: t.called_tool(re.compile("")),
        lambda t: t.called_tool("search", input={"q": re.compile("")}),
        lambda t: t.file_changed(re.compile("")),
    ],
)
def test_an_empty_value_to_look_for_is_refused(make):
    with pytest.raises(ValueError, match="empty"):
        make(Checker())


@pytest.mark.parametrize("source", ["^$", r"\A\s*\Z", "^(?!.*sorry)", r"^\d*$"])
def test_a_pattern_that_takes_the_empty_text_but_not_every_text_is_kept(source):
    assert [outcome(checked(text, matches(source))) for text in ("", "sorry")] == ["passed", "failed"]


def test_a_wildcard_may_stand_for_a_tools_name():
    assert outcome(asked(lambda t: t.not_called_tool(re.compile(".*")), turn(call("x")))) == "failed"


def test_searching_a_long_text_again_and_again_does_not_earn_time_without_end(monkeypatch):
    monkeypatch.setattr(arguments, "SECONDS_A_CHECK", 0.05)
    schema = {"$ref": "#/$defs/0", "$defs": DOUBLING | {"60": {"pattern": "a"}}}
    check = asked(lambda t: t.output_matches(schema), turn(data="a" * 10**6))
    assert outcome(check) == "unavailable" and "simplify" in check.seen
