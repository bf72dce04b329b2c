"""Reads a task folder. Whatever would make it run otherwise than in Harbor is refused by name."""

import dataclasses
import itertools
import posixpath
import re
import unicodedata
from pathlib import Path

from proveout._formats.harbor import files
from proveout._formats.harbor.environments import (
    COMPOSE_FILE,
    read_baseline_network,
    read_environment,
    read_healthcheck,
    read_network,
    unsupported,
)
from proveout._formats.harbor.table import Table
from proveout._formats.harbor.task import Artifact, Environment, Grading, Hook, Rewards, Step, Task, TaskError
from proveout._formats.harbor.variables import HostVariables
from proveout._project.toml import parse_toml
from proveout_common.text.i18n import N_

_COMMENT = re.compile(r"<!--.*-->|#.*")
_STEP_NAME = re.compile(r'[^<>:"/\\|?*\x00-\x1f\x7f]*[^<>:"/\\|?*\x00-\x20\x7f.]')
_DESCRIPTIVE = ("schema_version", "version", "source")
_DEFAULT_TEST_TIMEOUT = 600.0
_DEFAULT_HOOK_TIMEOUT = 60.0


def read_task(folder: Path, pass_env: tuple[str, ...] | None = None) -> Task:
    """Raises TaskError."""
    if not (folder / "task.toml").exists() and (folder / "task.yaml").exists():
        raise TaskError(
            N_("task.yaml, of Terminal-Bench 1, is not supported. Convert it with `harbor task migrate`.")
        )
    try:
        files.check_links(folder)
        return _Reader(folder, _settings(folder), HostVariables(pass_env)).task()
    except OSError as error:
        message = N_("{file} cannot be read: {reason}.")
        raise TaskError(message.format(file=error.filename, reason=error.strerror)) from None


def _settings(folder: Path) -> Table:
    text = files.read_text(folder, folder / "task.toml")
    try:
        return Table(parse_toml(text))
    except (ValueError, RecursionError) as error:
        raise TaskError(N_("task.toml is not valid TOML: {problem}.").format(problem=error)) from None


def _instruction(task: Path, file: Path) -> str:
    if not (text := _without_canary(files.read_text(task, file))):
        raise TaskError(N_("{file} has no instruction in it.").format(file=file.relative_to(task).as_posix()))
    return text


def _without_canary(text: str) -> str:
    def is_canary(line: str) -> bool:
        return "canary" in line.lower() and bool(_COMMENT.fullmatch(line.strip()))

    rest = itertools.dropwhile(is_canary, text.split("\n"))
    return "\n".join(itertools.dropwhile(lambda line: not line.strip(), rest))


