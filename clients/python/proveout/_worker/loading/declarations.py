"""Finds and checks what a file declares: its evals with the keys of their cases, or its experiment."""

import enum
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from proveout._formats.cases.rows import origin, with_columns
from proveout._project.arguments import DeclarationError, unknown_name
from proveout._sdk.agent import BuiltinAgent, name_of
from proveout._sdk.evaluation import DECLARED, Case, Evaluation
from proveout._sdk.experiment import EvalId, Experiment
from proveout._sdk.wire import wire_text
from proveout._worker.loading.faults import load_fault, users_code
from proveout._worker.reuse.inputs import ProjectFiles
from proveout._worker.reuse.reach import Codebase
from proveout_common.results.selection import selects
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import message_of, set_message
from proveout_protos.worker_pb2 import EvalFilter, Selection

_LONGEST_KEY = 1000


@dataclass(eq=False)
class LoadedFunction:
    id: str
    evaluation: Evaluation
    # The top-level statement that declared it.
    file: str
    line: int
    keys: Sequence[str] = ()

    @property
    def cases(self) -> Sequence[Case] | None:
        return self.evaluation.cases

    @property
    def eval_ids(self) -> list[str]:
        return [self.id] if self.cases is None else [f"{self.id}/{key}" for key in self.keys]

    def fault(self, code: str, message: str) -> Fault:
        return load_fault(code, message, self.file, self.line)


def declared_in(module: ModuleType, file_id: str, path: str) -> Iterator[LoadedFunction]:
    """The evals that a file's own top level made. One that it imports belongs to the file it came from."""
    bound: dict[int, list[str]] = {}
    for name, value in vars(module).items():
        bound.setdefault(id(value), []).append(name)
    lines: dict[str, int] = {}
    for evaluation, line in vars(module).get(DECLARED, ()):
        own, names = name_of(evaluation.function), bound.get(id(evaluation), [])
        # One that a factory made goes by the name that it was given here.
        name = own if own in names or not names or _was_renamed(evaluation.function) else names[0]
        function = LoadedFunction(wire_text(f"{file_id}/{name}"), evaluation, path, line)
        if name in lines:
            message = N_("The eval {eval} is declared twice, first on line {line}. Rename one of them.")
            raise function.fault("duplicate-id", message.format(eval=function.id, line=lines[name]))
        if not names and inspect.getattr_static(vars(module).get(own), "__wrapped__", None) is evaluation:
            message = N_("Put @evaluation above the other decorators of {function}.")
            raise function.fault("declaration-invalid", message.format(function=own))
        lines[name] = line
        yield function


def _was_renamed(function: Any) -> bool:
    inner = inspect.unwrap(function)
    return inspect.isfunction(inner) and inner.__name__ != inner.__code__.co_name


def prepare(function: LoadedFunction, files: ProjectFiles) -> None:
    """Checks the function, and works out its keys."""
    evaluation, cases = function.evaluation, function.cases
    given = ("t",) if cases is None else ("t", "case")
    with users_code(files, function.file, function.line):
        check_signature("eval", evaluation.function, given, least=len(given))
        check_signature("setup", evaluation.setup, given)
        check_signature("teardown", evaluation.teardown, given)
    if cases is not None:
        function.keys = (
            list(map(str, range(len(cases)))) if evaluation.key is None else _keys(function, cases, files)
        )


def _keys(function: LoadedFunction, cases: Sequence[Case], files: ProjectFiles) -> list[str]:
    numbers: dict[str, int] = {}
    key = function.evaluation.key
    number = 0
    try:
        with users_code(files, function.file, function.line):
            for number, row in enumerate(cases):
                if callable(key):
                    value = key(row)
                elif key is not None and key in row:
                    value = row[key]
                else:
                    problem = f"{_case(function, number)} has no column {key!r} to take its key from."
                    raise _row_fault(function, row, with_columns(problem, key, row))
                text = _key_text(function, number, row, value)
                if (first := numbers.setdefault(text, number)) != number:
                    raise _duplicate(function, text, cases, first, number)
    except Fault as fault:
        if fault.code == "load-failed":
            place = origin(cases[number])
            where = f"{place[0]}:{place[1]}" if place else f"case {number}"
            message = N_("The key function raised on {case}. {error}")
            set_message(fault.error, message.format(case=wire_text(where), error=message_of(fault.error)))
            raise Fault.of(fault.error, fault.status) from None
        raise
    return list(numbers)


