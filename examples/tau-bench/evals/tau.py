"""tau-bench: serve a customer by the policy, and leave the database as the task requires."""

from recordings import TASKS, exchanges

from proveout import Case, Context, evaluation
from proveout.expect import equals

CASES = [{"id": task, "trials": trials} for task, trials in TASKS.items()]


@evaluation(cases=CASES, key="id")
async def task(t: Context, case: Case) -> None:
    run = case["trials"].get(str(t.flags["first_trial"] + t.attempt))
    if run is None:
        t.skip("The file has no such trial of this task.")
    wanted = run.get("info", {}).get("task", {})
    t.log(wanted.get("instruction", ""))

    recorded = exchanges(run)
    replies = [(await t.send(exchange.said)).text for exchange in recorded]
    # The reward is that of the recorded conversation, so no other may earn it.
    as_recorded = equals([exchange.reply for exchange in recorded])
    t.check(replies, as_recorded).named("the recorded replies").points(0)

    # Soft, since the benchmark graded the database and not the calls.
    for action in wanted.get("actions", []):
        name = action["name"]
        t.called_tool(name, input=action["kwargs"]).named(f"calls {name}").soft()
    t.check(run["reward"], equals(1.0)).named("recorded reward")
