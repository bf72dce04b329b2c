"""Small repositories, each with a bug to fix and then a feature to add."""

from pathlib import Path

from proveout import Case, Context, evaluation, load_cases
from proveout.expect import command_succeeded, matches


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
    # The tests enter the sandbox only now, so the agent never saw them.
    await t.sandbox.upload(f"tasks/{case['name']}/hidden")
    tests = await t.sandbox.run(["python3", "-m", "unittest", "test_hidden"], timeout=60)
    t.check(tests, command_succeeded()).named("the hidden tests pass")
    t.check(tests.stderr, matches(rf"Ran {case['tests']} tests .*\n\nOK\n$")).named("all of them ran")
