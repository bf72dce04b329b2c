"""Reads a task folder. Whatever would make it run otherwise than in Harbor is refused by name."""

import contextlib
import dataclasses
import itertools
import math
import posixpath
import re
import reprlib
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from proveout._formats.harbor import files
from proveout._formats.harbor.task import (
    Artifact,
    Environment,
    Grading,
    Healthcheck,
    Hook,
    HostVariables,
    Rewards,
    Step,
    Task,
    TaskError,
)
from proveout._project.text import parse_toml, pasted_mistake, toml_failure
from proveout_common.text.i18n import N_

_COMPOSE_FILE = "docker-compose.yaml"
_DEFAULT_BUILD_TIMEOUT = 600.0
_LEAST_MEMORY_MB = 6


_COMMENT = re.compile(r"<!--.*-->|#.*")
_STEP_NAME = re.compile(r'[^<>:"/\\|?*\x00-\x1f\x7f]*[^<>:"/\\|?*\x00-\x20\x7f.]')
_DESCRIPTIVE = ("schema_version", "version", "source")
_DEFAULT_TEST_TIMEOUT = 600.0
_DEFAULT_HOOK_TIMEOUT = 60.0


def read_task(folder: Path, pass_env: tuple[str, ...] | None = None) -> Task:
    """The task in a folder. Raises TaskError if it cannot be run."""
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


def _instruction(task: Path, file: Path) -> str:
    if not (text := _without_canary(files.read_text(task, file))):
        raise TaskError(N_("{file} has no instruction in it.").format(file=file.relative_to(task).as_posix()))
    return text


def _without_canary(text: str) -> str:
    def is_canary(line: str) -> bool:
        return "canary" in line.lower() and bool(_COMMENT.fullmatch(line.strip()))

    rest = itertools.dropwhile(is_canary, text.split("\n"))
    return "\n".join(itertools.dropwhile(lambda line: not line.strip(), rest))


