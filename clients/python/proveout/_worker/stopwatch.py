"""Times the user's function where it runs, so that none of proveout's time is taken for the agent's."""

import functools
import sys
from collections.abc import Awaitable
from time import monotonic
from types import ModuleType

from proveout_protos.worker_pb2 import Answer


class Stopwatch:
    # How long the function ran, and how much of that its requests to the sandbox were on their way.
    ran = 0.0
    _on_the_wire = 0.0
    # Of the requests that overlap now: their number, when the first was sent, and when their commands would
    # have ended with no wire.
    _under_way = 0
    _first_sent = _commands_ended = 0.0

    @property
    def seconds(self) -> float:
        return max(0.0, self.ran - self._on_the_wire)

    async def without_the_wire(self, request: Awaitable[Answer]) -> Answer:
        """Of a request to the sandbox, only the time that a command runs there counts."""
        sent = monotonic()
        if not self._under_way:
            self._first_sent = self._commands_ended = sent
        self._under_way += 1
        worked: float | None = None
        try:
            answer = await request
            worked = answer.command.duration
            return answer
        finally:
            now = monotonic()
            # A command that the agent gave up on ran until then.
            self._commands_ended = max(self._commands_ended, now if worked is None else sent + worked)
            self._under_way -= 1
            if not self._under_way:
                self._on_the_wire += max(0.0, now - self._commands_ended)


@functools.cache
def load_matchers() -> None:
    """Imports what `schema()` would import at its first call, if the project has taken that matcher.

    An async agent shares the evals' loop, so that import would hold up each turn that is under way.
    """
    if expect := sys.modules.get("proveout.expect"):
        modules = (
            module for name, module in list(sys.modules.items()) if name.partition(".")[0] != "proveout"
        )
        names = (
            object.__getattribute__(module, "__dict__")
            for module in modules
            if isinstance(module, ModuleType)
        )
        if any(one.get("schema") is expect.schema or one.get("expect") is expect for one in names):
            expect.schema({})
