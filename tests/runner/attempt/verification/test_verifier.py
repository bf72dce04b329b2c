"""What a verifier holds, when it refuses, and that it never outlives its attempt."""

import signal

import pytest

from tests.support.leftovers import leftovers
from tests.support.project import Project, wait_until

AGENT = """
    from proveout import Experiment, agent
    from proveout.sandboxes import local

    @agent
    async def shell(message, ctx):
        return (await ctx.sandbox.shell(message)).stdout

    async def furnish(sandbox):
        await sandbox.write("from_function", "")

    settings = {"scripted": {"setup": "touch from_script"}}
    experiment = Experiment(agent=shell, sandbox=local(setup=furnish, environments=settings))
"""

EVALS = r'''
import asyncio
from pathlib import Path

from proveout import evaluation

LIST = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs -d '\\n' cksum"

async def names(box):
    return (await box.shell("find . ! -type d -printf '%P\\n' | sort")).stdout.split()

@evaluation
async def same_tree(t):
    await t.sandbox.shell("mkdir -p old/deep to_file")
    await t.sandbox.shell("touch old/deep/a to_file/a to_folder run kept; ln -s kept l")
    await t.send(r"""
        rm -r old to_file to_folder; echo x > to_file; mkdir to_folder; echo y > to_folder/a
        chmod 755 run; ln -sfn run l; echo z > "$(printf 'odd \377')"; : > empty; echo 1 > twice; touch undone
    """)
    await t.send("echo 2 >> twice; rm undone; seq 900000 > big; chmod 400 big")
    async with t.verifier(paths=["."]) as box:
        assert (await box.shell(LIST)).stdout == (await t.sandbox.shell(LIST)).stdout
        assert await box.read("twice") == "1\n2\n"

def prepare(t):
    with Path("setups").open("a") as file:
        file.write("x")
    t.sandbox.write("from_hook", "")

@evaluation(setup=prepare)
async def set_up(t):
    await t.sandbox.shell("mkdir src; echo old | tee src/pinned outside")
    await t.send("touch src/new stray; echo new | tee src/pinned outside", files=["attached"])
    await t.sandbox.write("src/late", "")
    async with t.verifier(paths=["src"], exclude=["src/pinned"]) as box:
        found = await names(box)
        assert found == ["attached", "from_function", "from_hook", "outside", "src/new", "src/pinned"]
        assert (await box.shell("cat src/pinned outside")).stdout == "old\nold\n"
        await box.write("hidden", "")
    async with t.verifier("src/new", setup=False) as box:
        assert await names(box) == ["from_function", "src/new"]
    assert not await t.sandbox.exists("hidden")

@evaluation(environment="scripted")
def plain(t):
    t.send("touch a.py a.txt")
    with t.verifier(paths=["*.py"]) as box:
        assert box.shell("ls").stdout.split() == ["a.py", "from_script"]

@evaluation
async def obstacles(t):
    await t.send("mkdir tests; echo mine > own; ln -s ../own tests/a; touch tests/b; chmod 444 tests/b")
    async with t.verifier(paths=["."]) as box:
        await box.write("tests/a", "A")
        await box.write("tests/b", "B")
        assert (await box.shell("cat tests/a tests/b own")).stdout == "ABmine\n"

@evaluation
async def stray_link(t):
    await t.send("mkdir out; ln -s ../expected out/answer")
    async with t.verifier(paths=["out"]) as box:
        await box.write("expected", "42")
        assert await box.read("out/answer", default="nothing") == "nothing"

@evaluation
async def too_large(t):
    await t.send("truncate -s 65M big")
    async with t.verifier(paths=["."]):
        pass

@evaluation
async def left_out(t):
    await t.send("mkdir src; cd src; mkdir node_modules __pycache__; touch node_modules/a __pycache__/a a")
    async with t.verifier(paths=["src"], exclude=["src/node_modules"]) as box:
        assert await names(box) == ["from_function", "src/a"]
    async with t.verifier(paths=["src"]):
        pass

@evaluation
async def unlike(t):
    name = (await t.sandbox.shell("mktemp -p .")).stdout.strip()
    await t.sandbox.run(["cat", name])
    await t.send("true")
    async with t.verifier(paths=["."]):
        pass

@evaluation
async def used_late(t):
    async with t.verifier(paths=[]) as box:
        pass
    await box.run(["true"])

@evaluation
async def left_running(t):
    async with t.verifier(paths=[]) as box:
        running = asyncio.create_task(box.shell("touch began; sleep 600"))
        while not await box.exists("began"):
            pass
    (error,) = await asyncio.gather(running, return_exceptions=True)
    assert error.code == "verifier-closed"

@evaluation
async def mid_turn(t):
    turn = asyncio.create_task(t.send("touch began; until [ -e go ]; do sleep 0.01; done; touch last"))
    while not await t.sandbox.exists("began"):
        pass

    async def verify():
        async with t.verifier(paths=["last"]) as box:
            return await box.exists("last")

    verified = asyncio.create_task(verify())
    async with t.verifier(paths=[]):
        await t.sandbox.write("go", "")
    await turn
    assert await verified

@evaluation
async def raises(t):
    async with t.verifier(paths=[]) as box:
        await box.shell("sleep 600 > /dev/null 2>&1 &")
        raise KeyError

@evaluation(timeout=2)
async def times_out(t):
    async with t.verifier(paths=[]) as box:
        await box.shell("sleep 600")

@evaluation
async def never_left(t):
    for _ in range(9):
        await t.verifier(paths=[]).__aenter__()

@evaluation
async def outside(t):
    t.verifier(paths=["src/../../etc"])
'''


