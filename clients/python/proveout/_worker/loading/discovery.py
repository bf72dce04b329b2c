"""Loads the selected evals and experiments, and describes them to the runner."""

import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proveout._formats.cases.loading import set_root
from proveout._formats.cases.rows import remembering
from proveout._project.arguments import concurrency_fields, unknown_name
from proveout._sdk.agent import BuiltinAgent, FunctionAgent
from proveout._sdk.evaluation import environment_name
from proveout._sdk.experiment import Experiment
from proveout._sdk.wire import wire_text
from proveout._worker.loading import layout
from proveout._worker.loading.declarations import (
    LoadedExperiment,
    LoadedFunction,
    declared_in,
    defined_in,
    eval_filter,
    prepare,
)
from proveout._worker.loading.faults import load_fault, users_code
from proveout._worker.reuse.fingerprints import Footprint, Footprints, RowDigests
from proveout._worker.reuse.inputs import ProjectFiles
from proveout._worker.reuse.reads import ReadTracker
from proveout_common.results.selection import selects
from proveout_common.text.i18n import N_
from proveout_protos.agents_pb2 import AgentSpec
from proveout_protos.model_pb2 import JudgeSettings, SandboxSettings, SourceLine
from proveout_protos.worker_pb2 import (
    Catalog,
    Describe,
    EvalFunction,
    ExperimentSpec,
    SandboxSpec,
    Selection,
)


@dataclass
class LoadedProject:
    catalog: Catalog
    functions: dict[str, LoadedFunction]
    experiments: dict[str, Experiment]
    reporters: list[object]

    def sandbox_setup(self, experiment_id: str, function_id: str) -> Callable[..., Any] | None:
        if (sandbox := self.experiments[experiment_id].sandbox) is None:
            return None
        environment = self.functions[function_id].evaluation.environment
        setup = (sandbox.environments[environment] if environment else sandbox.settings).get("setup")
        return setup if callable(setup) else None


def discover(root: Path, describe: Describe, tracker: ReadTracker) -> LoadedProject:
    """Imports what is selected, and fingerprints it. Raises a Fault, at the user's line, if that fails."""
    files = tracker.files
    if not {files.root, str(root)} & set(sys.path):
        sys.path.insert(0, files.root)
    set_root(Path(files.root))
    described = Catalog()
    with tracker.loading(), remembering():
        for package in ("evals", "experiments"):
            with users_code(files, f"{package}/__init__.py"):
                layout.claim_package(files.root, package)
        experiments = _load_experiments(describe.selection, tracker, described)
        declared = _load_evals(describe.selection, experiments, tracker, described)
        functions = [function for function in declared if _may_match(describe.selection.evals, function.id)]
        for function in functions:
            prepare(function, files)
        _check_ids(functions)
        reporters = [_load_reporter(name, tracker) for name in describe.reporters]
    _describe_functions(functions, declared, tracker, described)
    for experiment in experiments:
        _describe_experiment(experiment, functions, describe.selection, tracker, described)
    described.other_evals.extend(function.id for function in declared if function.id not in tracker.functions)
    described.has_reporters = bool(
        reporters
        or any(loaded.experiment.reporters for loaded in experiments)
        or any(function.evaluation.reporters for function in functions)
    )
    return LoadedProject(
        described,
        {function.id: function for function in functions},
        {loaded.id: loaded.experiment for loaded in experiments},
        reporters,
    )


def _load_experiments(
    selection: Selection, tracker: ReadTracker, described: Catalog
) -> list[LoadedExperiment]:
    loaded = []
    for name, path in layout.python_files(tracker.files.root, "experiments").items():
        if not selects(selection.experiments, name):
            described.other_experiments.append(name)
            continue
        with users_code(tracker.files, path):
            module = layout.import_file(tracker.files.root, path)
        loaded.append(defined_in(module, name, path, tracker.codebase))
    return loaded


def _load_evals(
    selection: Selection, experiments: Sequence[LoadedExperiment], tracker: ReadTracker, described: Catalog
) -> list[LoadedFunction]:
    functions: list[LoadedFunction] = []
    paths = layout.python_files(tracker.files.root, "evals")
    for name, path in paths.items():
        # With no experiment named, all is loaded, so that `list` shows the evals that none takes.
        is_taken = not (selection.experiments and experiments) or any(
            _may_match(loaded.prefixes, name) for loaded in experiments
        )
        if not (is_taken and _may_match(selection.evals, name)):
            described.other_evals.append(name)
            continue
        with users_code(tracker.files, path):
            functions += declared_in(layout.import_file(tracker.files.root, path), name, path)
    return functions


def _may_match(prefixes: Sequence[str], start: str) -> bool:
    """Whether some prefixes can select the id `start`, or one that goes on from it."""
    return selects(prefixes, start) or any(prefix.startswith(f"{start}/") for prefix in prefixes)


def _check_ids(functions: Iterable[LoadedFunction]) -> None:
    """Refuses ids that meet across files, as a.py's function b with the key c does a/b.py's function c."""
    owners: dict[str, LoadedFunction] = {}
    for function in functions:
        for name in dict.fromkeys((function.id, *function.eval_ids)):
            if (owner := owners.setdefault(name, function)) is not function:
                raise function.fault(
                    "duplicate-id",
                    N_("The id {id} is also that of an eval at {file}:{line}. Rename one.").format(
                        id=name, file=owner.file, line=owner.line
                    ),
                )


