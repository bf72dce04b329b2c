"""Lets a command that reads many attempts go on past those whose evidence the store has lost."""

import sys
from collections.abc import Callable
from typing import TypeVar

import grpc

from proveout._json.attempts import attempt_line
from proveout._json.values import Line
from proveout_common.rpc.faults import LOST_BLOB, Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _
from proveout_common.text.templates import translated_message
from proveout_protos.model_pb2 import Attempt

_Result = TypeVar("_Result")


def unless_lost(locator: str, read: Callable[[str], _Result]) -> _Result | Fault:
    """What is read from an attempt's evidence, or else the loss, which is also said on standard error."""
    try:
        return read(locator)
    except grpc.RpcError as failure:
        fault = Fault.from_rpc(failure, "runner")
        if fault.code not in LOST_BLOB:
            raise
    text = _("The evidence of {locator} is left out. {reason}")
    print(one_line(text.format(locator=locator, reason=translated_message(fault.error))), file=sys.stderr)
    return fault


def line_unless_lost(attempt: Attempt, read: Callable[[str], Line]) -> Line:
    """If the evidence is lost, the line has none of its fields, which could be taken for empty."""
    line = unless_lost(attempt.locator, read)
    if isinstance(line, Fault):
        return attempt_line(attempt) | {"evidence_error": {"code": line.code, "message": line.error.message}}
    return line
