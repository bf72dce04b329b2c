"""`harbor_tasks`: finds task folders, and declares an eval for each."""

import fnmatch
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from proveout._formats.cases.loading import project_root
from proveout._formats.harbor import files
from proveout._formats.harbor.reading import read_task
from proveout._formats.harbor.task import Healthcheck, Rewards, Task, TaskError, withheld_message
from proveout._project import arguments
from proveout._project.arguments import DeclarationError
from proveout._sdk.evaluation import Evaluation, Package, declare
from proveout_common.text.i18n import N_, joined
from proveout_common.text.secrets import without_secrets

if TYPE_CHECKING:
    from proveout._sdk.agent_context import AgentContext
    from proveout._sdk.context import Context

# A folder with any of these is a task, so that one that lacks the rest is refused and not passed over.
_SIGNS = ("task.toml", "task.yaml", "instruction.md")
# For each step's copying and set-up, which the task gives no time limit.
_SLACK_SECONDS = 600.0
_MOST_NAMED = 20


@arguments.spellchecked("harbor_tasks()")
def harbor_tasks(
    path: str | os.PathLike[str],
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    min_reward: float | Mapping[str, float] | None = None,
    resume: bool = False,
    pass_env: Iterable[str] | None = None,
    tags: Iterable[str] = (),
    reporters: Sequence[object] = (),
) -> list[Evaluation]:
    """Makes an eval of each task folder in Harbor's format. Its id ends in the folder's name.

    Args:
        path: A task's folder, or one with tasks below it. Relative to the project's root.
        include: Names or globs of the tasks to take. By default, all.
        exclude: Names or globs of those to leave out.
        min_reward: The least reward that passes, or the least for each name. By default, 1.
        resume: Whether a task's steps are one conversation. By default each starts a new one.
        pass_env: The names of your variables that a task may have, where it asks for them as ${NAME}.
            Any other counts as not set.
        tags: Labels for `--tag`, beside those of each task.
        reporters: Reporters that hear of these evals' attempts only.
    """
    if not isinstance(path, str | os.PathLike):
        raise arguments.wrong("path", "a folder's path", path)
    least, resume = _least(min_reward), arguments.boolean("resume", resume)
    tags, reporters = arguments.texts("tags", tags), arguments.reporters("reporters", reporters)
    passed = None if pass_env is None else arguments.texts("pass_env", pass_env)
    folders = _select(_find(path), arguments.texts("include", include), arguments.texts("exclude", exclude))
    return [
        declare(_evaluation(name, task, least, resume, tags, reporters))
        for name, task in _read_all(folders, passed).items()
    ]


def _least(given: object) -> Rewards | None:
    if given is None:
        return None
    least: dict[Any, Any] = dict(given) if isinstance(given, Mapping) else {"reward": given}
    for name, value in least.items():
        if not (isinstance(name, str) and type(value) in (int, float) and math.isfinite(value)):
            raise arguments.wrong("min_reward", "a number, or a mapping of names to numbers", given)
    return {name: float(value) for name, value in least.items()}


def _find(path: str | os.PathLike[str]) -> dict[str, Path]:
    """The task folders in and below `path`, by their relative paths. A task is not searched for others."""
    top = Path(os.path.normpath(project_root() / os.path.expanduser(path)))
    found: dict[str, Path] = {}
    seen: set[Path] = set()
    for folder, below, names in os.walk(top, followlinks=True):
        real, is_task = Path(os.path.realpath(folder)), any(sign in names for sign in _SIGNS)
        if is_task:
            found[top.name if Path(folder) == top else Path(folder).relative_to(top).as_posix()] = real
        below[:] = [] if is_task or real in seen else sorted(name for name in below if name[0] != ".")
        seen.add(real)
    if not found:
        message = N_(
            "There is no task.toml in or below {path}. A relative path starts at the project's root."
        )
        raise DeclarationError(message.format(path=os.fspath(path)))
    return found


