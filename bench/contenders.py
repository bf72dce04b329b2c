"""Gives one piece of work to proveout or to a peer. Each must pass every attempt, or the benchmark ends."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from measuring import CHECKOUT, Measured, measure, peer_python
from work.humaneval_programs import DATA, programs

sys.path.append(str(CHECKOUT))

INSPECT = "inspect-ai==0.3.298"
PYDANTIC_EVALS = "pydantic-evals==2.82.0"

_WORK = Path(__file__).parent / "work"
_IMAGE = "proveout-test/debian:1"
# Everyone's `python3` is the one that a local sandbox gets.
_ENVIRON = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
# What Inspect writes for itself when given no file, but with an image that need not be pulled.
_COMPOSE = f"""
services:
  default:
    image: {_IMAGE}
    x-local: true
    command: tail -f /dev/null
    init: true
    network_mode: none
    stop_grace_period: 1s
"""
_ASK_INSPECT = """
import asyncio
from inspect_ai.util._sandbox.docker.prereqs import PrerequisiteError, validate_prereqs

try:
    asyncio.run(validate_prereqs())
except PrerequisiteError as refusal:
    print(refusal.message)
"""
_HARBOR_TEST = """#!/bin/bash
if python3 /tmp/check.py; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
"""


@dataclass(frozen=True)
class Work:
    name: str
    count: int
    concurrency: int = 64
    sandbox: str = ""
    # Seconds that the agent takes.
    sleep: float = 0.0
    # The experiment's own limit, under which no sandbox is created ahead.
    width: int = 0


def proveout(folder: Path, work: Work, program: Sequence[str | Path] = ()) -> Measured:
    """A second call with the same folder must reuse every attempt. `program` replaces the command."""
    expected = "reused" if (folder / ".proveout").exists() else "passed"
    for name in (f"evals/{work.name}.py", "experiments/bench.py"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(_WORK / "project" / name, folder / name)
    settings = {"COUNT": work.count, "SLEEP": work.sleep, "SANDBOX": work.sandbox, "WIDTH": work.width}
    settings |= {"IMAGE": _IMAGE, "HUMANEVAL": DATA}
    environ = _environ(work) | {f"BENCH_{name}": str(value) for name, value in settings.items()}
    program = program or [_beside(sys.executable, "proveout")]
    command = [*program, "run", "--json", f"--max-concurrency={work.concurrency}"]
    measured = measure(command, folder, environ, weigh=not work.sandbox)
    counts = json.loads(measured.stdout.splitlines()[-1])["counts"]
    if counts[expected] != work.count:
        sys.exit(f"Expected {work.count} {expected}, and got {counts}.")
    return measured


def proveout_help(folder: Path) -> Measured:
    return measure([_beside(sys.executable, "proveout"), "--help"], folder)


def inspect(folder: Path, work: Work) -> Measured:
    (folder / "compose.yaml").write_text(_COMPOSE)
    arguments = map(str, (work.name, work.count, work.concurrency, work.sandbox))
    command = [peer_python(INSPECT), _WORK / "with_inspect.py", *arguments]
    return measure(command, folder, _environ(work), weigh=not work.sandbox)


def inspect_refuses_docker() -> str:
    """In its own words, why it will not work with this Docker. Empty if it will."""
    asked = subprocess.run(
        [peer_python(INSPECT), "-c", _ASK_INSPECT], capture_output=True, text=True, check=True
    )
    return asked.stdout.strip().partition("\n")[0]


def inspect_help(folder: Path) -> Measured:
    return measure([_beside(peer_python(INSPECT), "inspect"), "--help"], folder)


def pydantic_evals(folder: Path, work: Work) -> Measured:
    script = _WORK / "with_pydantic_evals.py"
    return measure([peer_python(PYDANTIC_EVALS), script, str(work.count), str(work.concurrency)], folder)


def plain_pool(folder: Path, work: Work) -> Measured:
    return measure([sys.executable, _WORK / "with_a_pool.py", str(work.count)], folder, _ENVIRON)


def harbor(folder: Path, work: Work) -> Measured:
    from tests.support.real_harbor import harbor_command, harbor_rewards

    for number, program in enumerate(programs(work.count)):
        files = {
            "task.toml": f'[environment]\ndocker_image = "{_IMAGE}"\n',
            "instruction.md": "Write the solution.\n",
            "environment/.keep": "",
            "solution/check.py": program,
            "solution/solve.sh": "#!/bin/bash\ncp /solution/check.py /tmp/check.py\n",
            "tests/test.sh": _HARBOR_TEST,
        }
        for name, text in files.items():
            path = folder / "tasks" / f"task-{number}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    subprocess.run([CHECKOUT / "tools" / "install_harbor"], check=True)
    command = harbor_command(folder / "tasks", "oracle", folder, {})
    measured = measure([*command, f"--n-concurrent={work.concurrency}"], folder, _environ(work))
    if (rewards := list(harbor_rewards(folder).values())) != [{"reward": 1}] * work.count:
        sys.exit(f"Expected {work.count} rewards of 1 from Harbor, and got {rewards}.")
    return measured


def _beside(python: str | Path, program: str) -> Path:
    return Path(python).with_name(program)


def _environ(work: Work) -> dict[str, str]:
    if work.sandbox != "docker":
        return _ENVIRON
    from tests.support.docker_images import debian_image

    debian_image(_IMAGE)
    return _ENVIRON
