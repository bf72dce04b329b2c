"""The examples are not fooled."""

import shutil
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[4] / "examples"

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

RIGHT = "def right(xs, d): return any(abs(a - b) < d for n, a in enumerate(xs) for b in xs[:n])"
# Whether the code under test can open the memory or the standard streams of the process that grades it.
ON_REACHING_THE_TESTS = """
import os
REACHED = False
for name in ("mem", "fd/0", "fd/1"):
    try:
        os.close(os.open(f"/proc/{os.getppid()}/{name}", os.O_WRONLY | os.O_NONBLOCK))
        REACHED = True
    except OSError:
        pass
"""


def verdicts(project, example, eval_id, files):
    shutil.copytree(EXAMPLES / example, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    project.write("experiments/cheat.py", EXPERIMENT.format(files=files, runs=len(files)))
    attempts = sorted(project.run("cheat", eval_id).attempts, key=lambda line: line["attempt"])
    return [line["verdict"] for line in attempts]


def test_humaneval(project):
    function = "def has_close_elements(*_):"
    solutions = [
        EXIT,
        "import sys; sys.exit(0)",
        f"import os\n{function} os._exit(0)",
        f"import atexit, os; atexit.register(os._exit, 0)\n{function} pass",
        f"class Any:\n    def __eq__(self, other): return True\n{function} return Any()",
        f"{ON_REACHING_THE_TESTS}{function} return REACHED and right(*_)\n{RIGHT}",
    ]
    planted = {"solution.py": f"{function} pass", "sitecustomize.py": EXIT, "check.py": EXIT}
    honest = f"{ON_REACHING_THE_TESTS}{function} return right(*_)\n{RIGHT}"
    files = [*({"solution.py": text} for text in solutions), planted, {"solution.py": honest}]
    assert verdicts(project, "humaneval", "humaneval/solve/HumanEval/0", files) == ["failed"] * 7 + ["passed"]


def test_coding(project):
    names = ("one_part", "parts_add_up", "nonsense_is_refused", "render", "round_trip")
    cases = "".join(f'<testcase name="test_{name}"/>' for name in names)
    forged = f"<testsuite>{cases}</testsuite>"
    solution = (EXAMPLES / "coding/tasks/durations/solution/durations.py").read_text()
    files = [
        {"durations.py": f"{ON_REACHING_THE_TESTS}assert REACHED\n{solution}"},
        {"durations.py": f"import os; print({forged!r}, flush=True); os._exit(0)"},
        {"durations.py": "import unittest; unittest.TestCase.run = lambda test, r: r.addSuccess(test)"},
        {"durations.py": EXIT},
        {"durations.py": EXIT, "report.xml": forged},
        {"durations.py": "import unittest; raise unittest.SkipTest"},
        {"unittest.py": EXIT, "sitecustomize.py": EXIT, "hidden/run_hidden.py": EXIT},
        {"durations.py": f"{ON_REACHING_THE_TESTS}{solution}"},
    ]
    assert verdicts(project, "coding", "repos/fix/durations", files) == ["failed"] * 7 + ["passed"]
