"""The `ci` renderer on GitHub Actions: the log, with annotations and a step summary."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from proveout._cli.output.agent import CI_HEARTBEAT, AgentRenderer
from proveout._cli.output.closing import outcome
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.style import PLAIN
from proveout._cli.output.summary import figures
from proveout._cli.output.wording import cause, defused, failure_sentence, verdict_word, warning_line
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext
from proveout_common.text.relaying import relayed
from proveout_protos.model_pb2 import Diagnostic, RunResult, SourceLine
from proveout_protos.runner_pb2 import RunEvent

_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!#@:]")


class GithubRenderer(AgentRenderer):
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
                message = relayed(warning.message)
                return [*lines, self._annotation("warning", warning.code, message, warning.source)]
            case "result":
                return [*self._conclusions(event.result), *lines]
        return lines

    def _conclusions(self, result: RunResult) -> Iterator[str]:
        if result.HasField("error"):
            error = result.error
            yield self._annotation("error", error.code, relayed(error.message), error.source)
        if result.missed_gates:
            gates = " ".join(map(relayed, result.missed_gates))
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
        for problem in filter(None, [result.error.message, *result.missed_gates]):
            yield from (f"> {_literal(relayed(problem))}", "")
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
