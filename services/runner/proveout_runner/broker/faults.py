"""Turns a failed call on a sandbox into a Fault. A sandbox ends with its broker, so none is retried."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import cast

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.peer import is_broken_link
from proveout_common.text.i18n import N_

BROKER_LOST = "broker-lost"


def is_being_cancelled() -> bool:
    """Whether this task was cancelled. If not, a CancelledError came from what it awaited, such as a gRPC
    call whose channel closed."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0


@contextlib.contextmanager
def broker_faults() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        if not is_broken_link(failure):
            raise Fault.from_rpc(failure, "sandbox") from None
        raise broker_lost(str(cast(grpc.Call, failure).details())[-200:]) from None
    except asyncio.CancelledError:
        if is_being_cancelled():
            raise
        raise broker_lost("CANCELLED") from None


def broker_lost(detail: str) -> Fault:
    message = N_("The broker that held the sandbox stopped, or the connection to it broke ({detail}).")
    return Fault(BROKER_LOST, message.format(detail=detail))
