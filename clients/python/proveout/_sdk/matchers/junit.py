"""Reads the tests of a JUnit XML report. The code under test may have written it, so nothing is trusted."""

import re
from typing import NamedTuple, NoReturn
from xml.parsers import expat

from proveout._project.decoding import decode, is_encoding

LARGEST_REPORT = 64 * 1024 * 1024

_OUTCOMES = {"failure": "failed", "error": "errored", "skipped": "skipped"}
# What GoogleTest, CTest and others put in `status` or `result` for a test that ran to its end.
_RAN = frozenset({"", "run", "completed", "passed", "pass", "success", "successful", "ok"})
# Test runners copy output into reports with these in it, though XML forbids them.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|&#(?:27|x1[bB]);")
_DECLARED = re.compile(rb"""<\?xml[^>]{0,100}encoding=["']([\w-]+)""")


class UnreadableReport(Exception):
    """Says why, in words."""


class TestCase(NamedTuple):
    classname: str
    name: str
    # "passed", "failed", "errored" or "skipped".
    outcome: str
    message: str


def read_report(report: str | bytes) -> list[TestCase]:
    text = _text_of(report) if isinstance(report, bytes) else report
    if not (text := _FORBIDDEN.sub("\ufffd", text).lstrip("\ufeff \t\r\n")):
        raise UnreadableReport("there is no report, so the tests did not run to their end")
    reader = _Reader()
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    # Entities, which can read files or fill memory, are declared only there.
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise UnreadableReport(f"the report is not well-formed XML: {error}") from None
    return reader.tests


def _text_of(report: bytes) -> str:
    """In the encoding that it declares. A test's output may hold any bytes, and spoils no other test."""
    declared = found[1].decode() if (found := _DECLARED.match(report)) else ""
    # Some writers declare UTF-16, and write UTF-8.
    is_usable = is_encoding(declared) and not declared.lower().startswith("utf")
    return decode(report, declared if is_usable else None, "replace")


class _Reader:
    def __init__(self) -> None:
        self.tests: list[TestCase] = []
        self._depth = 0
        # The depth of the test case that is open, if one is.
        self._test_depth = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        tag = tag.rpartition(":")[2]
        if self._depth == 1 and tag not in ("testsuites", "testsuite"):
            raise UnreadableReport(f"the report is no JUnit XML: it begins with <{tag[:50]}>")
        if self._test_depth:
            if tag in _OUTCOMES and self.tests[-1].outcome == "passed":
                message = attributes.get("message", "")
                self.tests[-1] = self.tests[-1]._replace(outcome=_OUTCOMES[tag], message=message)
        elif tag == "testcase":
            self._test_depth = self._depth
            said = (attributes.get(name, "").lower() for name in ("status", "result"))
            odd = next((word for word in said if word not in _RAN), None)
            outcome = "passed" if odd is None else "failed" if odd.startswith(("fail", "err")) else "skipped"
            self.tests.append(
                TestCase(attributes.get("classname", ""), attributes.get("name", ""), outcome, "")
            )

    def end(self, tag: str) -> None:
        if self._depth == self._test_depth:
            self._test_depth = 0
        self._depth -= 1


def _refuse_doctype(*_: object) -> NoReturn:
    raise UnreadableReport("the report has a DOCTYPE, which no JUnit report needs")
