import json
import subprocess

import pytest


@pytest.fixture
def keeping(project, tmp_path_factory):
    """A project with a passing and a failing eval, whose sandboxes no other test can see."""
    private = str(tmp_path_factory.mktemp("host"))
    project.env |= {"TMPDIR": private, "HOME": private, "DOCKER_HOST": f"unix://{private}/absent.sock"}
    project.write(
        "experiments/idle.py",
        """
        from proveout import Experiment
        from proveout.sandboxes import local

        experiment = Experiment(agent=lambda message, ctx: "", sandbox=local())
        """,
    )
    project.write(
        "evals/notes.py",
        """
        from proveout import evaluation


        @evaluation(cases=[{"id": "good"}, {"id": "bad"}], key="id")
        async def note(t, case):
            await t.sandbox.write("note.txt", f"left by {case['id']}")
            assert case["id"] == "good"
        """,
    )
    yield project
    project.cli("sandbox", "stop", "--all")


def listed(project):
    return json.loads(project.cli("sandbox", "list", "--json").stdout)["sandboxes"]


def test_a_kept_sandbox_is_listed_entered_and_stopped_by_its_locator(keeping):
    failed = keeping.run("--keep-sandbox", "idle").attempt("notes/note/bad")

    (sandbox,) = listed(keeping)
    assert (sandbox["id"], sandbox["locator"]) == (failed["kept_sandbox"], failed["locator"])
    assert (sandbox["state"], sandbox["provider"]) == ("kept", "local")
    row = keeping.cli("sandbox", "list").stdout.splitlines()[1].split()
    assert row[:2] + row[-3:] == [sandbox["id"], "kept", failed["locator"], "idle", "notes/note/bad"]

    shell = keeping.start("sandbox", "enter", failed["locator"], stdin=subprocess.PIPE)
    assert "left by bad" in shell.communicate("cat note.txt; exit 7\n", timeout=60)[0]
    assert shell.returncode == 7

    assert keeping.cli("sandbox", "stop", failed["locator"], "no-such-sandbox").code == 2
    assert keeping.cli("sandbox", "prune").stdout.startswith("No sandbox has expired")
    assert keeping.cli("sandbox", "stop", failed["locator"]).stdout == f"Destroyed {sandbox['id']}.\n"
    assert listed(keeping) == []


def test_all_kept_sandboxes_can_be_stopped_but_only_by_saying_so(keeping):
    assert "proveout sandbox enter " in keeping.cli("run", "--keep-sandbox=all").stdout
    assert keeping.cli("sandbox", "stop").code == 2
    assert keeping.cli("sandbox", "stop", "--all").stdout.count("Destroyed") == 2
    assert listed(keeping) == []
