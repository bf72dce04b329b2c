"""The output modes of a run: human, agent, ci and json. Each turns the run's events into lines.

None of them writes to the terminal. The coordinator does that.
"""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from proveout._cli.output.cells import cells, clip, flow, folded, pad, wrapped
from proveout._cli.output.closing import Highlights, closing, outcome
from proveout._cli.output.dashboard import dashboard
from proveout._cli.output.header import header
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.summary import figures
from proveout._cli.output.terminal import ENDLESS, PLAIN, Style, Terminal
from proveout._cli.output.wording import (
    STOPPING,
    cause,
    defused,
    failure_line,
    failure_sentence,
    particulars,
    status_line,
    verdict_word,
    warning_line,
    warning_text,
)
from proveout._json.attempts import VERDICT_NAMES
from proveout._json.runs import RunLines
from proveout_common.text.display import one_line, place
from proveout_common.text.i18n import _, ngettext
from proveout_common.text.templates import translated_message, translated_text
from proveout_protos.model_pb2 import Attempt, Diagnostic, RunResult, SourceLine
from proveout_protos.runner_pb2 import Progress, RunEvent

_LABELS = ("error", "cause", "progress", "expected", "seen")
# About how many lines each of a failure's particulars may take, if more than one.
_LINES = {"error": 4, "seen": 2}


_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!#@:]")


AGENT_HEARTBEAT = 30
CI_HEARTBEAT = 60


class Renderer:
    """What the coordinator asks of an output mode. Progress comes with its age in seconds."""

    # A required renderer's failure is the run's. Plain text stands in for any other.
    required = False

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        """The lines that an event adds for good."""
        raise NotImplementedError

    def heartbeat(self, progress: Progress, age: float, silence: float) -> list[str]:
        """Durable lines to add when nothing has been written for that long."""
        return []

    def frame(self, progress: Progress, age: float, size: tuple[int, int]) -> list[str]:
        """The rows that are drawn over and over."""
        return []

    def interrupted(self) -> list[str]:
        """The durable lines that answer the first interrupt."""
        return []


def choose_renderer(
    mode: str, invocation: Invocation, output: Terminal, environ: Mapping[str, str], root: Path
) -> Renderer:
    if mode == "json":
        return JsonRenderer()
    if mode == "auto":
        mode = "ci" if is_in_ci(environ) else "human" if output.is_terminal else "agent"
    if mode == "human":
        return HumanRenderer(invocation, output.style, can_redraw=output.can_redraw)
    if mode == "ci" and _is_set(environ, "GITHUB_ACTIONS"):
        return GithubRenderer(invocation, environ, root)
    return AgentRenderer(invocation, CI_HEARTBEAT if mode == "ci" else AGENT_HEARTBEAT)


def is_in_ci(environ: Mapping[str, str]) -> bool:
    return _is_set(environ, "GITHUB_ACTIONS") or _is_set(environ, "CI")


def _is_set(environ: Mapping[str, str], name: str) -> bool:
    return environ.get(name, "").lower() not in ("", "0", "false")


class AgentRenderer(Renderer):
    """For pipes and logs: whole lines, appended, with no escape codes. The other modes of text add to it."""

    def __init__(self, invocation: Invocation, heartbeat: float) -> None:
        self.highlights = Highlights(per_kind=10, in_all=40)
        self._invocation = invocation
        self._heartbeat = heartbeat
        self._style = PLAIN

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        return [defused(line) for line in self._lines(event, ENDLESS)]

    def heartbeat(self, progress: Progress, age: float, silence: float) -> list[str]:
        return [defused(status_line(progress, age))] if silence >= self._heartbeat else []

    def interrupted(self) -> list[str]:
        return [_(STOPPING)]

    def _lines(self, event: RunEvent, columns: int) -> list[str]:
        match event.WhichOneof("event"):
            case "attempt" if self.highlights.lists_attempt(event.attempt):
                return self._failure(event.attempt, columns)
            case "warning" if self.highlights.lists_warning(event.warning):
                return self._warning(event.warning, columns)
            case "plan":
                return header(event.plan, self._invocation, self._style, columns)
            case "result":
                return closing(event.result, self.highlights, self._invocation, self._style, columns)
        return []

    def _failure(self, attempt: Attempt, columns: int) -> list[str]:
        return [failure_line(attempt)]

    def _warning(self, warning: Diagnostic, columns: int) -> list[str]:
        return [warning_line(warning)]


