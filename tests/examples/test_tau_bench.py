import gzip
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.project import Project

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "tau-bench"


def copy_example(project):
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))


@pytest.fixture(scope="module")
def replayed(tmp_path_factory, shared_data):
    project = Project(tmp_path_factory.mktemp("tau-bench"))
    copy_example(project)
    file = shared_data / "tau-bench" / "gpt-4o-airline.json.gz"
    project.env["TAU_BENCH_RUNS"] = str(file)
    project.recorded = json.loads(gzip.decompress(file.read_bytes()))
    project.first = project.cli("run", "--allow-failures")
    yield project
    project.close()


def test_run_and_show_print_the_published_figures(replayed):
    for finished in (replayed.first, replayed.cli("show", "--exp", "all-trials")):
        assert finished.code == 0, finished
        assert re.search(r"pass\^k.* 0\.420 +0\.273 +0\.220 +0\.200", finished.stdout)
        assert re.search(r"pass@k.* 0\.420 +0\.567 +0\.660 +0\.720", finished.stdout)
        assert "0.0522" in finished.stdout


def test_the_two_halves_do_not_differ(replayed):
    (found,) = replayed.cli("compare", "trials-0-1", "trials-2-3", "--json").lines
    assert (round(found["difference"], 3), round(found["stderr"], 4)) == (-0.02, 0.0451)
    assert (found["evals"], found["verdict"]) == (50, "unclear")


def test_every_recorded_call_is_a_card_with_its_own_result(replayed):
    lines = replayed.cli("show", "--exp", "all-trials", "--execution", "--json").lines
    shown = {
        (line["eval"], line["attempt"]): [
            (card["name"], card["input"], card["output"])
            for card in line["cards"]
            if card["type"] == "action.called"
        ]
        for line in lines
    }
    recorded = {}
    for run in replayed.recorded:
        calls = [call["function"] for message in run["traj"] for call in message.get("tool_calls") or []]
        results = [message["content"] for message in run["traj"] if message["role"] == "tool"]
        recorded[f"tau/task/{run['task_id']}", run["trial"]] = [
            (call["name"], json.loads(call["arguments"]), result)
            for call, result in zip(calls, results, strict=True)
        ]
    assert shown == recorded and sum(map(len, shown.values())) == 1164


def test_another_file_is_replayed_and_a_changed_run_is_not_reused(project, tmp_path):
    copy_example(project)
    file = tmp_path / "runs.json"
    project.env["TAU_BENCH_RUNS"] = str(file)
    talk = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Good day."}]

    def outcomes(*rewards):
        runs = [
            {"task_id": n, "trial": 0, "reward": reward, "traj": talk} for n, reward in enumerate(rewards)
        ]
        file.write_text(json.dumps(runs))
        attempts = project.run("trials-0-1").attempts
        assert [line["verdict"] for line in attempts if line["attempt"] == 1] == ["skipped"] * 2
        return sorted(
            (line["eval"], line["verdict"], line["reused"]) for line in attempts if not line["attempt"]
        )

    assert outcomes(1.0, 0.0) == [("tau/task/0", "passed", False), ("tau/task/1", "failed", False)]
    assert outcomes(1.0, 0.0) == [("tau/task/0", "passed", True), ("tau/task/1", "failed", True)]
    # The agent holds the whole file.
    assert outcomes(1.0, 1.0) == [("tau/task/0", "passed", False), ("tau/task/1", "passed", False)]


def test_without_a_file_it_says_what_to_set(project):
    copy_example(project)
    finished = project.cli("run")
    assert finished.code == 2 and "Set TAU_BENCH_RUNS" in finished.stderr
