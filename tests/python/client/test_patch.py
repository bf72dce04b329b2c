from proveout import Client


def test_the_client_reads_what_an_agent_changed(project):
    project.write(
        "experiments/x.py",
        """
        from proveout import Experiment
        from proveout.sandboxes import local


        async def agent(message, ctx):
            if message:
                await ctx.sandbox.write("note.txt", message)
            return "done"


        experiment = Experiment(agent=agent, sandbox=local())
        """,
    )
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation


        @evaluation(cases=[{"text": "hello\\n"}, {"text": ""}])
        async def writes(t, case):
            await t.send(case["text"])
            t.succeeded()
        """,
    )
    with Client(project.root) as client:
        client.wait(client.start())
        changed, unchanged = (client.patch(line["locator"]) for line in client.attempts())

    assert changed.startswith(b"diff --git a/note.txt b/note.txt\n")
    assert changed.endswith(b"+hello\n")
    assert unchanged == b""