def _load_reporter(name: str, tracker: ReadTracker) -> object:
    module_name, _, attributes = name.partition(":")
    with users_code(tracker.files, "proveout.toml"):
        found: Any = importlib.import_module(module_name)
        for attribute in attributes.split("."):
            if not hasattr(found, attribute):
                public = (known for known in dir(found) if not known.startswith("_"))
                problem = N_("The reporter {name} does not exist.")
                message = unknown_name(problem.format(name=name), attribute, public)
                raise load_fault("config-invalid", message, "proveout.toml")
            found = getattr(found, attribute)
        return found() if isinstance(found, type) else found


def _describe_functions(
    functions: Iterable[LoadedFunction],
    declared: Iterable[LoadedFunction],
    tracker: ReadTracker,
    described: Catalog,
) -> None:
    lines: dict[str, list[int]] = {}
    for function in declared:
        lines.setdefault(function.file, []).append(function.line)
    footprints: dict[str, Footprints] = {}
    for function in functions:
        path = function.file
        if path not in footprints:
            footprints[path] = Footprints(tracker.reach, path, lines[path], tracker.file_parts)
            described.sources[path] = wire_text(importlib.util.decode_source(tracker.files.source(path)))
        rows = RowDigests(tracker.files.root)
        with users_code(tracker.files, path, function.line):
            digests = rows.of(function.cases or ())
            if package := function.evaluation.package:
                # No code of the user's runs in it, so the statement that declared it does not count.
                footprint = Footprint(tracker.codebase.module(path), package.parts())
        if not package:
            footprint = footprints[path].of_eval(function.line, rows.code(tracker.codebase))
            footprint.in_rows = rows.modules()
        tracker.functions[function.id] = footprint
        described.functions.append(_function_spec(function, footprint, digests))


def _describe_experiment(
    loaded: LoadedExperiment,
    functions: Sequence[LoadedFunction],
    selection: Selection,
    tracker: ReadTracker,
    described: Catalog,
) -> None:
    footprint = Footprints(tracker.reach, loaded.file, (), tracker.file_parts).of_experiment(
        function_agent=isinstance(loaded.experiment.agent, FunctionAgent),
        sandbox_hook=any(callable(settings.get("setup")) for settings in loaded.sandboxes),
    )
    if isinstance(agent := loaded.experiment.agent, BuiltinAgent):
        footprint.parts |= {
            f"skill {name}": tracker.files.digest(path) for name, path in agent.skills.items()
        }
        for argv, env in _local_programs(loaded, agent):
            footprint.parts |= tracker.program_parts(argv, env)
    tracker.experiments[loaded.id] = footprint
    described.experiments.append(_experiment_spec(loaded, footprint, functions, selection, tracker.files))


def _local_programs(
    loaded: LoadedExperiment, agent: BuiltinAgent
) -> Iterator[tuple[Sequence[str], Mapping[str, str]]]:
    """The command lines and variables of the agent and its MCP servers, if they are this machine's programs.

    In any other sandbox they come with the image.
    """
    if (sandbox := loaded.experiment.sandbox) is None or sandbox.provider != "local":
        return
    for settings in loaded.sandboxes:
        env = {**settings.get("env", {}), **getattr(agent.options, "env", {})}
        yield list(getattr(agent.options, "argv", ())), env
        for server in getattr(agent.options, "mcp_servers", ()):
            if server.command:
                yield [server.command, *server.args], env | dict(server.env)


def _function_spec(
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


def _experiment_spec(
    loaded: LoadedExperiment,
    footprint: Footprint,
    functions: Sequence[LoadedFunction],
    selection: Selection,
    files: ProjectFiles,
) -> ExperimentSpec:
    experiment, root = loaded.experiment, files.root
    evals = eval_filter(loaded, functions, selection, files)
    agent, sandbox = experiment.agent, experiment.sandbox
    environments = dict(sandbox.environments) if sandbox else {}
    for function in functions:
        if sandbox and function.evaluation.package:
            environments |= function.evaluation.package.environments(function.id, sandbox.settings)
    agent_spec = AgentSpec(name=wire_text(agent.name), version=agent.version)
    if isinstance(agent, BuiltinAgent):
        getattr(agent_spec, agent.kind).CopyFrom(agent.options)
        agent_spec.binary = agent.binary and os.path.join(root, agent.binary)
        agent_spec.allow_unisolated = agent.allow_unisolated
        for skill, folder in agent.skills.items():
            agent_spec.skills[skill] = os.path.realpath(os.path.join(root, folder))
    else:
        agent_spec.function.SetInParent()
    # It is one risk, whether it was accepted on the agent or on the sandbox.
    agent_spec.allow_unisolated |= bool(sandbox and sandbox.settings.get("allow_unisolated"))
    accepted = {"allow_unisolated": True} if agent_spec.allow_unisolated else {}
    return ExperimentSpec(
        id=loaded.id,
        source=SourceLine(file=loaded.file, line=loaded.line),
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
        max_requests=experiment.max_requests,
        max_tokens=experiment.max_tokens,
        early_exit=experiment.early_exit,
        strict=experiment.strict,
        **concurrency_fields(experiment.max_concurrency),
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
