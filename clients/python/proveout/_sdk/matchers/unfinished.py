"""Keeps a check on a value from passing on what an unfinished turn did not get to say."""

from typing import Any

from proveout._sdk.matchers.matcher import Matcher
from proveout._sdk.matchers.satisfies import Satisfies
from proveout._sdk.matchers.text import Excludes, Matches
from proveout_common.matching.findings import Finding, has_negation, unavailable


class OnUnfinished(Matcher):
    """A matcher, for a value that may come from such a turn. What the value does hold still counts."""

    __slots__ = ("_doubt", "_is_opaque", "_matcher")

    def __init__(self, matcher: Matcher, doubt: str, *, is_opaque: bool) -> None:
        """`is_opaque` says that the eval may have worked the value out from the turn, nobody knows how."""
        self._matcher, self._doubt, self._is_opaque = matcher, doubt, is_opaque
        self._name, self._expected = matcher._name, matcher._expected

    def _judge(self, value: Any) -> tuple[Finding, float | None]:
        finding, threshold = self._matcher._judge(value)
        is_doubtful = finding.score and self._may_rest_on_absence(value)
        return unavailable(self._doubt) if is_doubtful else finding, threshold

    def _may_rest_on_absence(self, value: Any) -> bool:
        matcher = self._matcher
        # Nobody knows what a user's function looks for.
        if self._is_opaque or isinstance(matcher, Excludes | Satisfies):
            return True
        if isinstance(matcher, Matches) and has_negation(matcher._pattern.source):
            return True
        if value is None or (type(value) in (list, tuple, dict, set, bool) and not value):
            return True
        try:
            return bool(matcher._examine("").score)
        except TypeError:
            return False
