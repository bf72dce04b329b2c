from tests.support.judge_server import JudgeServer, verdict


def test_a_judge_check_is_shown_with_its_score_and_reasoning(project):
    project.write(
        "experiments/echo.py",
        """
        from proveout import Experiment, agent

        experiment = Experiment(agent=agent(lambda message, ctx: message))
        """,
    )
    project.write(
        "evals/basic.py",
        """
        from proveout import evaluation

        @evaluation
        async def graded(t):
            await t.send("It is sunny.")
            t.judge.closed_qa("Is it about weather?")
            t.judge.rubric(["gives a temperature"]).at_least(0.8)
        """,
    )
    with JudgeServer() as server:
        server.script(verdict(0.6, "It names no\x1b[2J degrees."))
        project.write("proveout.toml", server.toml())
        attempt = project.run().attempt("basic/graded")

    checks = project.show(attempt)["checks"]
    assert [(check["outcome"], check["threshold"]) for check in checks] == [("passed", 0.5), ("failed", 0.8)]
    assert checks[1]["judge"]["text"] == "It is sunny." and checks[1]["judge"]["model"] == "judge-model"
    text = project.cli("show", attempt["locator"]).stdout
    assert "score 0.6, needs 0.8" in text and "judge     It names no\\x1b[2J degrees." in text