def new_project(folder):
    project = Project(folder / "project")
    (folder / "temp").mkdir()
    project.env["TMPDIR"] = str(folder / "temp")
    project.write("experiments/shell.py", AGENT)
    return project


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("v"))
    project.write("attached", "")
    project.write("evals/e.py", EVALS)
    # With one slot, a verifier that waited for another would wait for ever.
    yield project, project.run("--max-concurrency", "1")
    project.close()


@pytest.mark.parametrize(
    "name", ["same_tree", "set_up", "plain", "obstacles", "stray_link", "left_running", "mid_turn"]
)
def test_the_evals_own_assertions_hold(ran, name):
    project, run = ran
    assert run.verdicts[f"e/{name}"] == "passed", project.show(run.attempt(f"e/{name}"))


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("too_large", "verifier-incomplete", "64 MiB"),
        ("left_out", "verifier-incomplete", "src/node_modules"),
        ("unlike", "verifier-setup-failed", "evals/e.py:"),
        ("used_late", "verifier-closed", "async with"),
        ("never_left", "too-many-verifiers", "8"),
        ("outside", "eval-raised", "within the work directory"),
        ("raises", "eval-raised", "KeyError"),
        ("times_out", "timeout", "2 s"),
    ],
)
def test_what_cannot_be_verified_is_errored_with_its_cause(ran, name, code, words):
    error = ran[1].attempt(f"e/{name}")["error"]
    assert error["code"] == code and words in error["message"]


def test_a_setup_hook_runs_once_however_many_verifiers_there_are(ran):
    assert (ran[0].root / "setups").read_text() == "x"


def test_a_link_that_was_held_back_is_the_only_warning(ran):
    (warning,) = ran[1].warnings
    assert warning["code"] == "verifier-stray-link" and "out/answer" in warning["message"]


def test_no_verifier_is_left(ran):
    assert leftovers(ran[0].root.parent / "temp") == []


def test_show_says_which_commands_ran_in_a_verifier(ran):
    project, run = ran
    attempt = run.attempt("e/plain")
    places = [(command["argv"][-1], command["verifier"]) for command in project.show(attempt)["commands"]]
    assert places == [
        ("touch from_script", None),
        ("touch a.py a.txt", None),
        ("touch from_script", 1),
        ("ls", 1),
    ]
    lines = project.cli("show", attempt["locator"], "--execution").stdout.splitlines()
    assert any(" ls " in line and "verifier 1" in line for line in lines), lines


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_stopped_run_leaves_no_verifier_though_sandboxes_are_kept(tmp_path, how):
    project = new_project(tmp_path)
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation
        async def waits(t):
            async with t.verifier(paths=[]) as box:
                open("inside", "w").close()
                await box.shell("sleep 600")
        """,
    )
    try:
        process = project.start("run", "--keep-sandbox=all")
        wait_until((project.root / "inside").exists)
        assert len(list((tmp_path / "temp").glob("proveout-sandbox-*"))) == 2
        process.send_signal(how)
        project.finish(process)
        wait_until(lambda: not leftovers(tmp_path / "temp"))
    finally:
        project.close()
