import json

import pytest

from tests.support.judge_server import JudgeServer, failure


@pytest.fixture
def patient(echo, tmp_path):
    echo.env["DOCKER_HOST"] = f"unix://{tmp_path}/absent.sock"
    return echo


def examined(project, *flags):
    done = project.cli("doctor", "--json", *flags)
    report = json.loads(done.stdout)
    assert done.code == (0 if report["ok"] else 1)
    return report["ok"], {check["subject"]: check for check in report["checks"]}


def test_a_missing_provider_is_a_problem_only_for_a_project_that_needs_it(patient):
    ok, checks = examined(patient)
    assert ok
    assert [checks[name]["status"] for name in ("project", "store", "sandbox docker")] == [
        "ok",
        "ok",
        "warning",
    ]

    patient.write(
        "experiments/boxed.py",
        """
        from proveout import Experiment
        from proveout.sandboxes import docker

        experiment = Experiment(agent=lambda message, ctx: "", sandbox=docker(image="debian"))
        """,
    )
    ok, checks = examined(patient)
    assert not ok
    assert checks["sandbox docker"]["status"] == "broken"
    assert checks["sandbox docker"]["remedy"]


def test_a_judges_key_is_looked_for_then_tried_and_never_printed(patient):
    patient.write(
        "evals/judged.py",
        """
        from proveout import evaluation


        @evaluation
        async def polite(t):
            await t.send("Hello")
            t.judge.closed_qa("Is it polite?")
        """,
    )
    with JudgeServer() as server:
        patient.write("proveout.toml", server.toml(api_key_env="JUDGE_KEY"))
        ok, checks = examined(patient)
        assert not ok
        assert "JUDGE_KEY=" in checks["key JUDGE_KEY"]["remedy"]
        assert server.requests == []

        patient.write(".env", "JUDGE_KEY=sk-0123456789abcdef")
        ok, checks = examined(patient)
        assert (ok, checks["judge judge-model"]["status"]) == (True, "ok")

        server.probe = failure(401, "Wrong key: sk-0123456789abcdef")
        done = patient.cli("doctor")
    assert done.code == 1
    assert "broken  judge judge-model" in done.stdout
    assert "sk-0123456789abcdef" not in done.stdout


def test_each_key_is_shown_with_the_endpoint_that_it_goes_to(patient):
    patient.write(
        "experiments/bare.py",
        """
        from proveout import Experiment
        from proveout.agents import chat

        experiment = Experiment(agent=chat(), model="claude-x")
        """,
    )
    patient.write("proveout.toml", '[judge]\nmodel = "judge-model"')
    with JudgeServer() as server:
        patient.env |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "a-key", "ANTHROPIC_API_KEY": ""}
        patient.env["HTTPS_PROXY"] = server.origin
        ok, checks = examined(patient)
    assert checks["key OPENAI_API_KEY"]["detail"] == f"It is set, and goes to {server.url}."
    assert checks["judge judge-model"]["status"] == "ok"
    assert (ok, checks["key ANTHROPIC_API_KEY"]["status"]) == (False, "broken")


def test_a_judge_that_no_eval_uses_is_only_a_warning(patient):
    with JudgeServer() as server:
        server.probe = failure(401)
        patient.write("proveout.toml", server.toml())
        ok, checks = examined(patient)
    assert (ok, checks["judge judge-model"]["status"]) == (True, "warning")


def test_a_store_that_could_not_be_made_is_found(patient):
    ok, checks = examined(patient, "--results", "evals/quick.py/results")
    assert (ok, checks["store"]["status"]) == (False, "broken")


def test_a_broken_eval_and_a_damaged_store_are_both_found(patient):
    patient.write("evals/broken.py", "def (")
    patient.write(".proveout/results.db", "This is not a database. " * 100)
    ok, checks = examined(patient)
    assert not ok
    assert checks["project"]["detail"].startswith("evals/broken.py:1: ")
    assert checks["store"]["status"] == "broken"
    assert "sandbox local" in checks
