"""A JUnit report, which the code under test may have written."""

import contextlib

from proveout._project.text import DecodingError
from proveout._sdk.junit import UnreadableReport, read_report

PARSERS = ["proveout._sdk.junit"]

_REPORT = """<?xml version="1.0" encoding="utf-8"?>
<testsuites><testsuite><testcase classname="a" name="b" status="run"/>
<testcase name="c"><failure message="&#27;no"><![CDATA[x]]></failure></testcase></testsuite></testsuites>"""


def seeds() -> list[bytes]:
    return [_REPORT.encode(), _REPORT.encode("utf-16")]


def check(data: bytes) -> None:
    with contextlib.suppress(UnreadableReport, DecodingError):
        tests = read_report(data)
        assert {test.outcome for test in tests} <= {"passed", "failed", "errored", "skipped"}
        assert len(tests) <= data.count(b"<")
