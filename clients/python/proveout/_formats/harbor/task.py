"""A task as it is run: with every default filled in, and every fallback from step to task followed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
