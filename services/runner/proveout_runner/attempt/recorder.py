"""Collects one attempt's evidence as it happens."""

import time
from collections import deque
from collections.abc import Callable, Mapping

from proveout_common.text.truncation import start_of
from proveout_protos.model_pb2 import AgentUse, Check, Diagnostic, Error, Evidence, Phase, Reply

_PROGRESS_LINES = 20
# Of a longer log, this many lines are kept from each end.
_LOG_LINES = 1000
_MOST_WARNINGS = 50
_MOST_SERVERS = 10


class Recorder:
    """An attempt's evidence so far, with its phase, its first error and what it has read."""

    def __init__(
        self,
        on_status: Callable[[str, str], None],
        on_warning: Callable[[Diagnostic], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`on_status` gets the phase and the last progress line whenever either changes."""
        self.evidence = Evidence()
        self.phase = ""
        # The first failure that makes the attempt errored, even if the eval catches it.
        self.error: Error | None = None
        self.reads: dict[str, str] = {}
        self.agent_use: AgentUse | None = None
        # Those that the agent has called, other than a model's or a collector of telemetry.
        self.servers: list[str] = []
        self.on_server: Callable[[], None] = lambda: None
        # By turn: what the worker said of the model requests of tries that gave no reply.
        self.doubts: dict[int, Reply] = {}
        # Whether the verdict may rest on what the turns cost.
        self.cost_counts = False
        self.blobs: dict[str, bytes] = {}
        # Once it is judged, an attempt's checks and error no longer change.
        self.judged = False
        self.progress: deque[str] = deque(maxlen=_PROGRESS_LINES)
        self._on_status = on_status
        self._on_warning = on_warning
        self.clock = clock
        # When it began, by the clock, and the time from which evidence counts, which `skip` moves back.
        self.began = self._zero = clock()
        self._open: Phase | None = None
        self._log_tail: deque[str] = deque(maxlen=_LOG_LINES)
        self._log_lines = 0

    def now(self) -> float:
        """Seconds since the attempt began."""
        return self.clock() - self._zero

    def skip(self, seconds: float) -> None:
        """Moves `now` on, for time that did not pass."""
        self._zero -= seconds

    def begin(self, phase: str) -> None:
        """Starts a phase, and ends the one before it."""
        now = self.now()
        self._end_phase(now)
        self._open = self.evidence.timing.add(name=phase, start=now)
        self.show(phase)

    def show(self, phase: str) -> None:
        """Reports a phase without timing it, as for one inside another."""
        self.phase = phase
        self._on_status(phase, self.progress[-1] if self.progress else "")

    def fail(self, error: Error) -> None:
        """Keeps the error, if it is the first."""
        if self.error is None and not self.judged:
            self.error = Error()
            self.error.CopyFrom(error)
            self.error.phase = error.phase or self.phase

    def check(self, check: Check) -> None:
        """Adds a check, or replaces the one that has its index."""
        checks = self.evidence.checks
        if self.judged:
            return
        if check.index < len(checks) and checks[check.index].index == check.index:
            checks[check.index].CopyFrom(check)
        elif not checks or checks[-1].index < check.index:
            checks.append(check)
        else:
            # Checks from several threads can arrive out of order.
            others = [other for other in checks if other.index != check.index]
            ordered = sorted([*others, check], key=lambda one: one.index)
            self.evidence.ClearField("checks")
            self.evidence.checks.extend(ordered)

    def log(self, line: str) -> None:
        self._log_lines += 1
        (self.evidence.log if self._log_lines <= _LOG_LINES else self._log_tail).append(line)

    def note(self, line: str) -> None:
        """Logs a line, and shows it as the attempt's progress."""
        self.progress.append(start_of(line, 1000))
        self.log(line)
        self.show(self.phase)

    def warn(self, warning: Diagnostic) -> None:
        if len(self.evidence.warnings) < _MOST_WARNINGS:
            self.evidence.warnings.append(warning)
        self._on_warning(warning)

    def note_server(self, server: str) -> None:
        self.on_server()
        if server not in self.servers and len(self.servers) < _MOST_SERVERS:
            self.servers.append(server)

    def add_reads(self, reads: Mapping[str, str]) -> None:
        """Notes what the attempt depends on, with digests. An empty digest takes an entry back."""
        for path in reads:
            if digest := reads[path]:
                self.reads[path] = digest
            else:
                self.reads.pop(path, None)

    def close(self) -> None:
        self._end_phase(self.now())
        if (dropped := self._log_lines - 2 * _LOG_LINES) > 0:
            self.evidence.log.append(f"[{dropped} lines of the log were dropped here]")
        if self._log_tail:
            self.evidence.log.extend(self._log_tail)

    def _end_phase(self, now: float) -> None:
        if self._open is not None:
            self._open.duration = now - self._open.start
            self._open = None
