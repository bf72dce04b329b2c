"""One attempt at a task, step by step, and the reference that solves a step."""

from pathlib import Path

from proveout._formats.harbor.container import AGENT, Container
from proveout._formats.harbor.files import ignored_in
from proveout._formats.harbor.grading import clear_tests, grade
from proveout._formats.harbor.rewards import RewardChecks, falls_short, mean_rewards
from proveout._formats.harbor.task import HostVariables, Rewards, Step, Task, TaskError, withheld_message
from proveout._sdk.agent_context import AgentContext
from proveout._sdk.context import Context
from proveout._sdk.errors import AttemptError
from proveout._sdk.runtime import Caller
from proveout._sdk.session import Session
from proveout._sdk.wire import wire_text
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.worker_pb2 import Send, WorkerMessage

_SOLVE = "(/solution/solve.sh) > /logs/agent/oracle.txt 2>&1; code=$?; cat /logs/agent/oracle.txt; exit $code"


async def run_trial(t: Context, task: Task, least: Rewards | None, resume: bool) -> None:
    container = Container(Caller(t._runtime, t._runtime.declared_at))
    checks = RewardChecks(t._book, container.caller.source)
    for key in task.unused:
        message = N_("{key} in a task.toml has no effect here.").format(key=wire_text(key))
        _warn(container, "task-setting-unused", message)
    await container.start(task.environment)
    if task.environment.healthcheck:
        await container.wait_until_healthy(task.environment.healthcheck, container.image_user)
    graded: list[Rewards] = []
    for step, before in zip(task.steps, (None, *task.steps), strict=False):
        if before and falls_short(graded[-1], before.min_reward):
            checks.stopped_after(before, graded[-1])
            break
        await _prepare(container, step, before)
        await _work(t.new_session() if before and not resume else t, step, container)
        graded.append(await grade(task, step, container))
        if step.name:
            checks.measure_step(step, graded[-1])
    checks.decide(graded[-1] if task.final else mean_rewards(graded), least)


async def solve(ctx: AgentContext, task: Task, solution: Path) -> None:
    """Runs a step's solution, as Harbor's oracle does. How the script exits decides nothing."""
    host = HostVariables(task.pass_env)
    try:
        env = {"DEBIAN_FRONTEND": "noninteractive"} | host.filled(task.solution_env)
    except TaskError as error:
        raise AttemptError("task-setup-failed", str(error)) from None
    if host.withheld:
        raise AttemptError("task-setup-failed", withheld_message(host.withheld))
    container = Container(Caller(ctx._runtime, ctx._runtime.declared_at, by_agent=True))
    await container.put(solution, "/solution", ignored_in(solution))
    await container.arrange("chmod +x /solution/solve.sh")
    await container.run(_SOLVE, AGENT, env=env)


async def _prepare(container: Container, step: Step, before: Step | None) -> None:
    if before:
        await container.empty("/logs/agent", "777")
        if before.grading.separate is None:
            await clear_tests(container)
    if step.workdir:
        await container.put(step.workdir, ".")
        if (step.workdir / "setup.sh").exists():
            await container.arrange('bash "$PWD/setup.sh"', AGENT)
    if step.healthcheck:
        await container.wait_until_healthy(step.healthcheck, AGENT)


async def _work(session: Session, step: Step, container: Container) -> None:
    """Gives the agent its turn. The time limit is part of the task, so the work done by then is graded."""
    send = Send(message=wire_text(step.instruction), session=session._number, timeout=step.agent_timeout)
    try:
        await session._take_turn(container.caller.source, send, [])
    except AttemptError as error:
        if error.code != "turn-timeout":
            raise
        message = N_("An agent ran out of its task's time. What it had done by then was graded.")
        _warn(container, "agent-timed-out", message)


def _warn(container: Container, code: str, message: str) -> None:
    warning = new_warning(code, message, key=message, source=container.caller.source)
    container.caller.runtime.notify(WorkerMessage(warning=warning))