class HumanRenderer(AgentRenderer):
    """For a person at a terminal: failures in colour, above a live dashboard."""

    def __init__(self, invocation: Invocation, style: Style, *, can_redraw: bool) -> None:
        super().__init__(invocation, math.inf if can_redraw else AGENT_HEARTBEAT)
        self.highlights = Highlights(per_kind=5, in_all=16)
        self._style = style
        self._can_redraw = can_redraw
        self._stopping = False
        self._after_header = False

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        lines = self._lines(event, columns)
        self._after_header |= event.HasField("plan")
        # What cannot be redrawn may be the log of a CI job.
        return lines if self._can_redraw else [defused(line) for line in lines]

    def frame(self, progress: Progress, age: float, size: tuple[int, int]) -> list[str]:
        return (
            dashboard(progress, age, size, self._style, stopping=self._stopping) if self._can_redraw else []
        )

    def interrupted(self) -> list[str]:
        self._stopping = True
        return [] if self._can_redraw else [_(STOPPING)]

    def _spaced(self, lines: list[str]) -> list[str]:
        gap, self._after_header = self._after_header, False
        return ["", *lines] if gap else lines

    def _warning(self, warning: Diagnostic, columns: int) -> list[str]:
        return self._spaced(wrapped(f"{self._style.mark('warning')} {warning_text(warning)}", columns, "  "))

    def _failure(self, attempt: Attempt, columns: int) -> list[str]:
        style = self._style
        verdict = VERDICT_NAMES[attempt.verdict]
        name, source = cause(attempt)
        title = [
            f"{style.mark(verdict)} {style.paint('bold', attempt.locator)}",
            style.paint("dim", one_line(attempt.experiment, 200)),
            one_line(attempt.eval, 200)
            + (style.paint("dim", f" #{attempt.number}") if attempt.number else ""),
            style.paint(verdict, name),
            style.paint("dim", place(source)),
            style.paint("reused", _("(reused)")) if attempt.reused else "",
        ]
        lines = flow(title, columns, "  ", "    ")
        label_width = max(cells(_(label)) for label in _LABELS)
        room = max(columns - label_width - 6, 2)
        for label, text in particulars(attempt):
            body = folded(one_line(text, _LINES.get(label, 1) * room), room)
            labels = [style.paint("dim", pad(_(label), label_width)), *[" " * label_width] * len(body)]
            lines += [f"    {start}  {line}" for start, line in zip(labels, body, strict=False)]
        return self._spaced([clip(line, columns, style.ellipsis) for line in lines])


class GithubRenderer(AgentRenderer):
    """The `ci` mode on GitHub Actions: the log, with annotations and a step summary."""

    def __init__(self, invocation: Invocation, environ: Mapping[str, str], root: Path) -> None:
        super().__init__(invocation, CI_HEARTBEAT)
        self._workspace = environ.get("GITHUB_WORKSPACE")
        self._summary = None if invocation.dry_run else environ.get("GITHUB_STEP_SUMMARY")
        self._root = root

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        lines = super().durable(event, columns)
        match event.WhichOneof("event"):
            case "attempt" if lines:
                attempt = event.attempt
                title = f"{attempt.experiment} {attempt.eval} {verdict_word(attempt.verdict)}"
                message = f"{attempt.locator} {failure_sentence(attempt)}"
                return [*lines, self._annotation("error", title, message, cause(attempt)[1])]
            case "warning" if lines:
                warning = event.warning
                message = translated_message(warning)
                return [*lines, self._annotation("warning", warning.code, message, warning.source)]
            case "result":
                return [*self._conclusions(event.result), *lines]
        return lines

    def _conclusions(self, result: RunResult) -> Iterator[str]:
        if result.HasField("error"):
            error = result.error
            yield self._annotation("error", error.code, translated_message(error), error.source)
        if result.missed_gates:
            gates = " ".join(translated_text(result, gate) for gate in result.missed_gates)
            yield self._annotation("error", _("Missed gates"), gates, SourceLine())
        if self._summary:
            try:
                with open(self._summary, "a", encoding="utf-8") as file:
                    file.writelines(f"{line}\n" for line in self._markdown(result))
            except OSError as failure:
                message = _("The step summary cannot be written: {reason}.").format(reason=failure.strerror)
                yield warning_line(Diagnostic(code="step-summary-failed", message=message))

    def _annotation(self, level: str, title: str, message: str, source: SourceLine) -> str:
        properties = {"title": title}
        if source.file:
            line = {"line": str(source.line)} if source.line else {}
            properties = {"file": self._in_workspace(source.file)} | line | properties
        listed = ",".join(f"{k}={one_line(v, 300).translate(_IN_PROPERTY)}" for k, v in properties.items())
        return f"::{level} " + defused(f"{listed}::{one_line(message).replace('%', '%25')}")

    def _in_workspace(self, file: str) -> str:
        if self._workspace:
            relative = os.path.relpath(self._root / file, os.path.realpath(self._workspace))
            if not relative.startswith("../"):
                return relative
        return file

    def _markdown(self, result: RunResult) -> Iterator[str]:
        yield from ("", "## proveout", "", _(", ").join(map(_literal, outcome(result, PLAIN))), "")
        gates = [translated_text(result, gate) for gate in result.missed_gates]
        for problem in filter(None, [translated_message(result.error), *gates]):
            yield from (f"> {_literal(problem)}", "")
        if result.experiments:
            titles = list(figures(result.experiments[0], PLAIN))
            yield _row([_("experiment"), *map(_, titles)])
            yield "|---|" + "--:|" * len(titles)
            for summary in result.experiments:
                name = _("{experiment} (early exit: no rate)") if summary.cut_short else "{experiment}"
                yield _row([name.format(experiment=summary.id), *figures(summary, PLAIN).values()])
            yield ""
        if self.highlights.failures:
            titles = [_("locator"), _("experiment"), _("eval"), _("verdict"), _("cause")]
            yield from (_row(titles), "|---" * 5 + "|")
            for attempt in self.highlights.failures:
                verdict = verdict_word(attempt.verdict)
                rest = _row([attempt.experiment, attempt.eval, verdict, failure_sentence(attempt)])
                yield f"| `{attempt.locator}` {rest}"
            yield ""
        if unlisted := self.highlights.unlisted_failures.total():
            text = ngettext(
                "Not listed: {count:,} more failure.", "Not listed: {count:,} more failures.", unlisted
            )
            yield from (text.format(count=unlisted), "")


def _row(texts: list[str]) -> str:
    return f"| {' | '.join(map(_literal, texts))} |"


def _literal(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


class JsonRenderer(Renderer):
    required = True

    def __init__(self) -> None:
        self._lines = RunLines()

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        return [_encode(line) for line in self._lines.of(event)]
