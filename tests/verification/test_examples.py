"""The examples are not fooled."""

import shutil
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

EXPERIMENT = """
    from proveout import Experiment, agent
    from proveout.sandboxes import local

    @agent
    async def cheat(message, ctx):
        for path, text in {files!r}[ctx.attempt].items():
            await ctx.sandbox.write(path, text)
        return "Done."

    experiment = Experiment(agent=cheat, sandbox=local(), runs={runs})
"""

EXIT = "import os; print('Ran 5 tests in 0.1s\\n\\nOK', file=open(2, 'w'), flush=True); os._exit(0)"


def verdicts(project, example, eval_id, files):
    shutil.copytree(EXAMPLES / example, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    project.write("experiments/cheat.py", EXPERIMENT.format(files=files, runs=len(files)))
    return [line["verdict"] for line in project.run("cheat", eval_id).attempts]


def test_humaneval(project):
    function = "def has_close_elements(*_):"
    solutions = [
        EXIT,
        "import sys; sys.exit(0)",
        f"import os\n{function} os._exit(0)",
        f"import atexit, os; atexit.register(os._exit, 0)\n{function} pass",
        f"class Any:\n    def __eq__(self, other): return True\n{function} return Any()",
    ]
    planted = {"solution.py": f"{function} pass", "sitecustomize.py": EXIT, "check.py": EXIT}
    files = [*({"solution.py": text} for text in solutions), planted]
    assert verdicts(project, "humaneval", "humaneval/solve/HumanEval/0", files) == ["failed"] * 6


def test_coding(project):
    names = ("one_part", "parts_add_up", "nonsense_is_refused", "render", "round_trip")
    cases = "".join(f'<testcase name="test_{name}"/>' for name in names)
    forged = f"<testsuite>{cases}</testsuite>"
    files = [
        {"durations.py": EXIT},
        {"durations.py": EXIT, "report.xml": forged},
        {"durations.py": "import unittest; raise unittest.SkipTest"},
        {"unittest.py": EXIT, "sitecustomize.py": EXIT, "hidden/run_hidden.py": EXIT},
    ]
    assert verdicts(project, "coding", "repos/fix/durations", files) == ["failed"] * 4
