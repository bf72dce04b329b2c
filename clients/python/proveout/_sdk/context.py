"""The `t` that an eval is given."""

import contextlib
import contextvars
from collections.abc import Coroutine, Iterator
from functools import cached_property
from typing import Any, NoReturn

from proveout._sdk.checks import CheckBook, CheckHandle
from proveout._sdk.evidence_checks import SandboxChecks
from proveout._sdk.judge import JudgeChecks
from proveout._sdk.matchers import Matcher, OnUnfinished
from proveout._sdk.runtime import AttemptFacts, Runtime
from proveout._sdk.sandbox import Paths, Sandbox, Verifier
from proveout._sdk.session import Session, doubt_about, doubt_about_derived, is_derived
from proveout._sdk.wire import wire_text
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import SourceLine

# Where a failed assertion keeps the context that it was raised in, which knows its groups.
RAISED_IN = "_proveout_context"


class CheckedSandbox(Sandbox, SandboxChecks):
    """`t.sandbox`: the sandbox, and checks on what the agent did in it."""

    _by_eval = True

    def __init__(self, runtime: Runtime, book: CheckBook) -> None:
        super().__init__(runtime)
        self._book = book


class Context(Session, AttemptFacts):
    """One attempt at an eval. It is the attempt's first session too, but its checks look at every session."""

    _name = "t"

    def __init__(self, runtime: Runtime, book: CheckBook) -> None:
        super().__init__(runtime, book, 0, [])
        self._scope = {}
        self._sessions = 1

    @cached_property
    def sandbox(self) -> CheckedSandbox:
        """The attempt's sandbox. Raises AttemptError "no-sandbox" if the experiment has none."""
        return CheckedSandbox(self._runtime, self._book)

    @cached_property
    def judge(self) -> JudgeChecks:
        """Checks that a judge model grades once the eval has ended."""
        return JudgeChecks(self._book, self._turns)

    def new_session(self) -> Session:
        """Starts another conversation, with no history, in the same sandbox."""
        self._sessions += 1
        return Session(self._runtime, self._book, self._sessions - 1, self._turns)

    def verifier(self, paths: Paths, *, exclude: Paths = (), setup: bool = True) -> Verifier:
        """`async with t.verifier(paths=["src"]) as box:` gives a fresh sandbox, destroyed after the block.

        It has all that was written and run before the first turn, and then the agent's changes to `paths`.

        Args:
            paths: Files, folders or globs in the work directory.
            exclude: What among them is to stay as it was set up.
            setup: False leaves out what the eval wrote and ran. The sandbox's own setup still runs.
        """
        return Verifier(self._runtime, paths, exclude, setup)

    def check(self, value: object, matcher: Matcher) -> CheckHandle:
        """Checks a value. The eval goes on whatever the outcome."""
        if (doubt := doubt_about(value, self._turns)) and isinstance(matcher, Matcher):
            is_opaque = bool(doubt_about_derived(self._turns)) and is_derived(value, self._turns)
            matcher = OnUnfinished(matcher, doubt, is_opaque=is_opaque)
        return self._book.value(value, matcher)

    def require(self, value: object, matcher: Matcher) -> Coroutine[Any, Any, CheckHandle]:
        """Checks a value, and stops the eval unless the check passes."""
        handle = self.check(value, matcher)
        return self._runtime.operation("t.require", self._gate, handle, must_finish=True)

    def score(self, name: str, value: float) -> CheckHandle:
        """Records a measurement from 0 to 1."""
        return self._book.score(name, value, doubt_about_derived(self._turns))

    @contextlib.contextmanager
    def group(self, name: str) -> Iterator[None]:
        """Files the checks that are made inside `with t.group(name):` under that name."""
        with self._book.group(name):
            try:
                yield
            except AssertionError as error:
                vars(error).setdefault(RAISED_IN, contextvars.copy_context())
                raise

    def skip(self, reason: str = "") -> NoReturn:
        """Stops the eval. It is skipped, unless a check has failed already."""
        self._runtime.stop_eval(skipped=wire_text(str(reason)) or N_("No reason was given."))

    def log(self, text: object) -> None:
        """Adds a line to the attempt's log, as print does."""
        self._runtime.log(str(text))

    async def _gate(self, source: SourceLine, handle: CheckHandle) -> CheckHandle:
        if not handle.passed:
            self._runtime.stop_eval()
        return handle
