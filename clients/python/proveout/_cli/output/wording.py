"""The words for checks, errors and counts that every output mode shares."""

import re
from collections.abc import Iterable

from proveout._cli.output.terminal import Style
from proveout._json.attempts import VERDICT_NAMES
from proveout._json.values import known
from proveout_common.results.reads import change_names
from proveout_common.text.display import located, money, one_line, place, plain, seconds, whole_seconds
from proveout_common.text.i18n import N_, _, ngettext, translated
from proveout_common.text.templates import translated_message, translated_text
from proveout_protos.model_pb2 import Attempt, Check, Counts, Diagnostic, Error, SourceLine, Verdict
from proveout_protos.runner_pb2 import Progress

STOPPING = N_("Stopping: cancelling attempts and destroying sandboxes. Interrupt again to exit at once.")

_COUNTS = {
    "reused": N_("{count:,} reused"),
    "passed": N_("{count:,} passed"),
    "failed": N_("{count:,} failed"),
    "errored": N_("{count:,} errored"),
    "skipped": N_("{count:,} skipped"),
    "running": N_("{count:,} running"),
    "elsewhere": N_("{count:,} elsewhere"),
    "queued": N_("{count:,} queued"),
}

# CI systems obey "::" at the start of a line, and "##[" or "##vso[" anywhere in it.
_CI_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.MULTILINE | re.IGNORECASE)


def defused(text: str) -> str:
    """The text, with a space in whatever a CI system would take for a command."""
    return _CI_COMMAND.sub(r"\1\2 ", text)


def extent(evals: int, runs: int, style: Style) -> str:
    if runs <= 1:
        return eval_count(evals)
    text = ngettext("{count:,} eval {times} {runs:,} runs", "{count:,} evals {times} {runs:,} runs", evals)
    return text.format(count=evals, times=style.sign("times"), runs=runs)


def eval_count(count: int) -> str:
    return ngettext("{count:,} eval", "{count:,} evals", count).format(count=count)


def experiment_count(count: int) -> str:
    return ngettext("{count:,} experiment", "{count:,} experiments", count).format(count=count)


def count_words(name: str, count: int) -> str:
    """One of a run's counts, by the name of its field."""
    return _(_COUNTS[name]).format(count=count)


def and_more(count: int) -> str:
    return _("and {count:,} more").format(count=count)


def with_errored(share: str, errored: int) -> str:
    return _("{share} ({count} errored)").format(share=share, count=errored) if errored else share


def time_left(duration: float) -> str:
    return _("about {duration} left").format(duration=whole_seconds(max(duration, 1)))


def forecast_words(cost: float | None, duration: float | None) -> list[str]:
    price = _("Forecast: cost unknown") if cost is None else _("Forecast: about {amount}")
    time = _("time unknown") if duration is None else _("about {duration}").format(duration=seconds(duration))
    return [price.format(amount=money(cost)), time]


def verdict_word(verdict: Verdict.ValueType) -> str:
    words = {"passed": _("passed"), "failed": _("failed"), "errored": _("errored"), "skipped": _("skipped")}
    return words.get(name := VERDICT_NAMES[verdict], name)


def labelled(label: str, text: str) -> str:
    return _("{label}: {text}").format(label=label, text=text)


def error_line(message: str) -> str:
    return labelled(_("error"), message)


def check_name(check: Check) -> str:
    return one_line(" > ".join([*check.groups, check.name]), 200)


def error_name(error: Error) -> str:
    text = _("{code} in {phase}") if error.phase else "{code}"
    return one_line(text.format(code=error.code, phase=error.phase))


def cause(attempt: Attempt) -> tuple[str, SourceLine]:
    """The error or the check that decided a failure, in a few words, and its line."""
    if attempt.HasField("error"):
        return error_name(attempt.error), attempt.error.source
    return check_name(attempt.failed_check), attempt.failed_check.source


def particulars(attempt: Attempt) -> list[tuple[str, str]]:
    """What there is to say of a failure: labels in English, and texts that are not yet safe to print."""
    if attempt.HasField("error"):
        error = attempt.error
        found = [(N_("error"), translated_message(error))]
        found += [(N_("cause"), translated_text(error, each)) for each in error.causes[-1:]]
        found += [(N_("progress"), each) for each in error.progress[-1:]]
    else:
        found = [(N_("expected"), attempt.failed_check.expected), (N_("seen"), attempt.failed_check.seen)]
    return [(label, text) for label, text in found if text]


def failure_sentence(attempt: Attempt) -> str:
    """A failure's cause, whole, on one line."""
    name, source = cause(attempt)
    if source.file:
        name = _("{cause} at {place}").format(cause=name, place=place(source))
    details = [labelled(_(label), one_line(text, 400)) for label, text in particulars(attempt)]
    return _("; ").join([name, *details])


def failure_line(attempt: Attempt) -> str:
    verdict = verdict_word(attempt.verdict)
    if attempt.reused:
        verdict = _("{verdict} (reused)").format(verdict=verdict)
    name = one_line(f"{attempt.experiment} {attempt.eval} #{attempt.number}")
    return labelled(f"{verdict} {attempt.locator} {name}", failure_sentence(attempt))


def warning_text(warning: Diagnostic) -> str:
    return one_line(labelled(warning.code, located(translated_message(warning), warning.source)))


def warning_line(warning: Diagnostic) -> str:
    return _("warning {text}").format(text=warning_text(warning))


def error_text(error: Error) -> str:
    """What ended a command, for standard error."""
    message = located(translated_message(error), error.source)
    lines = [error_line(message.rstrip())]
    lines += ["  " + labelled(_("caused by"), translated_text(error, each)) for each in error.causes]
    lines += [f"  {line}" for line in error.traceback.splitlines()]
    return defused(plain("\n".join(lines))) + "\n"


def status_line(progress: Progress, age: float) -> str:
    """Where a run stands, for a log."""
    counts = progress.counts
    done = _("{count:,}/{total:,} done").format(count=finished(counts), total=counts.total)
    parts = [_(", ").join([done, *nonzero(counts, *_COUNTS).values()]) if counts.total else _("starting")]
    if (cost := known(progress, "cost")) is not None:
        parts.append(_("spent {amount}").format(amount=money(cost, progress.cost_is_partial)))
    if (left := known(progress, "seconds_left")) is not None:
        parts.append(time_left(left))
    for oldest in progress.active[:1]:
        name = f"{oldest.experiment} {oldest.eval} #{oldest.number}"
        text = _("oldest: {attempt}, in {phase}, {duration}")
        parts.append(
            text.format(attempt=name, phase=oldest.phase, duration=whole_seconds(oldest.elapsed + age))
        )
    parts += [translated_message(wait) for wait in progress.waits[:3]]
    return f"[{whole_seconds(progress.elapsed + age)}] {one_line(_('; ').join(parts))}"


def finished(counts: Counts) -> int:
    return counts.reused + counts.passed + counts.failed + counts.errored + counts.skipped


def nonzero(counts: Counts, *names: str) -> dict[str, str]:
    """The words for each count that is not 0, by its name."""
    return {name: count_words(name, number) for name in names if (number := getattr(counts, name))}


def part_words(parts: Iterable[str]) -> str:
    """The names of changes, in the reader's language."""
    return translated(change_names(parts))


def mixes_versions(side: str, count: int, parts: str) -> str:
    return ngettext(
        "{side} mixes versions: {count} eval was run with an earlier one, which differs in: {parts}.",
        "{side} mixes versions: {count} evals were run with an earlier one, which differs in: {parts}.",
        count,
    ).format(side=side, count=f"{count:,}", parts=parts)
