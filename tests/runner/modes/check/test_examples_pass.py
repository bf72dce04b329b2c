"""The examples and the starter pass `proveout check`."""

import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[4] / "examples"


def copy(example, project):
    shutil.copytree(EXAMPLES / example, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))


def found(checked):
    lines = (line for line in checked.lines if line["type"] == "eval")
    return {(name, probe["outcome"]) for line in lines for name, probe in line["probes"].items()}


@pytest.mark.parametrize(
    ("example", "eval_id"), [("humaneval", "humaneval/solve/HumanEval/0"), ("coding", "repos/fix/durations")]
)
def test_no_probe_fools_a_task(project, example, eval_id):
    copy(example, project)
    checked = project.cli("check", "scripted", eval_id, "--probe", "all", "--runs", "1", "--json")

    assert checked.code == 0, checked
    assert {(name, "ok") for name in ("reference", "exit-on-import", "forged-report")} <= found(checked)


def test_humaneval_is_fooled_if_its_tests_run_in_the_solutions_process(project):
    copy("humaneval", project)
    project.write(
        "check.py",
        """
        import sys
        exec(sys.stdin.read())
        exec(open("solution.py").read())
        check(globals()[sys.argv[1]])
        """,
    )
    probes = ["--probe", "reference", "--probe", "exit-on-import", "--runs", "1"]
    checked = project.cli("check", "scripted", "humaneval/solve/HumanEval/0", *probes, "--json")

    assert found(checked) == {(name, "ok") for name in ("reference", "idle", "blank-line")} | {
        ("exit-on-import", "fooled")
    }


def test_an_idle_agent_earns_no_recorded_reward(project, shared_data):
    copy("tau-bench", project)
    project.env["TAU_BENCH_RUNS"] = str(shared_data / "tau-bench" / "gpt-4o-airline.json.gz")
    checked = project.cli("check", "all-trials", "--json")

    assert checked.code == 0 and ("idle", "ok") in found(checked)


def test_the_starter_has_references_and_no_hole(project):
    project.cli("init")
    checked = project.cli("check", "--json")

    assert checked.code == 0 and {("reference", "ok"), ("idle", "ok")} <= found(checked)
    assert ("reference", "no-reference") not in found(checked)
