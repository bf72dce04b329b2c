"""Describes loaded evals and experiments to the runner."""

import inspect
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from proveout._sdk.agent import BuiltinAgent
from proveout._sdk.experiment import Experiment
from proveout._sdk.package import environment_name
from proveout._sdk.wire import wire_text
from proveout._worker.eval_files import LoadedFunction
from proveout._worker.fingerprint.parts import Footprint
from proveout_protos.model_pb2 import JudgeSettings, SandboxSettings, SourceLine
from proveout_protos.worker_pb2 import AgentSpec, EvalFilter, EvalFunction, ExperimentSpec, SandboxSpec


def eval_function(
    function: LoadedFunction, footprint: Footprint, case_digests: Sequence[str]
) -> EvalFunction:
    evaluation = function.evaluation
    docstring = inspect.getdoc(evaluation.function) if inspect.isfunction(evaluation.function) else None
    package = evaluation.package
    return EvalFunction(
        id=function.id,
        source=SourceLine(file=function.file, line=function.line),
        has_cases=function.cases is not None,
        case_keys=function.keys,
        case_digests=case_digests,
        parts=footprint.parts,
        tags=evaluation.tags,
        timeout=evaluation.timeout,
        has_setup=evaluation.setup is not None,
        has_teardown=evaluation.teardown is not None,
        has_reference=evaluation.reference is not None,
        uses_judge=footprint.uses_judge or evaluation.judge is not None,
        judge=None if evaluation.judge is None else JudgeSettings(**evaluation.judge),
        environment=environment_name(function.id) if package else evaluation.environment or "",
        verifier_environments=[environment_name(function.id, n) for n in range(len(package.verifiers))]
        if package
        else None,
        description=wire_text((docstring or "").partition("\n")[0]),
    )


def experiment_spec(
    name: str,
    experiment: Experiment,
    source: SourceLine,
    footprint: Footprint,
    evals: EvalFilter | None,
    functions: Sequence[LoadedFunction],
    root: str,
) -> ExperimentSpec:
    agent, sandbox = experiment.agent, experiment.sandbox
    environments = dict(sandbox.environments) if sandbox else {}
    for function in functions:
        if sandbox and function.evaluation.package:
            environments |= function.evaluation.package.environments(function.id, sandbox.settings)
    agent_spec = AgentSpec(kind="function", name=wire_text(agent.name), version=agent.version)
    if isinstance(agent, BuiltinAgent):
        agent_spec.kind, agent_spec.options_json = agent.kind, json.dumps(agent.options)
        agent_spec.binary = agent.binary and os.path.join(root, agent.binary)
        agent_spec.allow_unisolated = agent.allow_unisolated
        for skill, folder in agent.skills.items():
            agent_spec.skills[skill] = os.path.realpath(os.path.join(root, folder))
    # It is one risk, whether it was accepted on the agent or on the sandbox.
    agent_spec.allow_unisolated |= bool(sandbox and sandbox.settings.get("allow_unisolated"))
    accepted = {"allow_unisolated": True} if agent_spec.allow_unisolated else {}
    return ExperimentSpec(
        id=name,
        source=source,
        agent=agent_spec,
        model=experiment.model or "",
        flags_json=json.dumps(experiment.flags) if experiment.flags else "",
        sandbox=_sandbox_spec(sandbox.provider, {**sandbox.settings, **accepted}, root) if sandbox else None,
        environments={
            environment: _sandbox_spec(sandbox.provider, {**settings, **accepted}, root)
            for environment, settings in environments.items()
        }
        if sandbox
        else None,
        runs=experiment.runs,
        evals=evals,
        timeout=experiment.timeout,
        budget=experiment.budget,
        attempt_budget=experiment.attempt_budget,
        early_exit=experiment.early_exit,
        strict=experiment.strict,
        max_concurrency=experiment.max_concurrency,
        has_setup=experiment.setup is not None,
        has_teardown=experiment.teardown is not None,
        has_classifier=experiment.classify_failure is not None,
        parts=footprint.parts,
        description=experiment.description,
    )


def _sandbox_spec(provider: str, settings: Mapping[str, Any], root: str) -> SandboxSpec:
    fields = dict(settings)
    setup = fields.pop("setup", ())
    if "dockerfile" in fields:
        fields["dockerfile"] = os.path.normpath(os.path.join(root, fields["dockerfile"]))
    memory = fields.pop("memory", None)
    return SandboxSpec(
        settings=SandboxSettings(provider=provider, memory_bytes=memory, **fields),
        setup_scripts=() if callable(setup) else setup,
        has_setup=callable(setup),
    )
