"""What a cloud's refusals mean: which halt an experiment, and which are worth another try."""

import re
from collections.abc import Mapping

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.sandbox_pb2 import ProviderStatus
from proveout_sandbox import faults
from proveout_sandbox.providers.cloud.offer import Offer
from proveout_sandbox.providers.cloud.service import Trouble

_ABOUT_AN_IMAGE = re.compile(r"\b(?:image|template)", re.IGNORECASE)
_ABSENT = re.compile(r"not.found|not.exist|no access|have access", re.IGNORECASE)


class Failures:
    def __init__(self, offer: Offer, environ: Mapping[str, str]) -> None:
        self._offer = offer
        self._secrets = offer.secrets(environ)

    def status(self, trouble: Trouble) -> ProviderStatus:
        if trouble.may_pass:
            message = N_("{cloud} is busy or cannot be reached ({reason}).")
            remedy = N_("Check the network, or try again later.")
        elif trouble.status == 402:
            message, remedy = N_("{cloud} refused the account ({reason})."), N_("Check its plan and billing.")
        else:
            message, remedy = N_("{cloud} refused the key ({reason})."), self._offer.key_remedy
        return ProviderStatus(detail=self._say(message, trouble), remedy=remedy)

    def of_account(self, trouble: Trouble) -> Fault:
        status = self.status(trouble)
        message = f"{status.detail} {status.remedy}"
        return faults.halting("provider-unavailable", message, retryable=trouble.may_pass)

    def of_create(self, trouble: Trouble, image: str) -> Fault:
        if trouble.may_pass:
            return self.of_start(trouble)
        if _ABOUT_AN_IMAGE.search(trouble.said) and (trouble.status == 404 or _ABSENT.search(trouble.said)):
            message = N_("{cloud} has no template or image {image} that this key may use ({reason}).")
            return faults.halting("image-not-found", self._say(message, trouble, image=repr(image[:300])))
        if trouble.status in (400, 422):
            message = N_("{cloud} refused the sandbox's settings ({reason}).")
            return faults.bad_setting(self._say(message, trouble))
        return self.of_account(trouble)

    def of_start(self, trouble: Trouble) -> Fault:
        message = N_("{cloud} could not start the sandbox ({reason}).")
        fault = faults.create_failed(self._say(message, trouble))
        fault.error.failure_class.retry_after = trouble.retry_after
        return fault

    def of_stream(self, trouble: Trouble, renewal: Trouble | None) -> Fault:
        """`renewal` is why the sandbox's life was last not extended."""
        if renewal:
            message = N_("The sandbox ended because {cloud} did not extend its life ({reason}).")
            return faults.lost(self._say(message, renewal))
        if trouble.is_gone:
            message = N_(
                "The sandbox was killed from outside, or lived as long as your plan on {cloud} allows."
            )
        else:
            message = N_("The connection to the sandbox on {cloud} broke ({reason}).")
        return faults.lost(self._say(message, trouble))

    def of_keep(self, trouble: Trouble) -> Fault:
        message = N_("{cloud} did not keep the sandbox ({reason}).")
        return Fault("sandbox-keep-failed", self._say(message, trouble))

    def of_destroy(self, trouble: Trouble) -> Fault:
        message = N_("{cloud} did not remove the sandbox ({reason}).")
        return faults.destroy_failed(self._say(message, trouble))

    def _say(self, message: str, trouble: Trouble, **more: str) -> str:
        reason = trouble.said
        for secret in self._secrets:
            reason = reason.replace(secret, "[masked]")
        reason = " ".join(reason.split())[:500].rstrip(".")
        return message.format(cloud=self._offer.title, reason=reason, **more)