def _key_text(function: LoadedFunction, number: int, row: Case, value: object) -> str:
    value = value.value if isinstance(value, enum.Enum) else value
    if isinstance(value, list | dict | set | bytes) or _prints_its_address(value):
        problem = N_("{case} has a key of type {kind}. A key must be a string or a number.")
    else:
        parts = value if isinstance(value, tuple) else [value]
        text = (
            ""
            if value is None
            else "/".join(os.fspath(p) if isinstance(p, os.PathLike) else str(p) for p in parts)
        )
        if text.strip() and len(text) <= _LONGEST_KEY:
            return wire_text(text)
        too_long, empty = N_("{case} has a key of over {most} characters."), N_("{case} has an empty key.")
        problem = too_long if text.strip() else empty
    message = problem.format(
        case=_case(function, number), kind=type(value).__name__, most=f"{_LONGEST_KEY:,}"
    )
    raise _row_fault(function, row, message)


def _case(function: LoadedFunction, number: int) -> str:
    return f"Case {number} of {function.id}"


def _duplicate(function: LoadedFunction, key: str, cases: Sequence[Case], first: int, second: int) -> Fault:
    place = origin(cases[first])
    earlier = f"the case at {place[0]}:{place[1]}" if place else f"case {first}"
    message = N_("{case} has the duplicate key {key}, as {other} does. Give each its own.").format(
        case=_case(function, second), key=repr(key), other=earlier
    )
    return _row_fault(function, cases[second], message, "duplicate-id")


def _row_fault(function: LoadedFunction, row: Case, message: str, code: str = "cases-invalid") -> Fault:
    return load_fault(code, message, *(origin(row) or (function.file, function.line)))


def _prints_its_address(value: object) -> bool:
    return callable(value) or (type(value).__repr__, type(value).__str__) == (object.__repr__, object.__str__)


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
        """The starts of the ids that it takes. Empty if any eval may be its."""
        return self.experiment.evals if isinstance(self.experiment.evals, tuple) else ()


def defined_in(module: ModuleType, name: str, path: str, codebase: Codebase) -> LoadedExperiment:
    """A file's `experiment`, once it has been checked."""
    binders = codebase.module(path).binders.get("experiment")
    line = binders[-1].span[0][0] if binders else 0
    experiment = vars(module).get("experiment")
    if not isinstance(experiment, Experiment):
        others = [key for key, value in vars(module).items() if isinstance(value, Experiment)]
        if "experiment" in vars(module):
            message = N_("`experiment` must be an Experiment(...), but it is of type {type}.").format(
                type=type(experiment).__name__
            )
        elif others:
            message = N_("The file defines no `experiment`. Rename {name} to experiment.").format(
                name=others[-1]
            )
        else:
            message = N_(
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
            N_(
                "The agent {agent}() runs in a sandbox, and this experiment has none. "
                "Add sandbox=local() or sandbox=docker(...), from proveout.sandboxes."
            ).format(agent=agent.name),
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
            message = N_("There is no Dockerfile at {path}. A relative path starts at the project's root.")
            raise DeclarationError(message.format(path=dockerfile), "sandbox")


def _check_skills(agent: BuiltinAgent, files: ProjectFiles) -> None:
    for folder in agent.skills.values():
        if not os.path.isfile(os.path.join(files.root, folder, "SKILL.md")):
            message = N_("There is no SKILL.md in {folder}. A relative path starts at the project's root.")
            raise DeclarationError(message.format(folder=folder), "agent")


def eval_filter(
    loaded: LoadedExperiment, functions: Iterable[LoadedFunction], selection: Selection, files: ProjectFiles
) -> EvalFilter | None:
    """Which evals an experiment takes. Checks that its sandbox has the environment that each one wants."""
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
            problem = N_(
                "The eval {eval} names no environment, and {provider} has no image without one."
            ).format(eval=function.id, provider=loaded.id)
            raise function.fault("environment-unknown", problem)
    elif wanted not in known:
        problem = N_("The experiment {experiment} has no environment {name}, which {eval} wants.").format(
            experiment=loaded.id, name=repr(wanted), eval=function.id
        )
        advice = N_("Add it to the sandbox's environments, or leave the eval out with evals=.")
        message = unknown_name(problem, wanted, known) if known else sentences(problem, advice)
        raise function.fault("environment-unknown", message)


def check_signature(
    role: str, function: Callable[..., Any] | None, given: tuple[str, ...], least: int = 0
) -> None:
    """Checks that a function can take what it will be given. It may take only the first `least` or more."""
    if function is None:
        return
    name = name_of(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        problem = N_("The {kind} {name} holds a `yield`, so its code would never run. Remove it.")
        raise DeclarationError(problem.format(kind=role, name=name), role)
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    for count in range(least, len(given) + 1):
        try:
            signature.bind(*given[:count])
        except TypeError:
            continue
        return
    has = ", ".join(signature.parameters)
    message = N_("The {kind} {name} is called with ({given}), but it takes ({taken}).").format(
        kind=role, name=name, given=", ".join(given), taken=has
    )
    if role == "eval" and len(given) == 1 and len(signature.parameters) == 2:
        message = sentences(message, N_("To give it rows, write @evaluation(cases=...)."))
    raise DeclarationError(message, role)
