"""The e2b provider, as far as it needs no SDK."""

from collections.abc import Mapping

from proveout_common.text.i18n import N_
from proveout_sandbox.providers.cloud.offer import Offer
from proveout_sandbox.providers.cloud.provider import CloudProvider

_OFFER = Offer(
    name="e2b",
    title="E2B",
    package="e2b",
    service="proveout_sandbox.providers.e2b.service:E2BService",
    keys=(("E2B_API_KEY",),),
    key_remedy=N_("Set E2B_API_KEY to a key from E2B's dashboard."),
    concurrency=20,
    memory_step_mib=128,
)


def e2b_provider(environ: Mapping[str, str]) -> CloudProvider:
    return CloudProvider(_OFFER, environ)
