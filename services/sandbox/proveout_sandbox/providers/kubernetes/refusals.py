"""What the API server's refusals mean for an attempt."""

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_sandbox import faults
from proveout_sandbox.providers.kubernetes.settings import unavailable


class Refusal(Fault):
    """An answer other than success, as the Fault that it is when nothing better is known."""

    def __init__(self, http_status: int, said: str, retry_after: float = 0) -> None:
        fault = _classified(http_status, said, retry_after)
        super().__init__(fault.code, str(fault), status=fault.status)
        self.error.CopyFrom(fault.error)
        self.http_status = http_status
        self.said = said

    @property
    def is_quota(self) -> bool:
        return self.http_status == 403 and "exceeded quota" in self.said


def may_pass(fault: Fault) -> bool:
    return fault.error.failure_class.retryable


def _classified(status: int, said: str, retry_after: float) -> Fault:
    if status == 401:
        return unavailable(N_("The cluster does not accept these credentials. Log in to it again."))
    # A new namespace gets its service account a moment later.
    is_early = status == 403 and "error looking up service account" in said
    if status in (408, 409, 410, 429) or status >= 500 or is_early:
        message = N_("The cluster could not do that now ({status}): {said}").format(status=status, said=said)
        fault = faults.create_failed(message)
        fault.error.failure_class.retry_after = retry_after
        return fault
    if status in (400, 413, 422):
        return faults.bad_setting(N_("The cluster refused the sandbox's settings: {said}").format(said=said))
    return unavailable(N_("The cluster refused ({status}): {said}").format(status=status, said=said))
