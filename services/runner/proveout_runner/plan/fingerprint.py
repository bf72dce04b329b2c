"""An attempt's fingerprint: SHA-256 over canonical JSON of all that can change its verdict.

It has two levels. The basis is what all cases of a function share in an experiment, as named parts,
so that a dry run can say which one changed. The fingerprint adds the case's row.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from proveout_core import fingerprint, fingerprints
from proveout_protos.model_pb2 import JudgeSettings
from proveout_protos.worker_pb2 import SandboxSpec
from proveout_runner.plan.scope import Conditions

# Among an attempt's reads: it asked a judge, though nothing in its eval's own code showed that it would.
JUDGE_READ = "(judge settings)"


class Basis(NamedTuple):
    digest: str
    # "owner/name" → digest. The owner is "eval" or "experiment".
    parts: Mapping[str, str]


def basis_of(
    conditions: Conditions, image_id: str, mask: Callable[[str], str], verifier_images: Sequence[str] = ()
) -> Basis:
    """`mask` takes secrets out of a text, so that a rotated key changes nothing."""
    spec, function = conditions.experiment, conditions.function
    values: dict[str, object] = {
        "agent": [spec.agent.kind, spec.agent.name],
        "agent options": _masked_json(spec.agent.options_json, mask),
        "agent version": spec.agent.version,
        "model": spec.model,
        "flags": _masked_json(spec.flags_json, mask),
        "strict": conditions.strict,
        "sandbox settings": conditions.sandbox and _sandbox_values(conditions.sandbox, mask),
        "image": image_id,
    }
    # What is unset is left out, so that a later release can add a part without changing old fingerprints.
    parts = {f"experiment/{name}": fingerprint(value) for name, value in values.items() if value}
    parts |= {f"experiment/{name}": digest for name, digest in spec.parts.items()}
    parts |= {f"eval/{name}": digest for name, digest in function.parts.items()}
    if verifier_images:
        parts["eval/verifier image"] = fingerprint(list(verifier_images))
    if function.uses_judge:
        parts["eval/judge settings"] = judge_digest(conditions.judge)
    return Basis(fingerprint(parts), parts)


def attempt_fingerprints(bases_and_rows: Iterable[tuple[str, str]]) -> list[str]:
    return fingerprints({"basis": basis, "row": row} for basis, row in bases_and_rows)


def judge_digest(judge: JudgeSettings) -> str:
    return fingerprint([judge.model, judge.base_url.rstrip("/"), judge.api])


def changed_parts(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    names = {name.partition("/")[2] for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    return sorted(names)


def _masked_json(text: str, mask: Callable[[str], str]) -> object:
    return json.loads(mask(text)) if text else None


def _sandbox_values(spec: SandboxSpec, mask: Callable[[str], str]) -> dict[str, object]:
    """A Dockerfile's path is left out: it moves with the checkout, and the image's id stands for it."""
    settings = spec.settings
    values = {
        "provider": settings.provider,
        "image": settings.image,
        "env": {name: mask(value) for name, value in settings.env.items()},
        "offline": settings.HasField("network") and not settings.network,
        "reach": list(settings.reach),
        "cpus": settings.cpus,
        "memory": settings.memory_bytes,
        "user": settings.user,
        "workdir": settings.workdir,
        "options": {name: mask(value) for name, value in settings.options.items()},
        "setup": [mask(script) for script in spec.setup_scripts],
    }
    return {name: value for name, value in values.items() if value}
