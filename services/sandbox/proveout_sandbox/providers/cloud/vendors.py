"""The e2b and vercel providers, as far as they are known without importing their SDKs."""

import functools

from proveout_common.text.i18n import N_
from proveout_sandbox.providers.cloud.provider import CloudProvider
from proveout_sandbox.providers.cloud.service import Offer

_E2B = Offer(
    name="e2b",
    title="E2B",
    package="e2b",
    service="proveout_sandbox.providers.cloud.e2b:E2BService",
    keys=(("E2B_API_KEY",),),
    key_remedy=N_("Set E2B_API_KEY to a key from E2B's dashboard."),
    concurrency=20,
    memory_step_mib=128,
)
TOKEN_VARIABLES = ("VERCEL_TOKEN", "VERCEL_TEAM_ID", "VERCEL_PROJECT_ID")
OIDC_VARIABLE = "VERCEL_OIDC_TOKEN"
_VERCEL = Offer(
    name="vercel",
    title="Vercel",
    package="vercel.sandbox",
    service="proveout_sandbox.providers.cloud.vercel:VercelService",
    keys=(TOKEN_VARIABLES, (OIDC_VARIABLE,)),
    key_remedy=N_("Set VERCEL_TOKEN, VERCEL_TEAM_ID and VERCEL_PROJECT_ID, or else VERCEL_OIDC_TOKEN."),
    concurrency=1,
    memory_step_mib=2048,
)


e2b_provider = functools.partial(CloudProvider, _E2B)
vercel_provider = functools.partial(CloudProvider, _VERCEL)