class _Table:
    """A table of task.toml. It checks each value as it is asked for, and knows which nobody asked for."""

    def __init__(self, values: Mapping[str, Any], path: str = "") -> None:
        self.values = values
        self._path = path
        self._unread = dict.fromkeys(values)
        self._children: dict[str, _Table] = {}

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def name(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key

    def get(self, key: str) -> Any:
        self._unread.pop(key, None)
        return self.values.get(key)

    def unread(self) -> Iterator[str]:
        yield from map(self.name, self._unread)
        for child in self._children.values():
            yield from child.unread()

    def wrong(self, key: str, wanted: str) -> TaskError:
        if key not in self:
            return TaskError(N_("task.toml lacks {key}.").format(key=self.name(key)))
        message = N_("In task.toml, {key} must be {wanted_words}, but it is {value}.")
        value = reprlib.repr(self.values[key])
        return TaskError(message.format(key=self.name(key), wanted_words=wanted, value=value))

    def table(self, key: str) -> "_Table":
        """The table under a key, or an empty one."""
        if not isinstance(values := self.get(key), dict | None):
            raise self.wrong(key, N_("a table"))
        return self._child(self.name(key), values or {})

    def tables(self, key: str, *, text_is: str = "") -> list["_Table"]:
        """The list of tables under a key. With `text_is`, a string stands for a table with that one key."""
        items = self.get(key) or []
        kinds = (dict, str) if text_is else dict
        if not isinstance(items, list) or not all(isinstance(item, kinds) for item in items):
            raise self.wrong(key, N_("a list of tables"))
        return [
            self._child(f"{self.name(key)}[{number}]", {text_is: item} if isinstance(item, str) else item)
            for number, item in enumerate(items)
        ]

    def text(self, key: str, *, required: bool = False) -> str:
        value = self.get(key)
        if not isinstance(value, str | None) or "\0" in (value or "") or (required and not value):
            raise self.wrong(key, N_("a string"))
        return value or ""

    def texts(self, key: str) -> tuple[str, ...]:
        items = self.get(key) or []
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise self.wrong(key, N_("a list of strings"))
        return tuple(items)

    def choice(self, key: str, *choices: str) -> str:
        if (value := self.text(key)) and value not in choices:
            raise self.wrong(key, " | ".join(choices))
        return value

    def boolean(self, key: str) -> bool | None:
        if not isinstance(value := self.get(key), bool | None):
            raise self.wrong(key, "true | false")
        return value

    def number(self, key: str) -> float | None:
        """The number under a key, which Harbor takes in quotes too."""
        if (value := self.get(key)) is None:
            return None
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if not isinstance(value, bool) and math.isfinite(number := float(value)):
                return number
        raise self.wrong(key, N_("a number"))

    def positive(self, key: str) -> float | None:
        if (number := self.number(key)) is not None and not 0 < number < 1e9:
            raise self.wrong(key, N_("a number above 0"))
        return number

    def user(self) -> str | None:
        value = self.get("user")
        return str(value) if type(value) is int and value >= 0 else self.text("user") or None

    def variables(self) -> dict[str, str]:
        table = self.table("env")
        if any(not name or "=" in name or "\0" in name for name in table.values):
            raise TaskError(
                N_("In task.toml, {key} has a name that no variable can have.").format(key=table._path)
            )
        return {name: table.text(name) for name in table.values}

    def _child(self, path: str, values: Mapping[str, Any]) -> "_Table":
        return self._children.setdefault(path, _Table(values, path))


def _settings(folder: Path) -> _Table:
    text = files.read_text(folder, folder / "task.toml")
    try:
        return _Table(parse_toml(text))
    except (ValueError, RecursionError) as error:
        line = toml_failure(text, error)[0]
        if pasted := pasted_mistake(text, line):
            raise TaskError(f"task.toml:{line}: " + pasted) from None
        raise TaskError(N_("task.toml is not valid TOML: {problem}.").format(problem=error)) from None


class _Reader:
    def __init__(self, folder: Path, root: _Table, host: HostVariables) -> None:
        self._folder = folder
        self._root = root
        self._host = host
        self._environment = root.table("environment")
        self._network = _read_baseline_network(self._environment)

    def task(self) -> Task:
        root, folder = self._root, self._folder
        image = self._environment.text("docker_image")
        environment = _read_environment(
            self._environment, folder / "environment", image, self._network, self._host
        )
        listed = root.tables("steps")
        steps = [self._step(table, name) for table, name in zip(listed, _names(listed), strict=True)]
        steps = steps or [self._step(_Table({}), "")]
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

    def _step(self, table: _Table, name: str) -> Step:
        """One step. A task with no steps is read as one step with no name, which has nothing of its own."""
        folder = self._folder / "steps" / name if name else self._folder
        for history in (self._folder / "trajectory.json", folder / "trajectory.json"):
            if history.exists():
                raise _unsupported(history.relative_to(self._folder).as_posix())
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
            healthcheck=_read_healthcheck(table),
            min_reward=_min_reward(table),
        )

    def _agent_user(self, steps: list[_Table]) -> str | None:
        default = self._root.table("agent").user()
        users = {step.table("agent").user() or default for step in steps} or {default}
        if len(users) > 1:
            raise TaskError(N_("An agent.user that differs from step to step is not supported."))
        return users.pop()

    def _keep_network(self, phases: tuple[_Table, _Table]) -> None:
        """Refuses a phase that wants another network, since a sandbox's cannot be switched while it runs."""
        stated = [(phase, on) for phase in phases if (on := _read_network(phase)) is not None]
        if stated and stated[0][1] != self._network:
            message = N_("{key} is not supported where it differs from the environment's.")
            raise TaskError(message.format(key=stated[0][0].name("network_mode")))

    def _solution(self, step: Path) -> Path | None:
        folder = step / "solution" if (step / "solution").exists() else self._folder / "solution"
        if not (folder / "solve.sh").exists():
            return None
        files.check_script(self._folder, folder / "solve.sh")
        return folder

    def _grading(self, step: _Table, folder: Path) -> Grading:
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

    def _separate(self, verifiers: tuple[_Table, _Table], step: Path) -> tuple[Environment, bool]:
        """The verifier's environment, and whether its image has the tests."""
        tables = [one.table("environment") for one in verifiers]
        given = [table for table, one in zip(tables, verifiers, strict=True) if "environment" in one]
        table = given[0] if given else self._environment
        stated = [on for one in verifiers if (on := _read_network(one)) is not None]
        network = [*stated, _read_baseline_network(table)][0]
        for own, folder in zip(tables, (step / "tests", self._folder / "tests"), strict=True):
            if own is tables[0] and step == self._folder:
                continue
            image = own.text("docker_image")
            if image or (folder / "Dockerfile").is_file() or (folder / _COMPOSE_FILE).is_file():
                environment = _read_environment(table, folder, image, network, self._host)
                return dataclasses.replace(environment, files=None), True
        image = self._environment.text("docker_image")
        return _read_environment(table, self._folder / "environment", image, network, self._host), False


def _names(steps: list[_Table]) -> list[str]:
    names: dict[str, str] = {}
    for step in steps:
        name = step.text("name", required=True)
        folded = unicodedata.normalize("NFC", name).casefold()
        if not _STEP_NAME.fullmatch(name) or folded in names:
            raise step.wrong("name", N_("the name of a folder that no other step has"))
        names[folded] = name
    return list(names.values())


def _is_separate(verifiers: tuple[_Table, _Table]) -> bool:
    modes = []
    for verifier in verifiers:
        mode = verifier.choice("environment_mode", "shared", "separate")
        if mode == "shared" and "environment" in verifier:
            raise verifier.wrong("environment_mode", "separate")
        modes.append("separate" if "environment" in verifier else mode)
    return (modes[0] or modes[1]) == "separate"


