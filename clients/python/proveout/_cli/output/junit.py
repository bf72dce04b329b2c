"""The report of `--junit`: a suite for each experiment, and a case for each attempt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from proveout._cli.output.files import check_writable, writing
from proveout._cli.output.wording import cause, failure_sentence, particulars
from proveout._json.attempts import VERDICT_NAMES
from proveout_common.text.display import place, written_out
from proveout_common.text.i18n import ENGLISH, speaking
from proveout_protos.model_pb2 import (
    COMPLETION_COMPLETE,
    COMPLETION_INTERRUPTED,
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_SKIPPED,
    Attempt,
    RunResult,
)

# What XML 1.0 cannot hold even as a reference, and the other controls that a log viewer might act on.
_UNFIT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_IN_ATTRIBUTE = _IN_TEXT | str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})


class _Suite:
    def __init__(self) -> None:
        self.cases: list[tuple[str, int, str]] = []
        self.verdicts: Counter[int] = Counter()
        self.time = 0.0


class JunitReport:
    """Gathers attempts while a run goes on, and writes them at its end."""

    def __init__(self, path: Path) -> None:
        """Raises OSError if the path cannot be written, so that this is known before anything is paid for."""
        self._suites: defaultdict[str, _Suite] = defaultdict(_Suite)
        self._path = str(path.absolute())
        check_writable(self._path)

    def add(self, attempt: Attempt) -> None:
        with speaking(ENGLISH):
            case = _case(attempt)
        suite = self._suites[attempt.experiment]
        suite.cases.append((attempt.eval, attempt.number, case))
        suite.verdicts[attempt.verdict] += 1
        suite.time += attempt.duration

    def write(self, result: RunResult) -> None:
        """Replaces the file in one step, or raises OSError and leaves it as it was."""
        with writing(self._path) as file:
            file.writelines(self._document(result))

    def _document(self, result: RunResult) -> Iterator[str]:
        suites = sorted(self._suites.items())
        if result.completion != COMPLETION_COMPLETE:
            suites.append(("proveout", _unfinished(result)))
        verdicts = sum((suite.verdicts for _, suite in suites), Counter[int]())
        yield '<?xml version="1.0" encoding="UTF-8"?>\n'
        yield f'<testsuites name="proveout" {_totals(verdicts)} time="{result.duration:.3f}">\n'
        for name, suite in suites:
            yield (
                f"  <testsuite name={_quoted(name)} {_totals(suite.verdicts)}"
                f' skipped="{suite.verdicts[VERDICT_SKIPPED]}" time="{suite.time:.3f}">\n'
            )
            yield from (case for _, _, case in sorted(suite.cases))
            yield "  </testsuite>\n"
        yield "</testsuites>\n"


def _case(attempt: Attempt) -> str:
    name = f"{attempt.eval} #{attempt.number}" if attempt.number else attempt.eval
    body = ""
    if attempt.verdict == VERDICT_SKIPPED:
        body = f"<skipped message={_quoted(attempt.skip_reason)}/>"
    elif attempt.verdict in (VERDICT_FAILED, VERDICT_ERRORED):
        tag = "failure" if attempt.verdict == VERDICT_FAILED else "error"
        title, source = cause(attempt)
        details = [title, place(source), *(f"{label}: {text}" for label, text in particulars(attempt))]
        details += [attempt.error.traceback, f"proveout show {attempt.locator}"]
        body = _problem(
            tag, attempt.error.code or "check", failure_sentence(attempt), "\n".join(filter(None, details))
        )
    note = f"{attempt.locator} {VERDICT_NAMES[attempt.verdict]}" + (" (reused)" if attempt.reused else "")
    return (
        f"    <testcase classname={_quoted(attempt.experiment)} name={_quoted(name)}"
        f' time="{attempt.duration:.3f}">{body}<system-out>{note}</system-out></testcase>\n'
    )


def _unfinished(result: RunResult) -> _Suite:
    """An error that keeps the report of a partial run from looking green."""
    code = "interrupted" if result.completion == COMPLETION_INTERRUPTED else "incomplete"
    message = result.error.message or f"The run is {code}. Attempts never started: {result.unstarted}."
    problem = _problem("error", result.error.code or code, message, message)
    suite = _Suite()
    suite.cases.append(("", 0, f'    <testcase classname="proveout" name="run">{problem}</testcase>\n'))
    suite.verdicts[VERDICT_ERRORED] = 1
    return suite


def _problem(tag: str, kind: str, message: str, details: str) -> str:
    text = _UNFIT.sub(written_out, details).translate(_IN_TEXT)
    return f"<{tag} type={_quoted(kind)} message={_quoted(message)}>{text}</{tag}>"


def _totals(verdicts: Counter[int]) -> str:
    return (
        f'tests="{verdicts.total()}" failures="{verdicts[VERDICT_FAILED]}"'
        f' errors="{verdicts[VERDICT_ERRORED]}"'
    )


def _quoted(text: str) -> str:
    return f'"{_UNFIT.sub(written_out, text).translate(_IN_ATTRIBUTE)}"'
