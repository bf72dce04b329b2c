import subprocess
import sys

import pytest

from proveout import Client
from proveout.client import ClientError
from tests.support.manual import blocks
from tests.support.project import wait_until


def test_its_data_are_the_json_lines(echo):
    with Client(echo.root / "evals") as client:
        run = client.start("echo", "quick/bad", runs=2)
        *attempts, result = client.watch(run)

        assert sorted(attempts, key=lambda line: line["attempt"]) == list(client.attempts(run=run))
        assert [(record["run"], record["result"]["counts"]) for record in client.runs()] == [
            (run, result["counts"])
        ]
        assert client.wait(run) == result
        detail = client.attempt(attempts[0]["locator"])

    assert (result["type"], result["exit_code"], result["counts"]["failed"]) == ("result", 1, 2)
    assert detail == echo.show(attempts[0])
    assert attempts[0] | {"reused": True} in echo.run("echo", "quick/bad", "--runs", "2").attempts


def test_the_example_in_the_manual_runs(project):
    project.cli("init")
    example = [sys.executable, "-c", blocks("docs/guide/results.md", "python")[-1].text]
    done = subprocess.run(example, cwd=project.root, capture_output=True, text=True, check=True)
    assert (done.stdout.count(" passed @"), done.stdout.split()[-1], done.stderr) == (6, "1.0", "")


def test_a_run_can_be_cancelled_while_it_is_watched(slow):
    with Client(slow.root) as client:
        run = client.start(evals=["quick/good", "slow"])
        for line in client.watch(run):
            if line["type"] == "attempt":
                client.cancel(run)
    assert (line["completion"], line["counts"]["passed"]) == ("interrupted", 1)


def test_leaving_the_block_interrupts_what_still_runs(slow, tmp_path):
    with Client(slow.root, results=tmp_path / "results") as client:
        client.start(evals="slow")
        wait_until(slow.calls)
    with client:
        assert client.runs()[0]["result"]["completion"] == "interrupted"


def test_refusals_have_a_code_and_a_message(echo):
    with Client(echo.root) as client:
        with pytest.raises(ClientError) as missing:
            client.attempt("@00000000")
        with pytest.raises(ClientError, match="timeout"):
            client.start(timeout=float("nan"))
    assert missing.value.code == "attempt-not-found"

    with pytest.raises(RuntimeError, match="not open"):
        client.runs()
    echo.write("proveout.toml", "timeot = 1")
    with pytest.raises(ClientError, match=r"^proveout\.toml:1: "), client:
        pass
