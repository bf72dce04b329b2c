"""`tests_passed`, which wants an explicit pass for each expected test, and its reader of JUnit XML.

The code under test may have written the report, so nothing in it is trusted.
"""

import ast
import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn
from xml.parsers import expat

from proveout._project.text import decode, is_encoding
from proveout._sdk.matchers import Matcher, is_command_result, refuse_awaitable
from proveout_common.matching.findings import TRUNCATED, Finding, failed, passed, unavailable
from proveout_common.matching.previews import excerpt, preview
from proveout_common.matching.texts import normal
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import holds_gap

_NAMED_TESTS = 8
_DEEPEST_CLASS = 30
_STORED_LIST = re.compile(r"""\[\s*["'\]]""")
# As unittest prints a test: `test_b (tests.a.Case)`, and since Python 3.11 `test_b (tests.a.Case.test_b)`.
_UNITTEST = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)")

LARGEST_REPORT = 64 * 1024 * 1024

_OUTCOMES = {"failure": "failed", "error": "errored", "skipped": "skipped"}
# What GoogleTest, CTest and others put in `status` or `result` for a test that ran to its end.
_RAN = frozenset({"", "run", "completed", "passed", "pass", "success", "successful", "ok"})
# Test runners copy output into reports with these in it, though XML forbids them.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|&#(?:27|x1[bB]);")
_DECLARED = re.compile(rb"""<\?xml[^>]{0,100}encoding=["']([\w-]+)""")


class UnreadableReport(Exception):
    """The report cannot be read. The message says why."""


class TestCase(NamedTuple):
    classname: str
    name: str
    # "passed", "failed", "errored" or "skipped".
    outcome: str
    message: str


class TestsPassed(Matcher):
    __slots__ = ("_report", "_tests")

    def __init__(self, report: object, expected: object) -> None:
        refuse_awaitable(report, "The report")
        if not isinstance(report, str | bytes) or _is_a_path(report):
            raise TypeError(
                f"tests_passed() needs the text of a report, not {preview(report)}. "
                'Pass await box.read(path, default="").'
            )
        self._report = report
        self._tests = _names(expected)
        count = len(self._tests)
        self._name = f"tests_passed({preview(self._tests[0], 80) if count == 1 else f'{count:,} tests'})"
        self._expected = f"a pass in the JUnit report for {_some(self._tests)}"

    def _examine(self, value: Any) -> Finding:
        if not is_command_result(value):
            raise TypeError(
                f"{self} needs the result of the command that ran the tests, not {preview(value)}. "
                "Write t.check(result, tests_passed(report, expected))."
            )
        if value.timed_out:
            return failed("the tests timed out")
        if len(report := self._report) > LARGEST_REPORT:
            return unavailable("the report is over 64 MiB")
        if isinstance(report, str) and holds_gap(report):
            return TRUNCATED
        try:
            found = self._find(read_report(report))
        except UnreadableReport as error:
            return failed(f"{error} (the command exited with {value.exit_code})")
        misses = [(name, miss) for name in self._tests if (miss := _miss(found[name]))]
        if not misses:
            return passed("it passed" if len(self._tests) == 1 else f"all {len(self._tests):,} passed")
        tally = Counter(miss.partition(":")[0] for _, miss in misses)
        lines = [", ".join(f"{count:,} {outcome}" for outcome, count in tally.items())]
        lines += (f"{excerpt(name, 0, 200)}: {miss}" for name, miss in misses[:_NAMED_TESTS])
        return Finding((len(self._tests) - len(misses)) / len(self._tests), "\n".join(lines))

    def _find(self, tests: Iterable[TestCase]) -> dict[str, list[TestCase]]:
        """The tests that each expected name stands for, by the first of its readings that the report has."""
        readings = {name: _readings(name) for name in self._tests}
        found: dict[str, list[TestCase]] = {each: [] for listed in readings.values() for each in listed}
        for test in tests:
            for name in _spellings(test):
                if name in found:
                    found[name].append(test)
        return {name: next(filter(None, map(found.get, listed)), []) for name, listed in readings.items()}


def _is_a_path(report: str | bytes) -> bool:
    return isinstance(report, str) and re.fullmatch(r"[\w./-]+\.xml", report) is not None


def _names(expected: object) -> list[str]:
    names = [expected] if isinstance(expected, str) else expected
    if not isinstance(names, Iterable) or isinstance(names, Mapping | bytes):
        raise TypeError(f"tests_passed() needs a list of the tests' names, not {preview(expected)}.")
    listed = sorted(names, key=str) if isinstance(names, set | frozenset) else list(names)
    for name in listed:
        if not isinstance(name, str) or not name.strip():
            raise TypeError(f"Each of the expected tests must be a name, not {preview(name)}.")
    unpacked = [name.strip() for text in listed for name in _unpacked(text.strip())]
    if not unpacked:
        raise ValueError("tests_passed() needs at least one test, or any report would pass.")
    return list(dict.fromkeys(unpacked))


def _unpacked(text: str) -> list[str]:
    """The names in one text. A data set may store a list so, as JSON or as Python writes it."""
    if not _STORED_LIST.match(text):
        return [text]
    for read in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            names = read(text)
            # Python would join the texts of ['a' 'b'], which is how NumPy prints an array.
            is_whole = read is json.loads or repr(names) == text
            if is_whole and all(isinstance(name, str) and name.strip() for name in names):
                return list(names)
    raise ValueError(
        N_(
            "tests_passed() cannot read {given} as a list of names. "
            "To give it two stored lists, put them in a list, without joining them."
        ).format(given=preview(text))
    )


def _readings(name: str) -> list[str]:
    """The name as it is, and then read as unittest's form or as Java's `Case#test`."""
    printed = _UNITTEST.fullmatch(name)
    return [_dotted(name), _dotted(f"{printed[2]}.{printed[1]}" if printed else name.replace("#", ".", 1))]


def _dotted(name: str) -> str:
    """A name as pytest's reports have it: `tests/a.py::Case::test_b[x]` is `tests.a.Case.test_b[x]`."""
    place, bracket, parameters = normal(name).partition("[")
    file, separator, rest = place.partition("::")
    if separator and file.endswith(".py"):
        file = file.replace("\\", "/").removeprefix("./").removesuffix(".py").replace("/", ".")
    return (file + separator + rest).replace("::", ".") + bracket + parameters


def _spellings(test: TestCase) -> Iterator[str]:
    """The names that a test goes by: its own, alone and after each ending of its class's name."""
    names = [_dotted(test.name.strip())]
    # SWE-bench cuts a name at the first space among its parameters.
    cut = names[0].partition(" ")[0]
    if cut.count("[") > cut.count("]") and cut != names[0]:
        names.append(cut)
    parts = normal(test.classname).strip().replace("::", ".").rsplit(".", _DEEPEST_CLASS)
    for name in names:
        yield name
        for part in filter(None, reversed(parts)):
            yield (name := f"{part}.{name}")


def _miss(tests: Sequence[TestCase]) -> str:
    """Why an expected name has not passed, or "". If several tests have it, all must pass."""
    if not tests:
        return "not in the report"
    bad = next((test for test in tests if test.outcome != "passed"), None)
    if bad is None:
        return ""
    reason = excerpt(bad.message.strip().partition("\n")[0], 0, 200)
    return f"{bad.outcome}: {reason}" if reason else bad.outcome


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_TESTS
    named = ", ".join(excerpt(name, 0, 200) for name in names[:_NAMED_TESTS])
    return f"{named} and {more:,} more" if more > 0 else named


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
    """Decodes a report as it declares. A test's output may hold any bytes, and spoils no other test."""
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
