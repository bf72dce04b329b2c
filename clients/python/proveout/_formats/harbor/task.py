"""A Harbor task as it is run, with every default filled in, and the host's variables that it may have."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from proveout_common.text.i18n import N_

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


Rewards = Mapping[str, float]


class TaskError(Exception):
    """Why a task cannot be run."""


@dataclass(frozen=True)
class Healthcheck:
    command: str
    interval: float
    timeout: float
    start_period: float
    start_interval: float
    retries: int


@dataclass(frozen=True)
class Environment:
    # Sandbox settings.
    settings: Mapping[str, Any]
    # A folder to copy into the work directory, since no build does.
    files: Path | None = None
    healthcheck: Healthcheck | None = None


@dataclass(frozen=True)
class Hook:
    command: str
    timeout: float
    user: str | None


@dataclass(frozen=True)
class Artifact:
    source: str
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Grading:
    # Laid over each other in /tests. Empty if the verifier's image has the tests.
    tests: tuple[Path, ...]
    timeout: float
    env: Mapping[str, str]
    # None is the image's user.
    user: str | None
    collect: tuple[Hook, ...]
    # Set if the tests run in a container of their own, which gets the artifacts.
    separate: Environment | None
    artifacts: tuple[Artifact, ...]


@dataclass(frozen=True)
class Step:
    # Empty for the only step of a task that lists none.
    name: str
    instruction: str
    agent_timeout: float | None
    solution: Path | None
    grading: Grading
    workdir: Path | None = None
    healthcheck: Healthcheck | None = None
    min_reward: Rewards = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    folder: Path
    description: str
    tags: tuple[str, ...]
    environment: Environment
    steps: tuple[Step, ...]
    # Whether the last step's rewards are the task's, and not the mean.
    final: bool
    # Not yet filled from the host, since only the reference needs them.
    solution_env: Mapping[str, str]
    # The host's variables that it may have, and those that its environments and tests ask for beyond them.
    pass_env: Collection[str] | None
    withheld: frozenset[str]
    # Keys of task.toml that have no effect here, nor on a reward in Harbor.
    unused: tuple[str, ...]

    @property
    def verifiers(self) -> list[Environment]:
        """The distinct environments of its separate verifiers."""
        distinct: list[Environment] = []
        for step in self.steps:
            if step.grading.separate and step.grading.separate not in distinct:
                distinct.append(step.grading.separate)
        return distinct


class HostVariables:
    """Fills one task's variables from those of the host. `pass_env` is None while the user has not said."""

    def __init__(self, pass_env: Collection[str] | None) -> None:
        self.pass_env = pass_env
        # Those that it asked for and did not get. It must not run while there are any.
        self.withheld: set[str] = set()

    def filled(self, env: Mapping[str, str]) -> dict[str, str]:
        """The variables, with each value that is wholly ${NAME} or ${NAME:-fallback} replaced."""
        return {name: self._filled(value) for name, value in env.items()}

    def _filled(self, value: str) -> str:
        if not (template := _TEMPLATE.fullmatch(value)):
            return value
        name, fallback = template.groups()
        if name in (self.pass_env or ()):
            if (found := os.environ.get(name, fallback)) is None:
                message = N_("task.toml needs the variable {name}. Set it, or put it in .env.")
                raise TaskError(message.format(name=name))
            return found
        # Harbor would give it the host's value, so only the user may choose the fallback over that.
        if fallback is None or (self.pass_env is None and name in os.environ):
            self.withheld.add(name)
        return fallback or ""


def withheld_message(names: Iterable[str]) -> str:
    message = N_(
        "Harbor tasks ask for these variables of yours: {names}. A task can send away what it gets. "
        "Name those that it may have in harbor_tasks(pass_env=[...]), or exclude it."
    )
    return message.format(names=sorted(names))
