"""Chooses the few failures and warnings that are listed, and counts the rest."""

from collections import Counter

from proveout._cli.output.regrading import Regraded
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, Attempt, Diagnostic

_MOST_KEPT = 10


class Highlights:
    """Each kind has its own allowance, so that a flood of one cannot hide the first of another."""

    def __init__(self, per_kind: int, in_all: int) -> None:
        self.failures: list[Attempt] = []
        # By experiment.
        self.unlisted_failures: Counter[str] = Counter()
        self.unlisted_warnings = 0
        self.kept: list[Attempt] = []
        self.kept_count = 0
        self.regraded = Regraded()
        self._per_kind = per_kind
        self._in_all = in_all
        self._failure_kinds: Counter[tuple[str, str, bool]] = Counter()
        self._warning_codes: Counter[str] = Counter()

    def lists_attempt(self, attempt: Attempt) -> bool:
        self.regraded.add(attempt)
        if attempt.kept_sandbox and not attempt.reused:
            self.kept_count += 1
            if len(self.kept) < _MOST_KEPT:
                self.kept.append(_copy(attempt))
        if attempt.verdict not in (VERDICT_FAILED, VERDICT_ERRORED):
            return False
        kind = (attempt.experiment, attempt.error.code, attempt.reused)
        # Reused failures come first, and must leave room for new ones.
        room = self._in_all // 2 if attempt.reused else self._in_all
        if self._failure_kinds[kind] >= self._per_kind or len(self.failures) >= room:
            self.unlisted_failures[attempt.experiment] += 1
            return False
        self._failure_kinds[kind] += 1
        self.failures.append(_copy(attempt))
        return True

    def lists_warning(self, warning: Diagnostic) -> bool:
        self._warning_codes[warning.code] += 1
        listed = self._warning_codes[warning.code] <= self._per_kind
        self.unlisted_warnings += not listed
        return listed


def _copy(attempt: Attempt) -> Attempt:
    """A part of a message keeps the whole batch in memory."""
    return Attempt.FromString(attempt.SerializeToString())
