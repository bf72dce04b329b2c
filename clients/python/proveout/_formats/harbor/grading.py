"""Runs a step's tests, in the agent's container or in one of their own, and reads their rewards."""

from proveout._formats.harbor.artifacts import carry
from proveout._formats.harbor.container import ROOT, Container, last_output
from proveout._formats.harbor.files import ignored_in
from proveout._formats.harbor.rewards import LARGEST_FILE, parse_rewards
from proveout._formats.harbor.task import Grading, Rewards, Step, Task
from proveout._sdk.errors import AttemptError
from proveout._sdk.evaluation import environment_name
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
        await carry(grading.artifacts, agents, verifier)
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
