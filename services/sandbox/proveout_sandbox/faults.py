"""The broker's failures, each with its status and its class."""

from grpc import StatusCode

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import with_template, with_templates
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_protos.sandbox_pb2 import ProviderStatus


def bad_request(message: str) -> Fault:
    return Fault("bad-request", message, status=StatusCode.INVALID_ARGUMENT)


def bad_setting(message: str) -> Fault:
    return Fault(
        "invalid-sandbox-setting", message, status=StatusCode.INVALID_ARGUMENT, scope=FAILURE_SCOPE_EXPERIMENT
    )


def halting(code: str, message: str, *, retryable: bool = False) -> Fault:
    """A failure that every attempt with these settings would meet."""
    return Fault(code, message, scope=FAILURE_SCOPE_EXPERIMENT, retryable=retryable)


class Unavailable(Fault):
    """A provider cannot be used. `doctor` shows what was found and its remedy apart."""

    def __init__(self, detail: str, remedy: str, *, retryable: bool = False) -> None:
        message = sentences(detail, remedy)
        super().__init__("provider-unavailable", message, scope=FAILURE_SCOPE_EXPERIMENT, retryable=retryable)
        self.provider_status = with_templates(ProviderStatus, detail=detail, remedy=remedy)


def create_failed(message: str, *, retryable: bool = True) -> Fault:
    return Fault("sandbox-create-failed", message, status=StatusCode.UNAVAILABLE, retryable=retryable)


def destroy_failed(message: str) -> Fault:
    return Fault("sandbox-destroy-failed", message, status=StatusCode.UNAVAILABLE, retryable=True)


def lost(message: str) -> Fault:
    return Fault("sandbox-lost", message, status=StatusCode.ABORTED)


def broker_stopped() -> Fault:
    message = N_("The sandbox was destroyed because its broker shut down.")
    return Fault("broker-lost", message, status=StatusCode.ABORTED)


def guest_exited(status: int | None, stderr: str) -> Fault:
    """The loss of a sandbox whose guest ended unasked. It exits with 0 when it is told to stop."""
    if not status:
        return lost(N_("The sandbox was killed from outside."))
    if status > 128:
        message = N_("The sandbox was killed from outside, by signal {signal}.")
        return lost(message.format(signal=status - 128))
    message = N_("The sandbox's guest exited with code {code}.")
    return lost(sentences(message.format(code=status), stderr.strip()))


def unusable(status: ProviderStatus, *, retryable: bool = False) -> Fault:
    """For a provider whose check found something missing."""
    detail, remedy = (with_template(text, status.templates) for text in (status.detail, status.remedy))
    return Unavailable(detail, remedy, retryable=retryable)


def out_of_memory() -> Fault:
    return Fault(
        "sandbox-out-of-memory",
        N_(
            "The sandbox ran out of memory, and the kernel killed a process in it. "
            "If the task needs more, raise `memory` in the sandbox's settings."
        ),
        status=StatusCode.ABORTED,
    )


def not_found(sandbox_id: str) -> Fault:
    message = N_("This broker holds no open sandbox with the id {id}.").format(id=repr(sandbox_id[:64]))
    return Fault("sandbox-not-found", message, status=StatusCode.NOT_FOUND)


def again(fault: Fault) -> Fault:
    """A copy to raise, since one exception raised by many tasks would collect all their tracebacks."""
    return Fault.of(fault.error, fault.status)
