"""Every kind of run on a served runner, with its store in PostgreSQL, two brokers and a judge."""

import contextlib
import json

from proveout import Client
from tests.support.judge_server import JudgeServer
from tests.support.served import TOKEN, Served
from tests.support.store_servers import query

EVALS = """
    @evaluation(cases=[{{}}] * 2, reference={{"note": "yes"}})
    async def ask(t, case):
        await t.send("well?")
        async with t.verifier(paths=["note"]) as box:
            t.check((await box.run(["cat", "note"])).stdout, {matcher}("yes"))
        t.judge.closed_qa("Is it polite?")
"""


def test_check_compare_regrade_and_calibrate_work_with_every_part_elsewhere(
    project, write, postgres, tmp_path
):
    write("evals/e.py", EVALS.format(matcher="includes"))
    for name, note in (("a", "yes, sir"), ("b", "no")):
        agent = f"command({['sh', '-c', f'printf {note!r} > note; echo Done']})"
        write(f"experiments/{name}.py", f"experiment = Experiment(agent={agent}, sandbox=local())")
    url = postgres.new_database()
    with contextlib.ExitStack() as exits:

        def serve(service, **settings):
            return exits.enter_context(Served(service, tmp_path, **settings))

        model = exits.enter_context(JudgeServer())
        brokers = [serve("sandbox", PROVEOUT_ALLOW_PROVIDERS="local") for _ in range(2)]
        judge = serve("judge", PROVEOUT_ALLOW_ENDPOINTS=model.url)
        runner = serve(
            "runner",
            PROVEOUT_RESULTS=url,
            PROVEOUT_SANDBOX_ADDRESS=",".join(broker.address for broker in brokers),
            PROVEOUT_JUDGE_ADDRESS=judge.address,
        )
        project.write("proveout.toml", model.toml())
        project.write(".env", f"PROVEOUT_TOKEN={TOKEN}\nPROVEOUT_RUNNER_ADDRESS={runner.address}")

        checked = project.cli(
            "check", "a", "--probe=reference", "--probe=idle", "--runs=1", "--judge", "--json"
        )
        assert checked.code == 0, checked
        assert sorted((line["probe"], line["verdict"]) for line in checked.attempts) == [
            *[("idle", "failed")] * 2,
            *[("reference", "passed")] * 2,
        ]
        assert query(url, "SELECT count(*), (SELECT count(*) FROM runs) FROM attempts") == [(4, 0)]

        with Client(project.root) as client:
            compared = client.compare_by_running("a", "b")
            assert (compared["difference"], compared["stopping"]["taken"]) == (-1, 2)
            write("evals/e.py", EVALS.format(matcher="equals"))
            regraded = client.wait(client.start("a", regrade=True))
            changes = [(line["previous_verdict"], line["verdict"]) for line in regraded["changed"]]
            assert changes == [("passed", "failed")] * 2, regraded

        original, new = (regraded["changed"][0][name] for name in ("regraded_from", "locator"))
        project.write("labels.jsonl", json.dumps({"locator": original, "label": "fail"}))
        (calibrated,) = project.cli("calibrate", "labels.jsonl", "--json").lines
        assert calibrated["judges"][0]["false_passes"] == [new]
        assert all(broker.metric("proveout_calls_total", method="Open") for broker in brokers)
        assert not any(broker.metric("proveout_sandboxes") for broker in brokers)
