"""The words for checks, errors and counts that every output mode shares."""

import re

from proveout._json import VERDICT_NAMES
from proveout._text import one_line, plain
from proveout_protos.model_pb2 import Attempt, Check, Counts, Error, SourceLine

# CI systems obey "::" at the start of a line, and "##[" or "##vso[" anywhere in it.
_CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.MULTILINE | re.IGNORECASE)


def defused(text: str) -> str:
    """The text, with a space in whatever a CI system would take for a command."""
    return _CI_COMMAND.sub(r"\1\2 ", text)


def place(source: SourceLine) -> str:
    return one_line(f"{source.file}:{source.line}" if source.line else source.file)


def check_name(check: Check) -> str:
    return one_line(" > ".join([*check.groups, check.name]), 200)


def cause(attempt: Attempt) -> tuple[str, SourceLine]:
    """The error or the check that decided a failure, in a few words, and its line."""
    if attempt.HasField("error"):
        error = attempt.error
        return one_line(f"{error.code} in {error.phase}" if error.phase else error.code), error.source
    return check_name(attempt.failed_check), attempt.failed_check.source


def particulars(attempt: Attempt) -> list[tuple[str, str]]:
    """What there is to say of a failure's cause: labels, and texts that are not yet safe to print."""
    if attempt.HasField("error"):
        error = attempt.error
        found = [("error", error.message), *(("cause", each) for each in error.causes[-1:])]
        found += [("progress", each) for each in error.progress[-1:]]
    else:
        found = [("expected", attempt.failed_check.expected), ("seen", attempt.failed_check.seen)]
    return [(label, text) for label, text in found if text]


def failure_sentence(attempt: Attempt) -> str:
    """A failure's cause, whole, on one line."""
    name, source = cause(attempt)
    details = [f"{label}: {one_line(text, 400)}" for label, text in particulars(attempt)]
    return "; ".join([f"{name} at {place(source)}" if source.file else name, *details])


def failure_line(attempt: Attempt) -> str:
    verdict = VERDICT_NAMES[attempt.verdict] + (" (reused)" if attempt.reused else "")
    name = one_line(f"{attempt.experiment} {attempt.eval} #{attempt.number}")
    return f"{verdict} {attempt.locator} {name}: {failure_sentence(attempt)}"


def error_text(error: Error) -> str:
    """What ended a command, for standard error."""
    where = place(error.source)
    message = error.message if not where or where in error.message else f"{where}: {error.message}"
    lines = [f"error: {message.rstrip()}", *(f"  caused by: {each}" for each in error.causes)]
    lines += [f"  {line}" for line in error.traceback.splitlines()]
    return defused(plain("\n".join(lines))) + "\n"


def finished(counts: Counts) -> int:
    return counts.reused + counts.passed + counts.failed + counts.errored + counts.skipped


def nonzero(counts: Counts, *names: str) -> list[tuple[str, str]]:
    """Each count that is not 0: its name, and its words."""
    return [(name, f"{number:,} {name}") for name in names if (number := getattr(counts, name))]
