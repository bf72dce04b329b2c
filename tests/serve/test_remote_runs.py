"""The command line and Client with all three services elsewhere, behind TLS."""

import contextlib
import json
import signal
from types import SimpleNamespace

import httpx
import pytest

from proveout import Client, ClientError
from proveout._worker.running.stream import OwnSecrets
from proveout.testing import ModelServer
from proveout_protos.worker_pb2 import AttachRequest, WorkerMessage
from tests.support.judge_server import JudgeServer
from tests.support.project import Project, wait_until
from tests.support.served import TOKEN, Link, Served, certificate, port_of

KEY = "sk-known-only-to-the-services"
LAPTOP_KEY = "sk-0123456789-of-the-users-own-laptop"

EVALS = """
    import asyncio, os
    from proveout import evaluation
    from proveout.expect import equals

    @evaluation
    async def ask(t):
        await t.sandbox.upload("notes.txt")
        turn = await t.send("Hello")
        t.check(turn.text, equals("From the model"))
        t.check(await t.sandbox.read("notes.txt"), equals("mine"))
        t.judge.closed_qa("Is it polite?")
        await t.sandbox.run(["echo", os.environ["LAPTOP_API_KEY"], os.environ["CUT_API_KEY"][:24] + "…"])

    @evaluation(cases=[{"n": n} for n in range(6)])
    async def wait(t, case):
        open(f"at-{case['n']}", "w").close()
        while case["n"] >= 3 and not os.path.exists("go"):
            await asyncio.sleep(0.05)
        t.check((await t.send("x")).text, equals("x"))
"""
AGENT = """
import json, os, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}]}).encode()
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
text = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
open("answer.txt", "w").write(text)
print(text)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    tls = certificate(folder)
    with contextlib.ExitStack() as exits:
        model = exits.enter_context(ModelServer(["From the model"], api_key=KEY))
        grader = exits.enter_context(JudgeServer())
        shared = tls | {
            "MODEL_KEY": KEY,
            "PROVEOUT_ALLOW_ENDPOINTS": f"{model.base_url} MODEL_KEY, {grader.url} MODEL_KEY",
            "PROVEOUT_ALLOW_PROVIDERS": "local",
        }
        broker, judge = (exits.enter_context(Served(name, folder, **shared)) for name in ("sandbox", "judge"))
        runner = Served(
            "runner",
            folder,
            PROVEOUT_SANDBOX_ADDRESS=broker.address,
            PROVEOUT_JUDGE_ADDRESS=judge.address,
            PROVEOUT_TLS_CA=tls["PROVEOUT_TLS_CERT"],
            **tls,
        )
        exits.enter_context(runner)
        yield SimpleNamespace(
            folder=folder, tls=tls, model=model, grader=grader, broker=broker, judge=judge, runner=runner
        )


def furnish(project, site, **addresses):
    services = "".join(f"{name} = {json.dumps(address)}\n" for name, address in addresses.items())
    project.write("proveout.toml", f"[services]\n{services}{site.grader.toml(api_key_env='MODEL_KEY')}")
    project.write(".env", f"PROVEOUT_TOKEN={TOKEN}\nPROVEOUT_TLS_CA={site.tls['PROVEOUT_TLS_CERT']}")
    with (project.root / ".env").open("a") as dotenv:
        dotenv.write(f"\nLAPTOP_API_KEY={LAPTOP_KEY}\nCUT_API_KEY={LAPTOP_KEY[::-1]}")
    project.write("notes.txt", "mine")
    project.write("evals/e.py", EVALS)
    head = (
        "from proveout import *\nfrom proveout.agents import command\nfrom proveout.sandboxes import local\n"
    )
    agent = (
        f"command(['python3', '-c', {AGENT!r}], base_url={site.model.base_url!r}, api_key_env='MODEL_KEY')"
    )
    project.write(
        "experiments/coder.py",
        f"{head}experiment = Experiment(agent={agent}, sandbox=local(network=False), evals=['e/ask'])",
    )
    echo = "@agent\nasync def echo(message, ctx):\n    return message\n"
    project.write("experiments/echo.py", f"{head}{echo}experiment = Experiment(agent=echo, evals=['e/wait'])")
    return project


@pytest.fixture(scope="module")
def ran(site):
    project = furnish(Project(site.folder / "project"), site, runner=site.runner.address)
    yield SimpleNamespace(project=project, finished=project.run("coder"))
    project.close()


def test_a_run_uses_the_users_files_and_the_services_keys(site, ran):
    assert (ran.finished.code, ran.finished.verdicts) == (0, {"e/ask": "passed"}), ran.finished
    assert ran.finished.attempt("e/ask")["usage"]["output"]
    assert site.grader.gradings[0].headers["authorization"] == f"Bearer {KEY}"
    assert (site.runner.folder / ".proveout" / "results.db").exists()
    assert not (ran.project.root / ".proveout").exists()
    assert site.broker.metric("proveout_calls_total", method="Open", status="OK") >= 1
    assert site.broker.metric("proveout_sandboxes") == site.runner.metric("proveout_runs") == 0
    assert {line["service"] for line in site.judge.log} == {"judge"}


def test_a_sample_is_written_and_its_labels_are_read_on_the_users_host(site, ran):
    project, locator = ran.project, ran.finished.attempt("e/ask")["locator"]
    assert project.cli("calibrate", "labels.jsonl", "--sample", "5", "--exp", "coder").code == 0
    row = json.loads((project.root / "labels.jsonl").read_text())
    assert (row["locator"], row["text"]) == (locator, "From the model")
    project.write("labels.jsonl", json.dumps(row | {"label": "fail"}))
    (found,) = project.cli("calibrate", "labels.jsonl", "--json").lines
    assert found["judges"][0]["false_passes"] == [locator]
    assert not (site.runner.folder / "labels.jsonl").exists()


def test_a_remote_runner_masks_the_keys_of_the_users_host(ran):
    with Client(ran.project.root) as client:
        attempt = client.attempt(ran.finished.attempt("e/ask")["locator"])
    assert attempt["commands"][-1]["stdout"] == "[masked] [masked]…\n"
    assert LAPTOP_KEY not in json.dumps(attempt)


def test_a_worker_tells_of_no_secret_that_its_frame_does_not_hold():
    secrets = OwnSecrets({"A_TOKEN": LAPTOP_KEY, "B_TOKEN": KEY})
    frame = AttachRequest(messages=[WorkerMessage(log=f"It begins {LAPTOP_KEY[:24]}")])
    assert secrets.flag(frame).secrets == [LAPTOP_KEY[:24]]
    assert secrets.mask(f"It crashed with {KEY}.") == "It crashed with [masked]."


def test_the_reading_commands_read_the_runners_store(ran):
    project, locator = ran.project, ran.finished.attempt("e/ask")["locator"]
    assert "+From the model" in project.cli("show", locator, "--diff").stdout
    assert project.cli("view", "--out", "pages").code == 0
    (page,) = (project.root / "pages" / "attempts").glob(f"*{locator[1:]}*.html")
    assert "From the model" in page.read_text() and page.read_text().count("Written by proveout view") == 1
    viewer = project.start("view", "--port", "0")
    url = viewer.stdout.readline().split()[-1]
    assert "coder" in httpx.get(url, trust_env=False, verify=False).text
    viewer.send_signal(signal.SIGINT)
    assert project.finish(viewer).code == 130


def test_an_embedded_runner_uses_a_remote_broker_and_judge(site, project):
    furnish(project, site, sandbox=site.broker.address, judge=site.judge.address)
    grades = site.judge.metric("proveout_calls_total", method="Grade")
    finished = project.run("coder", "--keep-sandbox=all")
    assert (finished.code, finished.verdicts) == (0, {"e/ask": "passed"}), finished
    assert site.judge.metric("proveout_calls_total", method="Grade") == grades + 1
    assert (project.root / ".proveout" / "results.db").exists()
    locator = finished.attempt("e/ask")["locator"]
    assert "on the broker's host" in project.cli("sandbox", "enter", locator).stderr
    assert "Destroyed" in project.cli("sandbox", "stop", locator).stdout
    assert not list(site.broker.folder.glob("proveout-*"))


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ("PROVEOUT_TOKEN", "unauthenticated"),
        ("PROVEOUT_TLS_CA", "runner-unavailable"),
        ("PROVEOUT_RUNNER_ADDRESS", "runner-unavailable"),
    ],
)
def test_a_wrong_token_authority_or_scheme_is_explained(site, project, monkeypatch, setting, code):
    furnish(project, site, runner=site.runner.address)
    wrong = {
        "PROVEOUT_TOKEN": f"not-{TOKEN}",
        "PROVEOUT_TLS_CA": certificate(project.root)["PROVEOUT_TLS_CERT"],
        "PROVEOUT_RUNNER_ADDRESS": site.runner.address.removeprefix("grpcs://"),
    }
    monkeypatch.setenv(setting, wrong[setting])
    monkeypatch.setenv("PROVEOUT_SERVICE_WAIT_SECONDS", "0")
    with Client(project.root) as client, pytest.raises(ClientError, match="PROVEOUT_T") as failed:
        client.runs()
    assert failed.value.code == code


def start_waiting(project, env=None):
    """A run whose first three attempts are announced, and whose last three wait for the file `go`."""
    process = project.start("run", "echo", "--json", "--force", env=env)
    seen = [json.loads(process.stdout.readline()) for _ in range(3)]
    assert [line.get("verdict") for line in seen] == ["passed"] * 3, seen
    wait_until(lambda: len(list(project.root.glob("at-*"))) == 6)
    return process, seen


def test_a_run_outlasts_a_broken_connection_and_each_event_comes_once(site, project):
    with Link(port_of(site.runner)) as link:
        furnish(project, site, runner=f"grpcs://localhost:{link.own_port}")
        process, seen = start_waiting(project)
        link.cut()
        project.write("go", "")
        finished = project.finish(process)
    lines = seen + finished.attempts
    assert sorted((line["eval"], line["verdict"]) for line in lines) == [
        (f"e/wait/{n}", "passed") for n in range(6)
    ]
    assert finished.code == 0


def test_a_runner_ends_the_run_of_a_dead_client_and_drains_for_a_live_one(site, project):
    with Served("runner", site.folder, PROVEOUT_SERVICE_WAIT_SECONDS=1, PROVEOUT_DRAIN_SECONDS=200) as runner:
        furnish(project, site, runner=runner.address)
        process, _ = start_waiting(project)
        process.kill()
        wait_until(lambda: runner.metric("proveout_runs") == 0, timeout=40)

        for mark in project.root.glob("at-*"):
            mark.unlink()
        process, _ = start_waiting(project)
        runner.process.terminate()
        runner.logged("draining")
        assert (runner.get("/readyz").status_code, runner.get("/healthz").status_code) == (503, 200)
        project.write("go", "")
        assert project.finish(process).result["counts"]["passed"] == 6
        assert runner.process.wait(60) == 0
        assert runner.logged("stopping")["cuts_work"] is False


def test_a_worker_tells_of_each_cut_of_a_secret_in_one_frame():
    cuts = [LAPTOP_KEY[:21], LAPTOP_KEY[:24]]
    frame = AttachRequest(messages=[WorkerMessage(log=f"It begins {cut}…") for cut in cuts])
    assert OwnSecrets({"A_TOKEN": LAPTOP_KEY}).flag(frame).secrets == cuts
