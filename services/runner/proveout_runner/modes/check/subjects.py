"""Works out what there is to probe: each eval once for all experiments that give it the same conditions."""

import dataclasses
import re
from collections.abc import Hashable, Mapping, Sequence

from proveout_protos.worker_pb2 import AgentSpec
from proveout_runner.model.target import Basis, Conditions, Target
from proveout_runner.plan.scope import Scope


@dataclasses.dataclass(frozen=True, slots=True)
class Subject:
    # With the first of the experiments. It has no fingerprint, so nothing could ever reuse its attempts.
    target: Target
    experiments: list[str]


def remove_agents(scopes: Sequence[Scope]) -> None:
    """After this, nothing is left from which an agent could be installed or called."""
    for scope in scopes:
        scope.spec.agent.CopyFrom(AgentSpec(kind="probe"))
        scope.spec.ClearField("attempt_budget")


def find_subjects(scopes: Sequence[Scope], sources: Mapping[str, str]) -> list[Subject]:
    """`sources` has the text of each eval's file."""
    subjects: dict[Hashable, Subject] = {}
    for scope in scopes:
        keys = {name: _what_counts(conditions, sources) for name, conditions in scope.conditions.items()}
        for one in scope.evals:
            target = Target(one, scope.conditions[one.function.id], Basis("", {}), "")
            subject = subjects.setdefault((one.id, keys[one.function.id]), Subject(target, []))
            subject.experiments.append(scope.spec.id)
    return list(subjects.values())


def _what_counts(conditions: Conditions, sources: Mapping[str, str]) -> Hashable:
    """All of an experiment, its agent apart, that could change what becomes of a probe."""
    spec, sandbox, function = conditions.experiment, conditions.sandbox, conditions.function
    has_hooks = spec.has_setup or spec.has_teardown or (sandbox is not None and sandbox.has_setup)
    # The code of an eval's helpers is not at hand, and may read anything.
    has_helpers = any(part.startswith("module ") for part in function.parts)
    source = sources.get(function.source.file, "")
    return (
        sandbox and sandbox.SerializeToString(deterministic=True),
        conditions.strict,
        has_hooks and tuple(sorted(part for part in spec.parts.items() if part[0] != "agent code")),
        (has_helpers or re.search(r"\.flags\b", source) is not None) and spec.flags_json,
        re.search(r"\.model\b", source) is not None and spec.model,
    )
