"""A client and a worker in Go, and the grpcurl lines of docs/reference/grpc.md, against a served runner."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.served import TOKEN, Served, certificate

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLE = CHECKOUT / "examples/go"
PATH = os.pathsep.join([os.environ["PATH"], str(CHECKOUT / ".cache/grpcurl/bin")])


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name, path=PATH)]:
        pytest.skip(f"{', '.join(missing)}: not installed; see tools/install_grpc_clients")


@pytest.fixture(scope="module", autouse=True)
def _built():
    need("go", "protoc-gen-go", "protoc-gen-go-grpc")
    made = subprocess.run(["make", "-C", EXAMPLE], capture_output=True, text=True)
    assert made.returncode == 0, made.stdout + made.stderr
    assert subprocess.check_output(["gofmt", "-l", "client", "connection", "worker"], cwd=EXAMPLE) == b""


@contextlib.contextmanager
def runner_and_worker(folder, token=TOKEN, flags=(), **settings):
    """Yields a function that runs a command as a client of theirs."""
    own = {"HOME": str(folder), "PROVEOUT_TOKEN": token}
    with Served("runner", folder, **own, **settings) as runner:
        environ = {
            "PATH": PATH,
            "PROVEOUT_LANG": "en",
            "PROVEOUT_RUNNER_ADDRESS": runner.address,
            "PROVEOUT_TLS_CA": settings.get("PROVEOUT_TLS_CERT", ""),
            **own,
        }

        def run(*command, **variables):
            return subprocess.run(
                command, cwd=folder, env=environ | variables, capture_output=True, text=True
            )

        with subprocess.Popen([EXAMPLE / "bin/worker", *flags], env=environ) as worker:
            try:
                yield run
            finally:
                worker.kill()


def attempts(printed):
    lines = re.findall(r"^(\w+) +@\w+ acronym/(\w+) #(\d)( \(reused\))?", printed, re.MULTILINE)
    return sorted((key, int(number), verdict, bool(reused)) for verdict, key, number, reused in lines)


def test_a_go_client_runs_the_eval_of_a_go_worker_over_tls(tmp_path):
    client = EXAMPLE / "bin/client"
    with runner_and_worker(tmp_path, **certificate(tmp_path)) as run:
        first = run(client)
        more = run(client, "-runs", "2", "acronym/png", PROVEOUT_TOKEN=f"{TOKEN}, another-token-0123456789")
        misspelt, stranger = run(client, "acronyn"), run(client, PROVEOUT_TOKEN="another-token-0123456789")
        locator = re.search(r"failed +(@\w+)", first.stdout)[1]
        stored = json.loads(run(sys.executable, "-m", "proveout", "show", locator, "--json").stdout)

    assert attempts(first.stdout) == [
        ("png", 0, "passed", False),
        ("rpc", 0, "passed", False),
        ("usa", 0, "failed", False),
    ]
    assert (first.returncode, first.stdout.splitlines()[-1][:20]) == (1, "initials: 67% passed")
    assert (more.returncode, attempts(more.stdout)) == (
        0,
        [("png", 0, "passed", True), ("png", 1, "passed", False)],
    )
    assert (misspelt.returncode, misspelt.stderr.partition(":")[0]) == (2, "nothing-selected")
    assert (stranger.returncode, stranger.stderr.partition(":")[0]) == (2, "unauthenticated")
    assert [check["outcome"] for check in stored["checks"]] == ["failed", "passed"]


def test_a_go_worker_checks_a_tool_call_and_a_file_in_a_sandbox(tmp_path):
    need("bwrap")
    with (
        Served("sandbox", tmp_path, PROVEOUT_ALLOW_PROVIDERS="local") as broker,
        runner_and_worker(
            tmp_path, flags=["-sandbox", "local"], PROVEOUT_SANDBOX_ADDRESS=broker.address
        ) as run,
    ):
        done = run(EXAMPLE / "bin/client", "note")
        found = re.findall(r"^(\w+) +(@\w+) note/(\w+)", done.stdout, re.MULTILINE)
        verdicts = {key: verdict for verdict, _, key in found}
        assert verdicts == {"png": "passed", "rpc": "passed", "usa": "failed"}, done.stdout + done.stderr
        locator = next(locator for _, locator, key in found if key == "usa")
        show = [sys.executable, "-m", "proveout", "show", locator]
        checks, diff = json.loads(run(*show, "--json").stdout)["checks"], run(*show, "--diff")

    assert [(check["outcome"], check["expected"]) for check in checks] == [
        ("failed", "exactly 1 call of shell with input 'USA' that is completed"),
        ("passed", "the agent adds or modifies acronym.txt"),
    ]
    assert "+USOA" in diff.stdout


def test_the_grpcurl_lines_of_the_docs_work_with_no_token_set_up(tmp_path):
    need("grpcurl", "jq")
    script = "".join(
        re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/reference/grpc.md").read_text(), re.DOTALL)
    )

    with runner_and_worker(tmp_path, token="") as run:
        done = run("bash", "-euo", "pipefail", "-c", script)

    assert done.returncode == 0, done.stderr
    assert '"status": "SERVING"' in done.stdout
    assert done.stdout.splitlines()[-9:] == [
        "acronym/png",
        "acronym/rpc",
        "acronym/usa",
        '{"id":"initials","passed":4,"failed":2}',
        "USOA",
        "6",
        *["PROBE_OUTCOME_OK"] * 3,
    ]


def test_the_docs_name_every_call():
    named = set(re.findall(r"`(\w+)`", (CHECKOUT / "docs/reference/grpc.md").read_text()))
    protos = "".join(file.read_text() for file in (CHECKOUT / "proto/proveout/v1").glob("*.proto"))
    assert set(re.findall(r"^ +rpc (\w+)", protos, re.MULTILINE)) - named == set()
