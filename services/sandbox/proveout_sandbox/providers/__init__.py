"""The providers by name. Each is imported when it is first used."""

import pkgutil
from collections.abc import Mapping

from proveout_common.text.i18n import N_
from proveout_sandbox import faults
from proveout_sandbox.provider import Provider

_BUILT_IN = {
    "local": "proveout_sandbox.providers.local.provider:LocalProvider",
    "docker": "proveout_sandbox.providers.docker.provider:DockerProvider",
    "kubernetes": "proveout_sandbox.providers.kubernetes.provider:KubernetesProvider",
    "e2b": "proveout_sandbox.providers.cloud.vendors:e2b_provider",
    "vercel": "proveout_sandbox.providers.cloud.vendors:vercel_provider",
}
_ENTRY_POINT_GROUP = "proveout.sandbox_providers"


def provider_names() -> list[str]:
    return list(_BUILT_IN | _plug_ins())


def load_provider(name: str, environ: Mapping[str, str]) -> Provider:
    target = _BUILT_IN.get(name) or _plug_ins().get(name)
    if target is None:
        known = ", ".join(provider_names())
        problem = N_("There is no sandbox provider named {name}. Use one of: {names}.")
        raise faults.bad_setting(problem.format(name=repr(name[:64]), names=known))
    try:
        provider: Provider = pkgutil.resolve_name(target)(environ)
    except Exception as error:
        message = f"The {name} provider could not be loaded: {type(error).__name__}: {error}"
        raise faults.halting("provider-unavailable", message) from error
    return provider


def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=_ENTRY_POINT_GROUP)}
