"""What is known of a cloud without its SDK."""

from collections.abc import Mapping
from dataclasses import dataclass

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox import faults

MIB = 1024 * 1024


@dataclass(frozen=True)
class Offer:
    # Of the provider, and of its extra.
    name: str
    title: str
    # The module of its SDK, and the class of the Service that uses that.
    package: str
    service: str
    # Any one group of variables is enough. The first of each holds the secret.
    keys: tuple[tuple[str, ...], ...]
    key_remedy: str
    concurrency: int
    memory_step_mib: int

    def has_key(self, environ: Mapping[str, str]) -> bool:
        return any(all(environ.get(name, "").strip() for name in group) for group in self.keys)

    def secrets(self, environ: Mapping[str, str]) -> list[str]:
        return [secret for group in self.keys if (secret := environ.get(group[0], "").strip())]

    def check(self, settings: SandboxSettings) -> None:
        """Refuses what the cloud cannot honour on any plan."""
        name = "dockerfile" if settings.dockerfile else min(settings.options, default="")[:100]
        if name or settings.options:
            message = N_("A sandbox on {cloud} has no setting `{name}`. Leave it out.")
        elif not settings.cpus.is_integer():
            message = N_("On {cloud}, `cpus` must be a whole number.")
        elif settings.memory_bytes % (self.memory_step_mib * MIB):
            message = N_("On {cloud}, `memory` must be a multiple of {step} MiB.")
        else:
            return
        raise faults.bad_setting(message.format(cloud=self.title, name=name, step=self.memory_step_mib))