class _Reader:
    def __init__(self, folder: Path, root: Table, host: HostVariables) -> None:
        self._folder = folder
        self._root = root
        self._host = host
        self._environment = root.table("environment")
        self._network = read_baseline_network(self._environment)

    def task(self) -> Task:
        root, folder = self._root, self._folder
        image = self._environment.text("docker_image")
        environment = read_environment(
            self._environment, folder / "environment", image, self._network, self._host
        )
        listed = root.tables("steps")
        steps = [self._step(table, name) for table, name in zip(listed, _names(listed), strict=True)]
        steps = steps or [self._step(Table({}), "")]
        if user := self._agent_user(listed):
            environment = dataclasses.replace(environment, settings={**environment.settings, "user": user})
        for key in _DESCRIPTIVE:
            root.get(key)
        about, metadata = _free(root, "task"), _free(root, "metadata")
        return Task(
            folder=folder,
            description=str(about.get("description", "")),
            tags=_tags(about.get("keywords"), *map(metadata.get, ("tags", "category", "difficulty"))),
            environment=environment,
            steps=tuple(steps),
            final=root.choice("multi_step_reward_strategy", "mean", "final") == "final",
            solution_env=root.table("solution").variables(),
            pass_env=self._host.pass_env,
            withheld=frozenset(self._host.withheld),
            unused=tuple(root.unread()),
        )

    def _step(self, table: Table, name: str) -> Step:
        """A task with no steps is read as one step with no name, which has nothing of its own."""
        folder = self._folder / "steps" / name if name else self._folder
        for history in (self._folder / "trajectory.json", folder / "trajectory.json"):
            if history.exists():
                raise unsupported(history.relative_to(self._folder).as_posix())
        agents = (table.table("agent"), self._root.table("agent"))
        self._keep_network(agents)
        timeouts = [agent.positive("timeout_sec") for agent in agents]
        workdir = folder / "workdir" if name and (folder / "workdir").is_dir() else None
        return Step(
            name=name,
            instruction=_instruction(self._folder, folder / "instruction.md"),
            agent_timeout=timeouts[0] or timeouts[1],
            solution=self._solution(folder),
            grading=self._grading(table, folder),
            workdir=workdir,
            healthcheck=read_healthcheck(table),
            min_reward=_min_reward(table),
        )

    def _agent_user(self, steps: list[Table]) -> str | None:
        default = self._root.table("agent").user()
        users = {step.table("agent").user() or default for step in steps} or {default}
        if len(users) > 1:
            raise TaskError(N_("An agent.user that differs from step to step is not supported."))
        return users.pop()

    def _keep_network(self, phases: tuple[Table, Table]) -> None:
        """A sandbox's network cannot be switched while it runs."""
        stated = [(phase, on) for phase in phases if (on := read_network(phase)) is not None]
        if stated and stated[0][1] != self._network:
            message = N_("{key} is not supported where it differs from the environment's.")
            raise TaskError(message.format(key=stated[0][0].name("network_mode")))

    def _solution(self, step: Path) -> Path | None:
        folder = step / "solution" if (step / "solution").exists() else self._folder / "solution"
        if not (folder / "solve.sh").exists():
            return None
        files.check_script(self._folder, folder / "solve.sh")
        return folder

    def _grading(self, step: Table, folder: Path) -> Grading:
        own, shared = verifiers = (step.table("verifier"), self._root.table("verifier"))
        # A step does not fall back to the task's timeout.
        timeouts = [verifier.positive("timeout_sec") for verifier in verifiers]
        users = [verifier.user() for verifier in verifiers]
        separate, has_tests = None, False
        if _is_separate(verifiers):
            separate, has_tests = self._separate(verifiers, folder)
        else:
            self._keep_network(verifiers)
        return Grading(
            tests=() if has_tests else self._tests(folder),
            timeout=timeouts[folder == self._folder] or _DEFAULT_TEST_TIMEOUT,
            env=self._host.filled(shared.variables() | own.variables()),
            user=users[0] or users[1],
            collect=tuple(_hook(table) for one in (shared, own) for table in one.tables("collect")),
            separate=separate,
            # With no verifier to receive them, they are left unread, and so named as unused.
            artifacts=_artifacts(self._root, step) if separate else (),
        )

    def _tests(self, step: Path) -> tuple[Path, ...]:
        folders = dict.fromkeys([self._folder / "tests", step / "tests"])
        scripts = [folder / "test.sh" for folder in reversed(folders)]
        files.check_script(self._folder, next(filter(Path.exists, scripts), scripts[0]))
        return tuple(filter(Path.is_dir, folders))

    def _separate(self, verifiers: tuple[Table, Table], step: Path) -> tuple[Environment, bool]:
        """The verifier's environment, and whether its image has the tests."""
        tables = [one.table("environment") for one in verifiers]
        given = [table for table, one in zip(tables, verifiers, strict=True) if "environment" in one]
        table = given[0] if given else self._environment
        stated = [on for one in verifiers if (on := read_network(one)) is not None]
        network = [*stated, read_baseline_network(table)][0]
        for own, folder in zip(tables, (step / "tests", self._folder / "tests"), strict=True):
            if own is tables[0] and step == self._folder:
                continue
            image = own.text("docker_image")
            if image or (folder / "Dockerfile").is_file() or (folder / COMPOSE_FILE).is_file():
                environment = read_environment(table, folder, image, network, self._host)
                return dataclasses.replace(environment, files=None), True
        image = self._environment.text("docker_image")
        return read_environment(table, self._folder / "environment", image, network, self._host), False


def _names(steps: list[Table]) -> list[str]:
    names: dict[str, str] = {}
    for step in steps:
        name = step.text("name", required=True)
        folded = unicodedata.normalize("NFC", name).casefold()
        if not _STEP_NAME.fullmatch(name) or folded in names:
            raise step.wrong("name", N_("the name of a folder that no other step has"))
        names[folded] = name
    return list(names.values())


def _is_separate(verifiers: tuple[Table, Table]) -> bool:
    modes = []
    for verifier in verifiers:
        mode = verifier.choice("environment_mode", "shared", "separate")
        if mode == "shared" and "environment" in verifier:
            raise verifier.wrong("environment_mode", "separate")
        modes.append("separate" if "environment" in verifier else mode)
    return (modes[0] or modes[1]) == "separate"


def _min_reward(step: Table) -> Rewards:
    if isinstance(step.get("min_reward"), dict):
        table = step.table("min_reward")
        return {name: table.number(name) or 0.0 for name in table.values}
    return {} if (least := step.number("min_reward")) is None else {"reward": least}


def _hook(table: Table) -> Hook:
    _refuse_sidecar(table)
    timeout = table.positive("timeout_sec") or _DEFAULT_HOOK_TIMEOUT
    return Hook(table.text("command", required=True), timeout, table.user())


def _artifacts(*owners: Table) -> tuple[Artifact, ...]:
    found = []
    for table in (table for owner in owners for table in owner.tables("artifacts", text_is="source")):
        _refuse_sidecar(table)
        # It only says where Harbor keeps its own copy.
        table.text("destination")
        source = table.text("source", required=True)
        if not source.startswith("/") or ".." in source.split("/") or not source.strip("/."):
            raise table.wrong("source", N_("an absolute path"))
        found.append(Artifact(posixpath.normpath(source), table.texts("exclude")))
    if all(artifact.source != "/logs/artifacts" for artifact in found):
        found.insert(0, Artifact("/logs/artifacts"))
    return tuple(found)


def _refuse_sidecar(table: Table) -> None:
    if (service := table.text("service").strip()) not in ("", "main"):
        raise unsupported(f'{table.name("service")} = "{service}"')


def _free(root: Table, key: str) -> dict[str, object]:
    """A table that only describes the task, so that any key may be in it."""
    table = root.table(key)
    return {name: table.get(name) for name in table.values}


def _tags(*values: object) -> tuple[str, ...]:
    found = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return tuple(dict.fromkeys(tag for tag in found if isinstance(tag, str) and tag.strip()))
