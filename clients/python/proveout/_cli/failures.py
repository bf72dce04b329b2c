"""What the user is told when an exception ends a command. It is never our traceback."""

import contextlib
import errno
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import grpc

from proveout._cli.output.wording import error_text
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error
from proveout_protos.model_pb2 import Error

_UNWRITABLE = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EBADF)


def report(failure: Exception, results: str | None) -> int:
    """Says on standard error what happened, and returns the exit code."""
    error, code = explained(failure, results)
    if code == 1:
        # What is still buffered would fail again as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    with contextlib.suppress(OSError):
        os.write(2, error_text(error).encode(sys.stderr.encoding, "backslashreplace"))
    return code


def explained(failure: Exception, results: str | None) -> tuple[Error, int]:
    """An exception as an Error and an exit code. It is in English, since it may go into a report."""
    if isinstance(failure, grpc.RpcError):
        failure = Fault.from_rpc(failure, "proveout")
    if isinstance(failure, Fault):
        return failure.error, 1 if failure.code in ("disk-full", "store-failed", "output-failed") else 2
    if isinstance(failure, OSError) and failure.errno in _UNWRITABLE:
        message = N_("The output cannot be written: {reason}.")
        if failure.filename:
            message = N_("{path} cannot be written: {reason}.")
        message = message.format(path=one_line(str(failure.filename)), reason=failure.strerror)
        return new_error("output-failed", message), 1
    if isinstance(failure, FileNotFoundError) and _folder_is_gone():
        return new_error("folder-missing", N_("The current folder has been deleted. Change to another.")), 2
    what = one_line(f"{type(failure).__name__}: {failure}", 300)
    message = N_("proveout has an internal fault: {error}")
    if path := _save_traceback(failure, results):
        message = N_("proveout has an internal fault: {error}. Please report it, with {path}")
    return new_error("internal-fault", message.format(error=what, path=one_line(str(path)))), 2


def _folder_is_gone() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False


def _save_traceback(failure: Exception, results: str | None) -> Path | None:
    name = f"fault-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    for beside_store in (True, False):
        with contextlib.suppress(OSError):
            path = (
                _logs_folder(results) if beside_store else Path(tempfile.mkdtemp(prefix="proveout-"))
            ) / name
            path.write_text("".join(traceback.format_exception(failure)), "utf-8", "backslashreplace")
            return path
    return None


def _logs_folder(results: str | None) -> Path:
    """The folder of logs in the store that exists. A fault is no reason to make a store."""
    here = Path.cwd()
    stores = [Path(results)] if results else [folder / ".proveout" for folder in (here, *here.parents)]
    logs = next((store for store in stores if store.is_dir()), stores[0]) / "logs"
    logs.mkdir(exist_ok=True)
    return logs
