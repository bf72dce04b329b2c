"""Small repositories, each with a bug to fix and then a feature to add."""

from pathlib import Path

from proveout import Case, Context, evaluation, load_cases
from proveout.expect import tests_passed


@evaluation(
    cases=load_cases("tasks/tasks.yaml"),
    key="name",
    timeout=600,
    reference=lambda case: Path(f"tasks/{case['name']}/solution"),
)
async def fix(t: Context, case: Case) -> None:
    await t.sandbox.upload(f"tasks/{case['name']}/repo")
    await t.send(case["request"])
    await t.send(case["follow_up"])
    t.succeeded()
    # The tests run in a fresh sandbox: the repository, with the agent's changes to the task's paths alone.
    async with t.verifier(paths=case["paths"]) as box:
        await box.upload(f"tasks/{case['name']}/hidden", to="hidden")
        await box.upload("tasks/run_hidden.py", to="hidden/")
        tests = await box.run(["python3", "-I", "hidden/run_hidden.py"], timeout=60)
    t.check(tests, tests_passed(tests.stdout, case["tests"])).named("the hidden tests pass")
