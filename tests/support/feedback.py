"""A terminal and a clock to show runs on, and the messages that a runner would send."""

import errno
import os

import pyte

from proveout._cli.output.coordinator import Coordinator
from proveout_protos.model_pb2 import (
    COMPLETION_COMPLETE,
    Attempt,
    Counts,
    Diagnostic,
    ExperimentSummary,
    RunResult,
    Verdict,
)
from proveout_protos.runner_pb2 import Progress, RunEvent

HOSTILE = "a\x00b\x1b[2J\x1b]0;title\x07\x9b31m]]>\r\n::error::x ##[add-mask]y \u202e\u2028\uffff"


class Screen:
    """What a real terminal would show, with what has scrolled off its top."""

    def __init__(self, columns=100, rows=30):
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self.stream = pyte.Stream(self.screen)

    @property
    def lines(self):
        columns = range(self.screen.columns)
        history = ["".join(row[x].data for x in columns) for row in self.screen.history.top]
        lines = [line.rstrip() for line in history + self.screen.display]
        while lines and not lines[-1]:
            lines.pop()
        return lines

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def cursor_hidden(self):
        return self.screen.cursor.hidden


class FakeTerminal(Screen):
    def __init__(self, columns=100, rows=30):
        super().__init__(columns, rows)
        self.writes = []
        self.full = False
        self.abandoned = False
        self.background = False

    def write(self, text):
        if self.full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.writes.append(text)
        self.stream.feed(text.replace("\n", "\r\n"))

    def size(self):
        return self.screen.columns, self.screen.lines

    def is_abandoned(self):
        return self.abandoned

    def in_background(self):
        return self.background

    @property
    def written(self):
        return "".join(self.writes)


class Stage:
    """A coordinator with its fakes."""

    def __init__(self, renderer, columns=100, rows=30):
        self.now = 0.0
        self.cancels = 0
        self.output = FakeTerminal(columns, rows)
        self.errors = FakeTerminal(columns, rows)
        self.coordinator = Coordinator(renderer, self.output, self.errors, self._cancel, lambda: self.now)

    def _cancel(self):
        self.cancels += 1

    def wait(self, seconds):
        for _ in range(round(seconds * 4)):
            self.now += 0.25
            self.coordinator.tick()


def attempt(verdict="passed", eval="basic/weather", experiment="codex", **fields):
    if verdict == "failed":
        source = {"file": "evals/basic.py", "line": 7}
        check = {"name": "includes", "expected": "sunny", "seen": "It rains.", "source": source}
        fields.setdefault("failed_check", check)
    if verdict == "errored":
        fields.setdefault("error", {"code": "timeout", "phase": "agent.run", "message": "It took over 60 s."})
    fields.setdefault("locator", "@1k2m9qrs")
    value = Verdict.Value(f"VERDICT_{verdict.upper()}")
    return RunEvent(attempt=Attempt(experiment=experiment, eval=eval, verdict=value, **fields))


def warning(code="no-checks", message="It made no check.", **fields):
    return RunEvent(warning=Diagnostic(code=code, message=message, **fields))


def counts(**numbers):
    return Counts(total=sum(numbers.values()), **numbers)


def progress(active=(), waits=(), elapsed=0, **numbers):
    return Progress(
        counts=counts(running=len(active), **numbers), active=active, waits=waits, elapsed=elapsed
    )


def summary(id="codex", **fields):
    usual = {"evals": 10, "passed": 8, "failed": 1, "errored": 1, "pass_rate": 0.8, "interval": [0.49, 0.943]}
    return ExperimentSummary(id=id, **(usual | fields))


def result(**fields):
    usual = {
        "completion": COMPLETION_COMPLETE,
        "counts": counts(passed=8, failed=1, errored=1),
        "experiments": [summary()],
        "duration": 75,
    }
    return RunResult(**(usual | fields))
