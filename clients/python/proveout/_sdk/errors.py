"""The errors by which the user's code says how far a failure reaches."""

import errno
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from proveout_common.text.i18n import N_

if TYPE_CHECKING:
    from proveout_protos.model_pb2 import Error


@dataclass(frozen=True, kw_only=True)
class FailureClass:
    """What a failure means. A classifier returns one, and an error may carry one as `failure_class`.

    Args:
        retryable: The agent provably had not begun on the turn, so sending it again pays nothing twice.
        reason: A few words on why, such as "rate limit".
        scope: "eval" or "experiment" starts no further attempt of it.
        retry_after: How many seconds the other side asked to be left alone.
        owner: Whose fault it is. If not given, an agent's failure that is retryable or stops other work is
            the infrastructure's, and any other is the fault of whoever raised it.
    """

    retryable: bool = False
    reason: str = ""
    scope: Literal["attempt", "eval", "experiment"] = "attempt"
    retry_after: float | None = None
    owner: Literal["agent", "eval", "infrastructure"] | None = None

    def __post_init__(self) -> None:
        if self.owner not in (None, "agent", "eval", "infrastructure"):
            raise ValueError(f'An owner is "agent", "eval" or "infrastructure", not {self.owner!r}.')
        if self.scope not in ("attempt", "eval", "experiment"):
            message = N_('A scope is "attempt", "eval" or "experiment", not {given}.')
            raise ValueError(message.format(given=repr(self.scope)))
        wait = self.retry_after
        if wait is not None and not (isinstance(wait, int | float) and 0 <= wait < math.inf):
            raise ValueError(f"retry_after is a number of seconds, 0 or more, not {wait!r}.")


class RetryableError(Exception):
    """Raised by an agent that had not begun on its turn, to be sent the same message again."""

    failure_class = FailureClass(retryable=True)

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.failure_class = FailureClass(retryable=True, retry_after=retry_after)


class EvalFatalError(Exception):
    """No further attempt of this eval can succeed in this experiment, so none is started."""

    failure_class = FailureClass(scope="eval")


class ExperimentFatalError(Exception):
    """No further attempt of this experiment can succeed, so none is started."""

    failure_class = FailureClass(scope="experiment")


class AttemptError(Exception):
    """What a turn or a sandbox call raises when it cannot be done. `code` is stable, as in "no-sandbox"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


_OS_ERRORS = {
    "file-not-found": errno.ENOENT,
    "is-a-directory": errno.EISDIR,
    "not-a-directory": errno.ENOTDIR,
    "permission-denied": errno.EACCES,
    "disk-full": errno.ENOSPC,
    "checksum-mismatch": errno.EIO,
    "io-error": errno.EIO,
}


def exception_for(error: "Error") -> Exception:
    """What to raise for an error of the runner's. `carried_error` gets it back."""
    from proveout_common.text.templates import message_of

    exception: Exception
    if number := _OS_ERRORS.get(error.code):
        exception = OSError(number, error.message)
    else:
        exception = AttemptError(error.code, message_of(error))
    vars(exception)["_proveout_error"] = error
    return exception


def carried_error(exception: BaseException) -> "Error | None":
    return vars(exception).get("_proveout_error")
