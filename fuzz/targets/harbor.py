"""A Harbor task's task.toml, and the same bytes as its reward files."""

import contextlib
import functools
import math
from pathlib import Path

from fuzz.inputs import saved, scratch
from proveout._formats.harbor.reading import read_task
from proveout._formats.harbor.rewards import parse_rewards
from proveout._formats.harbor.task import TaskError
from proveout._sdk.errors import AttemptError

PARSERS = [f"proveout._formats.harbor.{name}" for name in ("reading", "container", "task", "rewards")]

_TASK = b"""\
version = "1.0"
artifacts = ["/app/a", {source = "/app/b", exclude = ["*.log"]}]
[metadata]
tags = ["x"]
[agent]
timeout_sec = 60
user = "ann"
[verifier]
environment_mode = "separate"
env = {A = "${UNSET_IN_FUZZING:-b}"}
collect = [{command = "true", timeout_sec = 5}]
[environment]
docker_image = "debian"
cpus = 1
memory = "2G"
workdir = "/app"
allow_internet = false
healthcheck = {command = "true", retries = 3}
"""
_STEPS = b"""\
multi_step_reward_strategy = "final"
[environment]
memory_mb = 512
network_mode = "public"
[[steps]]
name = "one"
min_reward = {reward = 0.5}
verifier.environment.docker_image = "debian"
"""


def seeds() -> list[bytes]:
    return [_TASK, _STEPS, b"0.5\n", b'{"reward": 1, "style": true}']


def check(data: bytes) -> None:
    saved("task/task.toml", data)
    with contextlib.suppress(TaskError):
        assert all(step.grading.timeout > 0 for step in read_task(_task()).steps)
    for name in ("reward.txt", "reward.json"):
        with contextlib.suppress(AttemptError):
            rewards = parse_rewards(name, data.decode("utf-8", "replace"))
            assert all(map(math.isfinite, rewards.values()))


@functools.cache
def _task() -> Path:
    for name in ("instruction.md", "steps/one/instruction.md", "tests/test.sh"):
        saved(f"task/{name}", b"true\n")
    saved("task/environment/Dockerfile", b"FROM debian\n")
    return scratch() / "task"
