"""Undoes what an attempt set up: in reverse order, on every path, and never changing the verdict."""

import time
from collections.abc import Awaitable, Callable

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import Diagnostic
from proveout_runner.attempt.deadline import time_limit
from proveout_runner.workers.link import WorkerLost

TEARDOWN_SECONDS = 30.0

Step = Callable[[], Awaitable[object]]


async def tear_down(what: str, step: Step, clock: Callable[[], float] = time.monotonic) -> Diagnostic | None:
    """Gives one step its time. Returns a warning if it failed."""
    try:
        async with time_limit(TEARDOWN_SECONDS, clock):
            await step()
    except TimeoutError:
        return _failed(what, f"it did not end within {TEARDOWN_SECONDS:.0f} s.")
    except WorkerLost:
        return _failed(what, "the worker was lost.")
    except Fault as fault:
        warning = _failed(what, fault.error.message)
        if fault.error.HasField("source"):
            warning.source.CopyFrom(fault.error.source)
        return warning
    return None


def _failed(what: str, why: str) -> Diagnostic:
    return Diagnostic(code="teardown-failed", key=f"teardown-failed {what}", message=f"{what} failed: {why}")
