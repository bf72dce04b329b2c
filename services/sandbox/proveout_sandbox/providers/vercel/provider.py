"""The vercel provider, as far as it needs no SDK."""

from collections.abc import Mapping

from proveout_common.text.i18n import N_
from proveout_sandbox.providers.cloud.offer import Offer
from proveout_sandbox.providers.cloud.provider import CloudProvider

TOKEN_VARIABLES = ("VERCEL_TOKEN", "VERCEL_TEAM_ID", "VERCEL_PROJECT_ID")
OIDC_VARIABLE = "VERCEL_OIDC_TOKEN"

_OFFER = Offer(
    name="vercel",
    title="Vercel",
    package="vercel.sandbox",
    service="proveout_sandbox.providers.vercel.service:VercelService",
    keys=(TOKEN_VARIABLES, (OIDC_VARIABLE,)),
    key_remedy=N_("Set VERCEL_TOKEN, VERCEL_TEAM_ID and VERCEL_PROJECT_ID, or else VERCEL_OIDC_TOKEN."),
    concurrency=1,
    memory_step_mib=2048,
)


def vercel_provider(environ: Mapping[str, str]) -> CloudProvider:
    return CloudProvider(_OFFER, environ)
