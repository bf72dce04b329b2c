"""A failed check on a long input says where that input departs from it."""

import json
import re

import pytest

from tests.support.checks import asked, call, outcome, turn

BOOKING = {"note": "x" * 200, "user": "mia", "flights": [{"number": "A1", "seat": 3}], "bags": 1}
BOOKING |= {"argv": ["git", "push"]}


@pytest.mark.parametrize("given", [BOOKING, json.dumps(BOOKING)], ids=["object", "text"])
@pytest.mark.parametrize(
    ("wanted", "miss"),
    [
        ({"user": re.compile("^m"), "flights": [{"seat": 3}], "bags": 0}, "at ['bags']: 1 instead of 0"),
        ({"argv": re.compile("^git push"), "bags": 0}, "at ['bags']: 1 instead of 0"),
        ({"flights": [{"number": "B2"}]}, "at ['flights'][0]['number']: 'A1' instead of 'B2'"),
        ({"user": re.compile("^z")}, "at ['user']: 'mia' instead of /^z/"),
        ({"flights": [{"seat": 3}, {"seat": 4}]}, "at ['flights']: 1 item instead of 2"),
        ({"user": "mia", "cabin": "economy"}, "the key 'cabin' is missing"),
    ],
)
def test_the_first_difference_leads_what_was_seen(given, wanted, miss):
    check = asked(lambda t: t.called_tool("book", input=wanted), turn(call("book", {}), call("book", given)))
    assert outcome(check) == "failed"
    assert check.seen.startswith(f"in the last call, {miss}") and "\n2 other calls: book(" in check.seen


def test_a_call_whose_input_fits_is_not_said_to_differ():
    check = asked(
        lambda t: t.called_tool("book", input={"bags": 1}, status="failed"),
        turn(call("book", BOOKING) | {"status": "completed"}),
    )
    assert outcome(check) == "failed" and check.seen.startswith("1 other call: book(")
