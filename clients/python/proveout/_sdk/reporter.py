"""The protocol of a user's own reporter."""

from collections.abc import Awaitable
from typing import Any, Protocol


class Reporter(Protocol):
    """Hears of a run as it goes. Define any of the methods, async or plain; subclassing is optional.

    Calls never overlap. One that raises becomes the warning `reporter-failed`, and stops nothing.
    """

    def on_start(self, run_id: str) -> Awaitable[None] | None:
        """The run has started."""
        return None

    def on_attempt(self, attempt: dict[str, Any]) -> Awaitable[None] | None:
        """An attempt, new or reused, has its verdict. The object is the `attempt` line of `--json`."""
        return None

    def on_result(self, result: dict[str, Any]) -> Awaitable[None] | None:
        """The run has ended. The object is the `result` line of `--json`."""
        return None
