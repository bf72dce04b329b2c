"""An attempt's fingerprint: SHA-256 over canonical JSON of all that can change its verdict.

It has two levels. The basis is what all cases of a function share in an experiment, as named parts,
so that a dry run can say which one changed. The fingerprint adds the case's row.

The parts for settings are made here. Those for the user's code, such as "agent code" and "eval code", come
from the worker: in Python, from proveout/_worker/reuse/fingerprints.py.
"""

import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from proveout_common.host.version import VERSION
from proveout_common.model_apis.upstream import COMMON_VENDORS, endpoint_digest
from proveout_core import fingerprint, fingerprints
from proveout_protos.model_pb2 import Upstream
from proveout_protos.runner_pb2 import ProjectSettings
from proveout_protos.worker_pb2 import SandboxSpec
from proveout_runner.model.agent_spec import kind_of, option_values
from proveout_runner.model.target import Basis, Conditions, judge_digest

# The part that holds the version of proveout.
PROVEOUT = "experiment/proveout"

# The first version stored no such part, and none of these either.
FIRST_VERSION = "0.1.0"
_LATER_PARTS = ("model endpoint", "ledger settings", "tracing settings", "verifier settings")


class Resolved(NamedTuple):
    """What the names in one function's conditions stand for today. Each is empty if it does not apply."""

    image: str
    verifier_images: Sequence[str]
    model_endpoint: str
    judge_endpoint: str


def basis_of(
    conditions: Conditions, resolved: Resolved, settings: ProjectSettings, mask: Callable[[str], str]
) -> Basis:
    """The basis of one function's attempts in one experiment.

    `mask` takes secrets out of a text, so that a rotated key changes nothing.
    """
    spec, function = conditions.experiment, conditions.function
    values: dict[str, object] = {
        "agent": [kind_of(spec.agent), spec.agent.name],
        "agent options": _masked_json(json.dumps(option_values(spec.agent)), mask),
        "agent version": spec.agent.version,
        "model": spec.model,
        "flags": _masked_json(spec.flags_json, mask),
        "strict": conditions.strict,
        "sandbox settings": conditions.sandbox and _sandbox_values(conditions.sandbox, mask),
        "image": resolved.image,
        "model endpoint": resolved.model_endpoint,
        "ledger settings": conditions.sandbox and _ledger_values(settings),
        "tracing settings": settings.otlp_listen,
    }
    # What is unset is left out, so that a later release can add a part without changing old fingerprints.
    parts = {f"experiment/{name}": fingerprint(value) for name, value in values.items() if value}
    parts |= {f"experiment/{name}": digest for name, digest in spec.parts.items()}
    parts |= {f"eval/{name}": digest for name, digest in function.parts.items()}
    parts[PROVEOUT] = VERSION
    if resolved.verifier_images:
        parts["eval/verifier image"] = fingerprint(list(resolved.verifier_images))
        verifiers = (spec.environments[name] for name in function.verifier_environments)
        parts["eval/verifier settings"] = fingerprint([_sandbox_values(one, mask) for one in verifiers])
    if resolved.judge_endpoint:
        parts["eval/judge endpoint"] = resolved.judge_endpoint
    if function.uses_judge:
        parts["eval/judge settings"] = judge_digest(conditions.judge)
    return Basis(fingerprint(parts), parts)


def attempt_fingerprints(bases_and_rows: Iterable[tuple[str, str]]) -> list[str]:
    return fingerprints({"basis": basis, "row": row} for basis, row in bases_and_rows)


def completed(old: Mapping[str, str], new: Mapping[str, str]) -> Mapping[str, str]:
    """A stored basis, with today's digests for the parts of which its version kept no record."""
    if PROVEOUT in old or PROVEOUT not in new:
        return old
    unrecorded = {
        part: digest
        for part, digest in new.items()
        if (name := part.partition("/")[2]) in _LATER_PARTS
        or name.startswith(("module ", "file ", "package ", "program ", "variable "))
        or digest in _vendors_endpoints()
    }
    moved = now_reads(old, new)
    kept = {part: digest for part, digest in old.items() if part.partition("/file ")[2] not in moved}
    return {**unrecorded, **kept, PROVEOUT: FIRST_VERSION}


def now_reads(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """The files that the first version made parts of a basis and that are reads today, such as a database."""
    if PROVEOUT in old or PROVEOUT not in new:
        return {}
    files = {part: part.partition("/")[2] for part in old.keys() - new.keys()}
    return {name.removeprefix("file "): old[part] for part, name in files.items() if name.startswith("file ")}


def changed_parts(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """The names of the parts in which a stored basis differs from today's."""
    old = completed(old, new)
    names = {name.partition("/")[2] for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    return sorted(names)


@functools.cache
def _vendors_endpoints() -> set[str]:
    """Where the first version's judge sent its requests, whatever the environment said."""
    return {endpoint_digest(Upstream(vendor=vendor.name), {}) for vendor in COMMON_VENDORS}


def _masked_json(text: str, mask: Callable[[str], str]) -> object:
    return json.loads(mask(text)) if text else None


def _ledger_values(settings: ProjectSettings) -> list[object]:
    values = [list(settings.ledger_exclude), settings.ledger_no_default_excludes]
    return values if any(values) else []


def _sandbox_values(spec: SandboxSpec, mask: Callable[[str], str]) -> dict[str, object]:
    """The settings that count. A Dockerfile's path does not: it moves, and the image's id stands for it."""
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
