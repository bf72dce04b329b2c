"""The words for checks, errors and counts that every output mode shares."""

import re

from proveout._feedback.style import Style
from proveout._json import VERDICT_NAMES, known
from proveout._text import counted, money, one_line, plain, whole_seconds
from proveout_protos.model_pb2 import Attempt, Check, Counts, Diagnostic, Error, SourceLine
from proveout_protos.runner_pb2 import Progress

STOPPING = "Stopping: cancelling attempts and destroying sandboxes. Interrupt again to exit at once."

# CI systems obey "::" at the start of a line, and "##[" or "##vso[" anywhere in it.
_CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.MULTILINE | re.IGNORECASE)


def defused(text: str) -> str:
    """The text, with a space in whatever a CI system would take for a command."""
    return _CI_COMMAND.sub(r"\1\2 ", text)


def place(source: SourceLine) -> str:
    return one_line(f"{source.file}:{source.line}" if source.line else source.file)


def extent(evals: int, runs: int, style: Style) -> str:
    return counted(evals, "eval") + (f" {style.sign('times')} {runs:,} runs" if runs > 1 else "")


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


def warning_text(warning: Diagnostic) -> str:
    return one_line(f"{warning.code}: {located(warning.message, warning.source)}")


def error_text(error: Error) -> str:
    """What ended a command, for standard error."""
    message = located(error.message, error.source)
    lines = [f"error: {message.rstrip()}", *(f"  caused by: {each}" for each in error.causes)]
    lines += [f"  {line}" for line in error.traceback.splitlines()]
    return defused(plain("\n".join(lines))) + "\n"


def located(message: str, source: SourceLine) -> str:
    where = place(source)
    return message if where in message else f"{where}: {message}"


def status_line(progress: Progress, age: float) -> str:
    """Where a run stands, for a log."""
    counts = progress.counts
    tally = nonzero(
        counts, "reused", "passed", "failed", "errored", "skipped", "running", "elsewhere", "queued"
    )
    parts = [", ".join([f"{finished(counts):,}/{counts.total:,} done", *(words for _, words in tally)])]
    if not counts.total:
        parts = ["starting"]
    if (cost := known(progress, "cost")) is not None:
        parts.append(f"spent {money(cost, progress.cost_is_partial)}")
    if (left := known(progress, "seconds_left")) is not None:
        parts.append(f"about {whole_seconds(max(left, 1))} left")
    for oldest in progress.active[:1]:
        name = f"{oldest.experiment} {oldest.eval} #{oldest.number}"
        parts.append(f"oldest: {name}, in {oldest.phase}, {whole_seconds(oldest.elapsed + age)}")
    parts += [wait.message for wait in progress.waits[:3]]
    return f"[{whole_seconds(progress.elapsed + age)}] {one_line('; '.join(parts))}"


def finished(counts: Counts) -> int:
    return counts.reused + counts.passed + counts.failed + counts.errored + counts.skipped


def nonzero(counts: Counts, *names: str) -> list[tuple[str, str]]:
    """Each count that is not 0: its name, and its words."""
    return [(name, f"{number:,} {name}") for name in names if (number := getattr(counts, name))]
