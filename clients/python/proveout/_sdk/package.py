"""What an eval brings with it when it is a folder of files, and not the user's code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Package:
    # Laid over the experiment's sandbox settings.
    sandbox: Settings
    # Those of each verifier that is unlike the agent's sandbox.
    verifiers: Sequence[Settings]
    # Gives the digests that stand for it in a fingerprint, by name.
    parts: Callable[[], dict[str, str]]

    def environments(self, function_id: str, base: Settings) -> dict[str, Settings]:
        """Its sandboxes in an experiment. The experiment's variables and setup are for the agent alone."""
        kept = {key: value for key, value in base.items() if key not in ("image", "dockerfile", "workdir")}
        if self.sandbox.get("network") is False:
            kept.pop("reach", None)
        env = {**base.get("env", {}), **self.sandbox["env"]}
        offline = {"network": False} if base.get("network") is False else {}
        return {environment_name(function_id): {**kept, **self.sandbox, "env": env}} | {
            environment_name(function_id, number): {**settings, **offline}
            for number, settings in enumerate(self.verifiers)
        }


def environment_name(function_id: str, verifier: int | None = None) -> str:
    return f"(task) {function_id}" if verifier is None else f"(verifier {verifier}) {function_id}"
