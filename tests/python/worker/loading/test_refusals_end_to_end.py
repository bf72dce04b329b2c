"""A wrong project ends the command with exit 2 and its place, before any agent is called."""

import pytest

EVAL = """
    from proveout import evaluation, load_cases

    @evaluation(cases=load_cases("cases.csv"), key="id")
    async def ask(t, case):
        await t.send(case["q"])
"""
EXPERIMENT = """
    from proveout import Experiment

    experiment = Experiment(agent=lambda message: open("called", "w").name, runs=1)
"""


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("cases.csv", "id,q\n1,a\n2\n", ["cases.csv:3"]),
        ("cases.csv", "id,q\n1,a\n1,b\n", ["cases.csv:3", "cases.csv:2"]),
        ("evals/broken.py", "x = 1\ndef f(:\n", ["evals/broken.py:2"]),
        ("evals/leaves.py", "import os\nos._exit(0)\n", ["evals/leaves.py:2"]),
        ("experiments/x.py", EXPERIMENT.replace("runs", "rnus"), ["experiments/x.py:3", "'runs'"]),
        ("proveout.toml", "\ntimeout = 5\nmax_concurency = 2\n", ["proveout.toml:2", "'max_concurrency'"]),
    ],
)
def test_a_wrong_project_exits_2_with_the_file_and_line(project, path, content, words):
    project.write("evals/a.py", EVAL)
    project.write("experiments/x.py", EXPERIMENT)
    project.write("cases.csv", "id,q\n1,a\n")
    project.write(path, content)
    finished = project.cli("run")
    said = finished.stdout + finished.stderr
    assert finished.code == 2
    assert all(word in said for word in words), said
    assert "Traceback" not in said
    assert not (project.root / "called").exists()


def test_a_missing_column_is_shown_with_the_header_that_was_found(project):
    project.write("experiments/x.py", EXPERIMENT)
    project.write("cases.csv", "Who?,me\nHow?,so\n")
    project.write(
        "evals/a.py",
        """
        from proveout import evaluation, load_cases

        ROWS = load_cases("cases.csv")

        @evaluation(cases=ROWS)
        async def looks_up(t, case):
            await t.send(case["q"])

        @evaluation(cases=ROWS)
        async def fills_in(t, row):
            await t.send("{q}".format(**row))

        @evaluation(cases=ROWS)
        async def has_another_dict(t, case):
            print(case["me"], {}["q"])
        """,
    )
    errors = {one["eval"]: one["error"]["message"] for one in project.run().attempts}
    assert errors.pop("a/has_another_dict/0") == "KeyError: 'q'"
    assert len(errors) == 2
    assert all("columns are 'Who?', 'me'" in one and "columns=[...]" in one for one in errors.values())

    project.write(
        "evals/b.py", 'from proveout import load_cases\n[row["q"] for row in load_cases("cases.csv")]'
    )
    assert "columns are 'Who?', 'me'" in project.cli("list").stderr
