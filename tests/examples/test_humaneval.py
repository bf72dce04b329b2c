import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from proveout import load_cases
from tests.support.docker_images import debian_image
from tests.support.judge_server import JudgeServer, failure

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLE = CHECKOUT / "examples" / "humaneval"


@pytest.fixture
def humaneval(project):
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    return project


def assert_reference_passes_and_idle_fails(attempts):
    verdicts = {(line["experiment"], line["eval"]): line["verdict"] for line in attempts}
    assert verdicts == {
        (f"scripted/{name}", f"humaneval/solve/HumanEval/{task}"): verdict
        for name, verdict in (("reference", "passed"), ("idle", "failed"))
        for task in range(164)
    }


def test_the_demo_gives_the_known_verdicts_and_a_second_one_reuses_them(humaneval):
    def demo():
        command = ["make", "--no-print-directory", "demo", f"DEMO={humaneval.root}"]
        return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout

    first, second = demo(), demo()

    assert "164 passed, 164 failed" in first and "proveout show" in first
    assert "328 reused" in second
    assert_reference_passes_and_idle_fails(humaneval.cli("show", "--json").attempts)


@pytest.mark.docker
@pytest.mark.timeout(900)
def test_docker_gives_the_same_verdicts(humaneval):
    for path in (humaneval.root / "experiments" / "scripted").glob("*.py"):
        text = path.read_text().replace("import local", "import docker")
        path.write_text(text.replace("local()", f"docker(image={debian_image()!r})"))

    # An idle attempt fails before any test runs, and a wrong solution only in them.
    reference = (humaneval.root / "experiments/scripted/reference.py").read_text()
    humaneval.write("experiments/wrong.py", reference.replace('case["canonical_solution"]', '"    pass"'))

    run = humaneval.finish(humaneval.start("run", "scripted", "--json"), timeout=800)
    (wrong,) = humaneval.run("wrong", "humaneval/solve/HumanEval/0").attempts

    assert_reference_passes_and_idle_fails(run.attempts)
    assert run.warnings == []
    assert wrong["verdict"] == "failed"
    assert "AssertionError" in humaneval.show(wrong)["commands"][0]["stderr"]


@pytest.mark.parametrize("checker", ["humaneval/check.py", "coding/tasks/run_hidden.py"])
def test_the_checkers_pass_a_right_solution_where_there_is_no_prctl(tmp_path, checker):
    shutil.copy(CHECKOUT / "examples" / checker, tmp_path / "checker.py")
    (tmp_path / "solution.py").write_text("def one(): return 1")
    (tmp_path / "test_hidden.py").write_text(
        "import solution, unittest\n"
        "class Case(unittest.TestCase):\n    def test_one(self): assert solution.one() == 1"
    )
    as_on_macos = (
        "import _ctypes, ctypes, runpy, sys, unittest; sys.platform = 'darwin'; "
        "ctypes.CDLL = _ctypes.dlsym = None; runpy.run_path('checker.py')"
    )
    command, tests = [sys.executable, "-I", "-c", as_on_macos, "one"], "def check(f): assert f() == 1"

    subprocess.run(command, cwd=tmp_path, input=tests, text=True, check=True)


def test_the_model_experiment_is_scored_priced_and_retried(humaneval):
    case = load_cases(EXAMPLE / "data" / "HumanEval.jsonl.gz")[0]
    with JudgeServer() as model:
        solution = f"Here:\n```python\n{case['prompt']}{case['canonical_solution']}```"
        model.script(failure(429, headers={"retry-after": "0"}), solution)
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-test-0123456789"}
        (attempt,) = humaneval.run("model", "humaneval/solve/HumanEval/0", env=env).attempts

    assert (attempt["verdict"], attempt["usage"]["cache_read"]) == ("passed", 900)
    assert attempt["cost"] > 0
    assert len(model.requests) == 2


def test_the_model_experiment_halts_without_a_key(humaneval):
    run = humaneval.run("model", "--max-concurrency", "1", env={"OPENAI_BASE_URL": "http://127.0.0.1:1"})

    assert (run.code, run.result["unstarted"]) == (1, 163)
    assert "OPENAI_API_KEY" in run.warnings[0]["message"]