def _min_reward(step: _Table) -> Rewards:
    if isinstance(step.get("min_reward"), dict):
        table = step.table("min_reward")
        return {name: table.number(name) or 0.0 for name in table.values}
    return {} if (least := step.number("min_reward")) is None else {"reward": least}


def _hook(table: _Table) -> Hook:
    _refuse_sidecar(table)
    timeout = table.positive("timeout_sec") or _DEFAULT_HOOK_TIMEOUT
    return Hook(table.text("command", required=True), timeout, table.user())


def _artifacts(*owners: _Table) -> tuple[Artifact, ...]:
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


def _refuse_sidecar(table: _Table) -> None:
    if (service := table.text("service").strip()) not in ("", "main"):
        raise _unsupported(f'{table.name("service")} = "{service}"')


def _free(root: _Table, key: str) -> dict[str, object]:
    """A table that only describes the task, so that any key may be in it."""
    table = root.table(key)
    return {name: table.get(name) for name in table.values}


def _tags(*values: object) -> tuple[str, ...]:
    found = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return tuple(dict.fromkeys(tag for tag in found if isinstance(tag, str) and tag.strip()))


def _unsupported(what: str) -> TaskError:
    return TaskError(N_("{feature} is not supported.").format(feature=what))


def _read_environment(
    table: _Table, folder: Path, image: str, network: bool, host: HostVariables
) -> Environment:
    """[environment] or [verifier.environment] as sandbox settings. `folder` holds its Dockerfile."""
    _refuse_extras(table, folder)
    dockerfile = folder / "Dockerfile"
    if not (image or dockerfile.is_file()):
        message = N_("It has neither {folder}/Dockerfile nor a docker_image in task.toml.")
        raise TaskError(message.format(folder=folder.name))
    if (workdir := table.text("workdir")) and not workdir.startswith("/"):
        raise table.wrong("workdir", N_("an absolute path"))
    settings: dict[str, Any] = {
        "image": image or None,
        "dockerfile": None if image else str(dockerfile),
        "env": host.filled(table.variables()),
        "network": None if network else False,
        "cpus": table.positive("cpus"),
        "memory": _memory(table),
        "workdir": workdir or None,
        "image_timeout": table.positive("build_timeout_sec") or _DEFAULT_BUILD_TIMEOUT,
        "verbatim": True,
    }
    return Environment(
        {key: value for key, value in settings.items() if value is not None},
        files=folder if folder.is_dir() and not dockerfile.exists() else None,
        healthcheck=_read_healthcheck(table),
    )


def _read_network(table: _Table) -> bool | None:
    """Whether the network is on, if the table says."""
    mode = table.choice("network_mode", "public", "no-network", "allowlist")
    if mode == "allowlist":
        raise _unsupported(f'{table.name("network_mode")} = "allowlist"')
    if table.texts("allowed_hosts"):
        raise _unsupported(table.name("allowed_hosts"))
    return mode == "public" if mode else None


def _read_baseline_network(table: _Table) -> bool:
    stated, older = _read_network(table), table.boolean("allow_internet")
    return older is not False if stated is None else stated


def _read_healthcheck(owner: _Table) -> Healthcheck | None:
    if "healthcheck" not in owner:
        return None
    table = owner.table("healthcheck")

    def number(key: str, default: float) -> float:
        return default if (value := table.number(key)) is None else value

    return Healthcheck(
        command=table.text("command", required=True),
        interval=number("interval_sec", 5),
        timeout=table.positive("timeout_sec") or 30,
        start_period=number("start_period_sec", 0),
        start_interval=number("start_interval_sec", 5),
        retries=int(number("retries", 3)),
    )


def _refuse_extras(table: _Table, folder: Path) -> None:
    if (system := table.text("os").lower()) not in ("", "linux"):
        raise _unsupported(f'{table.name("os")} = "{system}"')
    if table.number("gpus"):
        raise _unsupported(table.name("gpus"))
    # With no GPU, their types say nothing.
    table.texts("gpu_types")
    for key in ("tpu", "mcp_servers", "skills_dir"):
        if table.get(key):
            raise _unsupported(table.name(key))
    if (folder / _COMPOSE_FILE).exists():
        raise _unsupported(f"{folder.name}/{_COMPOSE_FILE}")


def _memory(table: _Table) -> int | None:
    key, megabytes = "memory_mb", table.positive("memory_mb")
    if older := table.text("memory"):
        if not (size := re.fullmatch(r"(\d{1,9}(?:\.\d*)?) *([KMG])", older.strip().upper())):
            raise table.wrong("memory", N_('a size such as "512M" or "2G"'))
        stated = int(float(size[1]) * {"K": 1 / 1024, "M": 1, "G": 1024}[size[2]])
        if megabytes not in (None, stated):
            raise table.wrong("memory_mb", str(stated))
        key, megabytes = "memory", stated
    if megabytes is not None and megabytes < _LEAST_MEMORY_MB:
        raise table.wrong(key, N_("6 MB or more"))
    return None if megabytes is None else int(megabytes) * 2**20
