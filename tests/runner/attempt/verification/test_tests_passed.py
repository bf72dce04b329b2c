import pytest

from proveout import CommandResult
from proveout.expect import tests_passed

EXITED = CommandResult(exit_code=0)


def report(*cases):
    return f'<?xml version="1.0"?><testsuites><testsuite>{"".join(cases)}</testsuite></testsuites>'


def case(name, inside="", classname="tests.test_a.Case", more=""):
    return f'<testcase classname="{classname}" name="{name}" {more}>{inside}</testcase>'


@pytest.mark.parametrize(
    "name", ["test_b[x.y]", "Case.test_b[x.y]", "Case::test_b[x.y]", "tests/test_a.py::Case::test_b[x.y]"]
)
def test_a_test_has_several_names(name):
    text = report(case("test_b[x.y]", "<system-out>\x1b[0m</system-out>"), case("other", "<failure/>"))
    for form in (text, text.encode("utf-16")):
        assert tests_passed(form, [name])._examine(CommandResult(exit_code=1)).score == 1


@pytest.mark.parametrize(
    ("declared", "saved_as"), [("windows-1250", "cp1250"), ("UTF-16", "utf-8"), ("x", "utf-8")]
)
def test_a_report_is_read_in_the_encoding_that_it_declares(declared, saved_as):
    text = f'<?xml version="1.0" encoding="{declared}"?><testsuite><testcase name="Łódź"/>'
    data = text.encode(saved_as) + b"<system-out>\x81\xff</system-out></testsuite>"
    assert tests_passed(data, ["Łódź"])._examine(CommandResult(exit_code=0)).score == 1


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("", "there is no report"),
        ("a PASSED\n1 passed", "not well-formed"),
        (report(case("a"))[:-5], "not well-formed"),
        (f"<html>{case('a')}</html>", "no JUnit XML"),
        ('<!DOCTYPE t [<!ENTITY a "a">]><testsuite><testcase name="&a;"/></testsuite>', "DOCTYPE"),
        (report(), "a: not in the report"),
        (report(case("aa"), case("b", f"<system-out>{case('a')}</system-out>")), "a: not in the report"),
        (report(case("a", '<failure message="1 != 2"/>')), "a: failed: 1 != 2"),
        (report(case("a", "<error/>")), "a: errored"),
        (report(case("a", "<skipped/>")), "a: skipped"),
        (report(case("a", more='status="notrun"')), "a: skipped"),
        (report(case("a", "<failure/>"), case("a", classname="planted")), "a: failed"),
    ],
)
def test_anything_but_an_explicit_pass_fails(text, seen):
    finding = tests_passed(text, ["a"])._examine(EXITED)
    assert finding.score == 0 and seen in finding.seen


def test_the_score_is_the_share_that_passed():
    assert tests_passed(report(case("a")), ["a", "b", "c", "d"])._examine(EXITED).score == 0.25


def test_tests_that_timed_out_fail_whatever_the_report_says():
    timed_out = CommandResult(exit_code=137, timed_out=True)
    assert tests_passed(report(case("a")), ["a"])._examine(timed_out).score == 0


@pytest.mark.parametrize(
    ("text", "expected", "value", "words"),
    [
        ("", [], EXITED, "at least one test"),
        ("", [""], EXITED, "must be a name"),
        ("", 3, EXITED, "a list of the tests' names"),
        ("out/report.xml", ["a"], EXITED, "the text of a report"),
        (EXITED, ["a"], EXITED, "the text of a report"),
        ("", ["a"], "text", "the result of the command"),
    ],
)
def test_misuse_is_explained(text, expected, value, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tests_passed(text, expected)._examine(value)


@pytest.mark.parametrize(
    "expected",
    [
        '["tests/a.py::T::test_b"]',
        "['tests/a.py::T::test_b', 'test_c']",
        ['["tests/a.py::T::test_b"]', "[]", '["test_c"]'],
        "test_b (tests.a.T)",
        '["test_b (tests.a.T.test_b)"]',
        "tests.a.T#test_b",
        "tests\\a.py::T::test_b",
        "tests/a.py::T::test_d[select",
        "adds (fast)",
        "[slow] adds",
    ],
    ids=str,
)
def test_names_are_read_as_data_sets_store_them(expected):
    names = ("test_b", "test_c", "test_d[select 1]", "test_d[select 2]", "adds (fast)", "[slow] adds")
    for inside, score in (("", 1), ("<failure/>", 0)):
        text = report(*(case(name, inside, classname="tests.a.T") for name in names))
        assert tests_passed(text, expected)._examine(EXITED).score == score


@pytest.mark.parametrize("name", ["test_b (tests.a.Other)", "test_d[select", "test_d[sel", "test_d"])
def test_no_reading_of_a_name_lends_it_another_tests_pass(name):
    cases = [("test_b", ""), ("test_d[select 1]", ""), ("test_d[select 2]", "<failure/>")]
    text = report(*(case(*each, classname="tests.a.T") for each in cases))
    assert tests_passed(text, [name])._examine(EXITED).score == 0


@pytest.mark.parametrize("expected", ["[]", '["a"]["b"]', '["a", 1]', "['a' 'b']", '["a"'])
def test_a_stored_list_that_is_empty_or_broken_is_refused(expected):
    with pytest.raises(ValueError, match=r"at least one test|cannot read"):
        tests_passed(report(case("a")), expected)
