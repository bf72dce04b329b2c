"""The real Harbor, from tools/install_harbor."""

import json
import os
import subprocess
from pathlib import Path

import pytest

_BIN = Path(__file__).resolve().parents[2] / ".cache" / "harbor" / "bin"
_VALIDATE = """
import json, sys
from harbor.models.trajectories import Trajectory

def problem(line):
    try:
        Trajectory.model_validate_json(line, strict=True)
    except ValueError as error:
        return str(error)

print(json.dumps([problem(line) for line in sys.stdin]))
"""


def run_harbor(tasks, agent, scratch, env):
    command = harbor_command(tasks, agent, scratch, env)
    ran = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return harbor_rewards(scratch)


def harbor_command(tasks, agent, scratch, env):
    """It has `scratch` for its home and its jobs, a Docker Compose of its own, and no telemetry."""
    plugins = scratch / "docker" / "cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / "docker-compose").symlink_to(_program("docker-compose"))
    env = _environment(scratch) | {"DOCKER_CONFIG": str(plugins.parent)} | env
    flags = [f"--path={tasks}", f"--agent={agent}", f"--jobs-dir={scratch / 'jobs'}", "--yes", "--quiet"]
    return ["env", "-i", *map("=".join, env.items()), str(_program("harbor")), "run", *flags]


def harbor_rewards(scratch):
    """Each task's rewards by the name of its folder. None where there are none."""
    trials = [json.loads(file.read_text()) for file in scratch.glob("jobs/*/*/result.json")]
    return {
        Path(trial["task_id"]["path"]).name: (trial["verifier_result"] or {}).get("rewards")
        for trial in trials
    }


def validate(trajectories, scratch):
    """What the models of the harbor package object to in each, or None."""
    lines = "".join(json.dumps(one) + "\n" for one in trajectories)
    command = [_program("python"), "-c", _VALIDATE]
    ran = subprocess.run(command, input=lines, env=_environment(scratch), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def _program(name):
    if not (_BIN / "harbor").exists():
        pytest.skip("Harbor is not installed: run tools/install_harbor")
    return _BIN / name


def _environment(home):
    own = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST") if name in os.environ}
    return own | {"HOME": str(home), "HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
