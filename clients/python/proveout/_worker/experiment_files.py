"""The experiment that one file defines, and which evals it takes."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from proveout._project.arguments import DeclarationError, unknown_name
from proveout._sdk.agent import BuiltinAgent
from proveout._sdk.experiment import EvalId, Experiment
from proveout._worker.eval_files import LoadedFunction
from proveout._worker.fingerprint.codebase import Codebase
from proveout._worker.load_faults import load_fault, users_code
from proveout._worker.project_files import ProjectFiles
from proveout._worker.signatures import check_signature
from proveout_common.results.selection import selects
from proveout_common.text.i18n import N_
from proveout_protos.worker_pb2 import EvalFilter, Selection


@dataclass(eq=False)
class LoadedExperiment:
    id: str
    experiment: Experiment
    file: str
    line: int

    @property
    def sandboxes(self) -> list[Mapping[str, Any]]:
        sandbox = self.experiment.sandbox
        return [sandbox.settings, *sandbox.environments.values()] if sandbox else []

    @property
    def prefixes(self) -> tuple[str, ...]:
        """Empty if any eval may be its."""
        return self.experiment.evals if isinstance(self.experiment.evals, tuple) else ()


def defined_in(module: ModuleType, name: str, path: str, codebase: Codebase) -> LoadedExperiment:
    binders = codebase.module(path).binders.get("experiment")
    line = binders[-1].span[0][0] if binders else 0
    experiment = vars(module).get("experiment")
    if not isinstance(experiment, Experiment):
        others = [key for key, value in vars(module).items() if isinstance(value, Experiment)]
        if "experiment" in vars(module):
            message = (
                f"`experiment` must be an Experiment(...), but it is of type {type(experiment).__name__}."
            )
        elif others:
            message = f"The file defines no `experiment`. Rename {others[-1]} to experiment."
        else:
            message = (
                "The file defines no `experiment`. Add one or, if it is a helper, start its name with _."
            )
        raise load_fault("declaration-invalid", message, path, line)
    loaded = LoadedExperiment(name, experiment, path, line)
    with users_code(codebase.files, path, line):
        _check(loaded, codebase.files)
    return loaded


def _check(loaded: LoadedExperiment, files: ProjectFiles) -> None:
    experiment, agent = loaded.experiment, loaded.experiment.agent
    if not isinstance(agent, BuiltinAgent):
        check_signature("agent", agent.function, ("message", "ctx"))
        check_signature("classify_failure", agent.classify_failure, ("error",), least=1)
    elif agent.needs_sandbox and experiment.sandbox is None:
        raise DeclarationError(
            f"The agent {agent.name}() runs in a sandbox, and this experiment has none. "
            "Add sandbox=local() or sandbox=docker(...), from proveout.sandboxes.",
            "agent",
        )
    else:
        _check_skills(agent, files)
    check_signature("setup", experiment.setup, ())
    check_signature("teardown", experiment.teardown, ())
    check_signature("classify_failure", experiment.classify_failure, ("error",), least=1)
    for settings in loaded.sandboxes:
        if callable(setup := settings.get("setup")):
            check_signature("sandbox setup", setup, ("sandbox",))
        if (dockerfile := settings.get("dockerfile")) and not os.path.isfile(
            os.path.join(files.root, dockerfile)
        ):
            raise DeclarationError(
                f"There is no Dockerfile at {dockerfile}. A relative path starts at the project's root.",
                "sandbox",
            )


def _check_skills(agent: BuiltinAgent, files: ProjectFiles) -> None:
    for folder in agent.skills.values():
        if not os.path.isfile(os.path.join(files.root, folder, "SKILL.md")):
            raise DeclarationError(
                f"There is no SKILL.md in {folder}. A relative path starts at the project's root.", "agent"
            )


def eval_filter(
    loaded: LoadedExperiment, functions: Iterable[LoadedFunction], selection: Selection, files: ProjectFiles
) -> EvalFilter | None:
    """Also checks that the sandbox has the environment that each of its selected evals wants."""
    choice = loaded.experiment.evals
    taken: list[str] = []
    for function in functions:
        tags = function.evaluation.tags
        is_particular = function.evaluation.environment or function.evaluation.package
        if not (callable(choice) or is_particular or _lacks_an_image(loaded)):
            continue
        if callable(choice):
            with users_code(files, loaded.file, loaded.line):
                ids = [name for name in function.eval_ids if choice(EvalId(name, tags))]
            taken += ids
        else:
            ids = [name for name in function.eval_ids if selects(loaded.prefixes, name)]
        is_tagged = not selection.tags or not set(tags).isdisjoint(selection.tags)
        if is_tagged and any(selects(selection.evals, name) for name in ids):
            _check_environment(loaded, function)
    return None if choice is None else EvalFilter(prefixes=loaded.prefixes, ids=taken)


def _lacks_an_image(loaded: LoadedExperiment) -> bool:
    sandbox = loaded.experiment.sandbox
    return bool(
        sandbox and sandbox.provider == "docker" and not {"image", "dockerfile"} & {*sandbox.settings}
    )


def _check_environment(loaded: LoadedExperiment, function: LoadedFunction) -> None:
    wanted, sandbox = function.evaluation.environment, loaded.experiment.sandbox
    known = sandbox.environments if sandbox else {}
    if function.evaluation.package:
        if not (sandbox and sandbox.provider == "docker"):
            problem = N_(
                "The Harbor task {eval} runs in Docker. Give the experiment {experiment} sandbox=docker(), "
                "or leave the task out with evals=."
            )
            raise function.fault(
                "environment-unknown", problem.format(eval=function.id, experiment=loaded.id)
            )
    elif wanted is None:
        if _lacks_an_image(loaded) and not known:
            problem = N_('docker() needs an image or a dockerfile for {eval}, as in docker(image="debian").')
            raise load_fault(
                "declaration-invalid", problem.format(eval=function.id), loaded.file, loaded.line
            )
        if _lacks_an_image(loaded):
            problem = (
                f"The eval {function.id} names no environment, and {loaded.id} has no image without one."
            )
            raise function.fault("environment-unknown", problem)
    elif wanted not in known:
        problem = f"The experiment {loaded.id} has no environment {wanted!r}, which {function.id} wants."
        advice = "Add it to the sandbox's environments, or leave the eval out with evals=."
        message = unknown_name(problem, wanted, known) if known else f"{problem} {advice}"
        raise function.fault("environment-unknown", message)
