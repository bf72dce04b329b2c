"""Runs a step's tests, in the agent's container or in a verifier that gets its artifacts."""

import fnmatch
import posixpath
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from proveout._formats.harbor.container import AGENT, ROOT, STAGE, Container, last_output
from proveout._formats.harbor.files import ignored_in
from proveout._formats.harbor.rewards import LARGEST_FILE, parse_rewards
from proveout._formats.harbor.task import Artifact, Grading, Rewards, Step, Task
from proveout._sdk.errors import AttemptError
from proveout._sdk.evaluation import environment_name
from proveout._sdk.transfers import download
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import Done
from proveout_protos.worker_pb2 import WorkerMessage

_OUTPUT = "/logs/verifier/test-stdout.txt"
_READ_REWARD = (
    "cd /logs/verifier && for file in reward.json reward.txt; do "
    f"if [ -f $file ]; then echo $file; exec head -c {LARGEST_FILE + 1} $file; fi; done"
)
_READING_SECONDS = 30


async def grade(task: Task, step: Step, agents: Container) -> Rewards:
    """Runs the step's hooks and tests, and returns their rewards. `agents` is the agent's container."""
    grading = step.grading
    for hook in grading.collect:
        # As in Harbor, one that fails stops nothing.
        await agents.run(hook.command, hook.user or agents.image_user, timeout=hook.timeout)
    if grading.separate is None:
        if step.name:
            await clear_tests(agents)
        return await _test(grading, agents)
    runtime = agents.caller.runtime
    number = runtime.state.new_verifier()
    verifier = Container(agents.caller._replace(verifier=number))
    environment = environment_name(runtime.start.function, task.verifiers.index(grading.separate))
    try:
        await verifier.caller.request(WorkerMessage(open_verifier=Done(), verifier_environment=environment))
        await verifier.start(grading.separate)
        await _carry(grading.artifacts, agents, verifier)
        return await _test(grading, verifier)
    finally:
        runtime.notify(WorkerMessage(verifier=number, close_verifier=Done()))


async def clear_tests(container: Container) -> None:
    await container.empty("/logs/verifier", "777")
    await container.empty("/tests", "755")


async def _test(grading: Grading, container: Container) -> Rewards:
    for folder in grading.tests:
        await container.put(folder, "/tests", ignored_in(folder))
    await container.arrange(
        "mkdir -p /logs/verifier && chmod 777 /logs/verifier && chmod +x /tests/test.sh && "
        f"rm -rf /logs/verifier/reward.json /logs/verifier/reward.txt {_OUTPUT}"
    )
    ran = await container.run(
        f"(/tests/test.sh) > {_OUTPUT} 2>&1; code=$?; cat {_OUTPUT}; exit $code",
        grading.user or container.image_user,
        env=grading.env,
        timeout=grading.timeout,
    )
    if ran.timed_out:
        message = N_("The task's tests timed out after {seconds} s.").format(seconds=f"{grading.timeout:g}")
        so_far = await container.run(f"cat {_OUTPUT}", ROOT, timeout=_READING_SECONDS)
        raise AttemptError("tests-timed-out", message + last_output(so_far))
    read = await container.run(_READ_REWARD, ROOT, timeout=_READING_SECONDS)
    file, _, content = read.stdout.partition("\n")
    if not file:
        message = N_(
            "The task's tests exited with code {code}, and wrote neither reward.txt nor reward.json "
            "in /logs/verifier."
        )
        raise AttemptError("reward-missing", message.format(code=ran.exit_code) + last_output(ran))
    return parse_rewards(file, content)


async def _carry(artifacts: Sequence[Artifact], agents: Container, verifier: Container) -> None:
    """Copies artifacts to a verifier. A missing one is left out, and so is a link out of its artifact."""
    owner = (await agents.arrange('echo "$UID"', AGENT)).strip()
    for artifact in artifacts:
        if kind := await _stage(agents, artifact.source, owner):
            with tempfile.TemporaryDirectory(prefix="proveout-artifact-") as folder:
                await download(agents.caller, STAGE.encode(), folder)
                await _deliver(verifier, artifact, Path(folder), is_folder=kind == "folder")
    await agents.arrange(f"rm -rf {STAGE}")


async def _stage(agents: Container, source: str, owner: str) -> str:
    """Copies an artifact to where the sandbox's user can read it. Returns "folder", "file" or nothing."""
    path = shlex.quote(source)
    kind = await agents.arrange(
        f"set -e; rm -rf {STAGE}; mkdir {STAGE}; "
        f"if [ -d {path} ]; then cp -a {path}/. {STAGE}; echo folder; "
        f"elif [ -f {path} ] && [ ! -L {path} ]; then cp -a {path} {STAGE}; echo file; fi; "
        f"chown -hR {shlex.quote(owner)} {STAGE}; chmod -R u+rX {STAGE}"
    )
    return kind.strip()


async def _deliver(verifier: Container, artifact: Artifact, copy: Path, *, is_folder: bool) -> None:
    if is_folder:
        await verifier.empty(artifact.source, "777")
        await verifier.put(copy, artifact.source, lambda path: _is_excluded(path, copy, artifact.exclude))
    else:
        await verifier.put(copy, posixpath.dirname(artifact.source))


def _is_excluded(path: Path, top: Path, patterns: Sequence[str]) -> bool:
    """Matches as `tar --exclude` does: from any folder down, and with * matching a slash."""
    parts = (".", *path.relative_to(top).parts)
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return any(fnmatch.fnmatchcase(tail, pattern) for tail in tails for pattern in patterns)