def _select(folders: dict[str, Path], include: Sequence[str], exclude: Sequence[str]) -> dict[str, Path]:
    def matching(argument: str, patterns: Sequence[str]) -> set[str]:
        names: set[str] = set()
        for pattern in patterns:
            if not (found := [pattern] if pattern in folders else fnmatch.filter(folders, pattern)):
                problem = N_("No task is called {name}.").format(name=repr(pattern))
                raise DeclarationError(arguments.unknown_name(problem, pattern, folders), argument)
            names.update(found)
        return names

    taken = matching("include", include or ["*"]) - matching("exclude", exclude)
    if not taken:
        raise DeclarationError(N_("exclude leaves no task."), "exclude")
    return {name: folder for name, folder in folders.items() if name in taken}


def _read_all(folders: Mapping[str, Path], pass_env: tuple[str, ...] | None) -> dict[str, Task]:
    tasks, problems = {}, {}
    for name, folder in folders.items():
        try:
            tasks[name] = read_task(folder, pass_env)
        except TaskError as error:
            problems[name] = str(error)
    if problems:
        named = list(problems)[:_MOST_NAMED]
        message = N_("{count} of {total} Harbor tasks cannot be run. Mend them, or pass exclude={names}.")
        lines = [message.format(count=len(problems), total=len(folders), names=named)]
        raise DeclarationError(joined("\n", lines + [f"{name}: " + problems[name] for name in named]))
    if asking := {name: task.withheld for name, task in tasks.items() if task.withheld}:
        lines = [f"{name}: {sorted(asking[name])}" for name in list(asking)[:_MOST_NAMED]]
        message = withheld_message(frozenset().union(*asking.values()))
        raise DeclarationError(joined("\n", [message, *lines]), "pass_env")
    return tasks


def _evaluation(
    name: str,
    task: Task,
    least: Rewards | None,
    resume: bool,
    tags: tuple[str, ...],
    reporters: tuple[object, ...],
) -> Evaluation:
    async def trial(t: "Context") -> None:
        from proveout._formats.harbor.trial import run_trial

        await run_trial(t, task, least, resume)

    trial.__name__, trial.__doc__ = name, task.description
    solutions = [step.solution for step in task.steps if step.solution]
    verifiers = [environment.settings for environment in task.verifiers]
    return Evaluation(
        trial,
        tags=tuple(dict.fromkeys((*tags, *task.tags))),
        timeout=_timeout(task),
        reference=[_solver(task, one) for one in solutions] if len(solutions) == len(task.steps) else None,
        reporters=reporters,
        package=Package(task.environment.settings, verifiers, lambda: _parts(task, least, resume)),
    )


def _solver(task: Task, solution: Path) -> Callable[..., object]:
    async def oracle(message: str, ctx: "AgentContext") -> None:
        from proveout._formats.harbor.trial import solve

        await solve(ctx, task, solution)

    return oracle


def _timeout(task: Task) -> float | None:
    """An attempt's timeout: so long that only the task's own limits end anything, or None if it has none."""
    total = _longest(task.environment.healthcheck)
    for step in task.steps:
        if step.agent_timeout is None:
            return None
        hooks = sum(hook.timeout for hook in step.grading.collect)
        total += (
            _SLACK_SECONDS + _longest(step.healthcheck) + step.agent_timeout + hooks + step.grading.timeout
        )
    return total


def _longest(check: Healthcheck | None) -> float:
    return max(0.0, check.start_period + check.retries * (check.timeout + check.interval)) if check else 0.0


def _parts(task: Task, least: Rewards | None, resume: bool) -> dict[str, str]:
    from proveout_core import fingerprint

    for_tests = [step.grading.env for step in task.steps] + [one.settings["env"] for one in task.verifiers]
    values = {
        "min_reward": least,
        "resume": resume and len(task.steps) > 1,
        # Masked, so that a rotated key changes no fingerprint.
        "verifier.env": [
            {name: without_secrets(name, env[name]) for name in env} for env in for_tests if env
        ],
    }
    return files.digests(task.folder) | {name: fingerprint(value) for name, value in values.items() if value}
