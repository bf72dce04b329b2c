def test_the_projects_excludes_and_the_turns_decide_what_the_diff_holds(project):
    project.write("proveout.toml", '[ledger]\nexclude = ["*.log"]\ndefault_excludes = false\n')
    project.write(
        "experiments/shell.py",
        """
        from proveout import Experiment, agent
        from proveout.sandboxes import local

        @agent
        async def shell(message, ctx):
            return (await ctx.sandbox.shell(message)).stdout

        experiment = Experiment(agent=shell, sandbox=local())
        """,
    )
    project.write(
        "evals/edit.py",
        """
        from proveout import evaluation

        @evaluation
        async def twice(t):
            await t.sandbox.write("given.txt", "one\\n")
            await t.send("mkdir node_modules; touch node_modules/kept.js left-out.log")
            await t.sandbox.write("hidden.txt", "from the eval")
            await t.send("echo two >> given.txt")
            t.sandbox.file_changed("given.txt")
        """,
    )
    attempt = project.run().attempt("edit/twice")
    assert attempt["verdict"] == "passed", attempt["error"]
    (shown,) = project.cli("show", attempt["locator"], "--json").lines
    changes = {file["path"]: file["change"] for file in shown["files"]}
    assert changes == {"given.txt": "modified", "node_modules/kept.js": "added"}
    assert "@@ -1 +1,2 @@\n one\n+two\n" in project.cli("show", attempt["locator"], "--diff").stdout
