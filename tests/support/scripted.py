"""Projects whose agents pass and fail as a test says."""

import subprocess


def write_cases(project, count, *, changed=()):
    """The evals quiz/ask/0 and so on. Those in `changed` get another row."""
    rows = [{"n": n, "edition": int(n in changed)} for n in range(count)]
    project.write(
        "evals/quiz.py",
        f"""
        from proveout import evaluation
        from proveout.expect import equals


        @evaluation(cases={rows!r}, key="n")
        async def ask(t, case):
            t.check((await t.send(str(case["n"]))).text, equals("yes"))
        """,
    )


def write_agent(project, name, passes, *, cost=None, arguments=""):
    """`passes` is an expression of the case's number `n` and the attempt's number `i`."""
    project.write(
        f"experiments/{name}.py",
        f"""
        from proveout import Experiment, Reply


        async def agent(message, ctx):
            n, i = int(message), ctx.attempt
            return Reply("yes" if {passes} else "no", cost={cost})


        experiment = Experiment(agent=agent, {arguments})
        """,
    )


def git(project, *words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *words]
    environ = {"PATH": project.env["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(command, cwd=project.root, env=environ, check=True, capture_output=True, text=True)
    return done.stdout.strip()
