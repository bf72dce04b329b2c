"""A regrade knows what a turn changed outside the ledger, and shows the eval nothing that rests on it."""

import secrets
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.bubblewrap import WITHOUT_BUBBLEWRAP, WITHOUT_ISOLATION
from tests.support.docker_images import debian_image
from tests.support.project import Project
from tests.support.regrading import Regrading, refusal

SET_UP = (
    "mkdir -p node_modules/old src ~/old; touch node_modules/old/a ~/old/a ~/notes; "
    "printf 'mkdir -p $1 && echo x >> $1/$2' > tool.sh"
)

# What the agent runs, a command that succeeds only if it did not, and what the refusal names.
TRACES = {
    "home": ("sh tool.sh ~ .bashrc", "! test -e ~/.bashrc", "/.bashrc"),
    "scratch": ("sh tool.sh $TMPDIR a", "! test -e $TMPDIR/a", "/tmp/a"),
    "shared_memory": ("sh tool.sh /dev/shm a", "! test -e /dev/shm/a", "/dev/shm/a"),
    "edited": ("sh tool.sh ~/old a; touch -r tool.sh ~/old/a", "! test -s ~/old/a", "/old/a"),
    "deleted": ("unlink ~/notes", "test -e ~/notes", "/home/"),
    "mode": ("chmod 700 ~/notes", "! test -x ~/notes", "/notes"),
    "left_out": ("sh tool.sh node_modules/old a", "! test -s node_modules/old/a", "`node_modules/old/a`"),
    "left_out_deleted": ("rm -r node_modules", "test -d node_modules", "`node_modules`"),
    "cache": ("sh tool.sh src/__pycache__ a", "! test -e src/__pycache__", "`src/__pycache__"),
    "marked_folder": ("sh tool.sh env pyvenv.cfg", "! test -e env/pyvenv.cfg", "`env"),
    "daemon": ("setsid -f sleep 99 >/dev/null 2>&1", "! grep -qx sleep /proc/*/comm", "left running"),
    "pipe": ("mkfifo pipe", "! test -e pipe", "a pipe"),
    "folder_mode": ("chmod 777 src", "test $(stat -c %a src) = 755", "a folder's mode"),
    "hard_link": ("ln tool.sh again", "test $(stat -c %h tool.sh) = 1", "a hard link"),
    "attribute": (
        """python3 -c 'import os; os.setxattr("tool.sh", "user.a", b"1")'""",
        """python3 -c 'import os; assert not os.listxattr("tool.sh")'""",
        "an attribute",
    ),
    "system_v": ("ipcmk -M 4096", "! ipcs -m | grep 0x", "/proc/sysvipc/shm"),
}

# Set-up, what the agent runs, and a command that succeeds only if the files' times are as it left them.
TIMES = {
    "built_last": ("", "touch source; sleep .02; touch built", "test built -nt source"),
    "edited_last": ("", "touch source target; sleep .02; echo 1 > source", "test source -nt target"),
    "only_touched": ("touch -d 2001-01-01 a", "touch a", "find a -mtime -1 | grep a"),
    "backdated": ("", "touch -d 2001-01-01 a", "find a -mtime +1 | grep a"),
    "renamed": ("for f in a b c; do touch $f; sleep .02; done", "mv b z", "test z -nt a -a c -nt z"),
    "older_than_the_next": ("", "touch a; sleep .02; touch b", "touch c; test c -nt b"),
    "cached": (
        "echo X=1 > m.py; python3 -c 'import m'",
        "sleep 1.1; echo X=2 > m.py",
        "python3 -c 'import m; assert m.X == 2'",
    ),
}

# These leave nothing outside the ledger, whatever they look like.
HARMLESS = {
    "work_directory": "sh tool.sh src/deep a; ln -s tool.sh link",
    "reads": "cat ~/notes node_modules/old/a > /dev/null; ls -R ~",
    "scratch_file_removed": "rm $(mktemp)",
    "words": "echo 'pip install x; git commit; touch ~/.bashrc &' > notes.txt",
    "child_ended": "sleep 0 & wait",
}

NEW_COMMAND = """
@evaluation
async def {name}(t):
    await t.sandbox.shell({set_up!r})
    await t.send({agent!r})
    t.succeeded()
    if pick(False, True):
        assert await t.sandbox.shell({check!r})
"""

OTHERS = """
async def stray(t, more=""):
    await t.send(f"echo 1 > ~/stray; echo 2 > answer; {more}")
    t.succeeded()

@evaluation
async def reads_the_work_directory(t):
    await stray(t)
    assert pick(True, False) or await t.sandbox.read("answer") == "2\\n"

@evaluation
async def reads_outside_where_nothing_changed(t):
    await t.send("echo 2 > answer")
    assert pick(True, False) or not await t.sandbox.exists("/tmp/stray")

@evaluation
async def in_a_verifier(t):
    await stray(t)
    async with t.verifier(paths=["answer"]) as box:
        assert await box.shell(pick("true", "grep 2 answer"))

async def clean_up(t):
    await t.sandbox.shell("rm -f ~/stray")

@evaluation(teardown=clean_up)
async def has_a_teardown(t):
    await stray(t)
    assert pick(1, 2)

@evaluation
async def same_command(t):
    await stray(t, "echo 3 > ~/other")
    done = await t.sandbox.shell("cat ~/stray 2>/dev/null; cat ~/other >&2; true")
    assert pick(True, False) or (done.stdout, done.stderr) == ("1\\n", "3\\n")

@evaluation
async def same_command_cut(t):
    await stray(t, "seq 100000 > ~/stray")
    assert await t.sandbox.shell("cat ~/stray 2>/dev/null; true") and pick(1, 2)

@evaluation
async def reads_outside(t):
    await t.send("touch /tmp/stray")
    assert pick(True, False) or not await t.sandbox.exists("/tmp/stray")

@evaluation
async def reads_through_a_link(t):
    await stray(t, "ln -s ~ home")
    assert pick(True, False) or not await t.sandbox.exists("home/stray")

@evaluation
async def reads_what_a_command_copied(t):
    await stray(t)
    await t.sandbox.shell("cp ~/stray copy 2>/dev/null; true")
    assert pick(True, False) or not await t.sandbox.exists("copy")

@evaluation
async def downloads_what_is_left_out(t):
    await stray(t, "mkdir .git; touch .git/a")
    if pick(False, True):
        await t.sandbox.download(".", "../downloaded")

@evaluation
async def catches_the_refusal(t):
    await stray(t)
    if pick(False, True):
        try:
            await t.sandbox.shell("true")
        except Exception:
            pass

@evaluation
async def trace_of_an_earlier_turn(t):
    await stray(t)
    await t.send("true")
    assert pick(True, False) or await t.sandbox.shell("! test -e ~/stray")

@evaluation
async def talks_to_the_evals_process(t):
    await t.sandbox.shell("sleep 99 >/dev/null 2>&1 & echo $! > pid")
    await t.send("kill $(cat pid)")
    assert pick(True, False) or await t.sandbox.shell("kill -0 $(cat pid)")

@evaluation
async def edits_through_a_hard_link(t):
    await t.sandbox.shell("touch a; ln a b")
    await t.send("echo 1 >> a")
    assert pick(True, False) or await t.sandbox.shell("test a -ef b")

@evaluation
async def replay_loses_a_set_up_mode(t):
    await t.sandbox.shell("mkdir -m 700 d; touch d/a")
    await t.send("mv d/a d/b")
    assert pick(True, False) or await t.sandbox.shell("test $(stat -c %a d) = 700")

async def between(t, runs):
    await t.sandbox.write("tool.sh", "echo hint > ~/hint")
    await t.send("true")
    if runs:
        await t.sandbox.shell("sh tool.sh")
    await t.send("cat ~/hint")
    t.succeeded()

@evaluation
async def new_set_up_between_turns(t):
    await between(t, pick(False, True))

@evaluation
async def dropped_set_up_between_turns(t):
    await between(t, pick(True, False))

@evaluation
async def same_set_up_between_turns(t):
    await between(t, pick(True, 1))
"""

REPLAYED = [
    *HARMLESS,
    *TIMES,
    *("reads_the_work_directory", "reads_outside_where_nothing_changed", "in_a_verifier", "has_a_teardown"),
    *("same_command", "same_set_up_between_turns"),
]

REFUSED = {name: named for name, (_, _, named) in TRACES.items()} | {
    "same_command_cut": "not stored whole",
    "reads_outside": "looks at `/tmp/stray`",
    "reads_through_a_link": "looks at `home/stray`",
    "reads_what_a_command_copied": "looks at `copy`",
    "downloads_what_is_left_out": "looks at `.`",
    "catches_the_refusal": "a new command",
    "trace_of_an_earlier_turn": "/stray",
    "talks_to_the_evals_process": "left running",
    "edits_through_a_hard_link": "a hard link",
    "replay_loses_a_set_up_mode": "a folder's mode",
    "new_set_up_between_turns": "other commands before this turn",
    "dropped_set_up_between_turns": "other commands before this turn",
}


def evals(traces, harmless):
    cases = {name: (agent, check) for name, (agent, check, _) in traces.items()}
    cases |= {name: (agent, "! test -e ~/stray") for name, agent in harmless.items()}
    return "".join(
        NEW_COMMAND.format(name=name, set_up=SET_UP, agent=agent, check=check)
        for name, (agent, check) in cases.items()
    )


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unrecorded") / "project")
    regrading = Regrading(project)
    times = (
        NEW_COMMAND.format(name=name, set_up=set_up or "true", agent=agent, check=check)
        for name, (set_up, agent, check) in TIMES.items()
    )
    regrading.evals(evals(TRACES, HARMLESS) + OTHERS + "".join(times))
    first = project.run()
    regrading.switch()
    plan = [line for line in project.run("--dry-run").lines if line["type"] == "plan"]
    regraded = regrading.regrade()
    after = project.run("x", *(f"e/{name}" for name in TRACES))
    yield SimpleNamespace(first=first, plan=plan, regraded=regraded, after=after)
    project.close()


@pytest.mark.parametrize("name", REFUSED)
def test_a_check_that_may_rest_on_what_was_not_replayed_is_refused(runs, name):
    assert runs.first.verdicts[f"e/{name}"] == "passed"
    assert REFUSED[name] in refusal(runs.regraded.attempt(f"e/{name}"))


@pytest.mark.parametrize("name", TRACES)
def test_the_next_run_gets_the_true_verdict(runs, name):
    assert runs.after.verdicts[f"e/{name}"] == "failed"


@pytest.mark.parametrize("name", REPLAYED)
def test_a_check_that_the_record_can_answer_is_regraded(runs, name):
    line = runs.regraded.attempt(f"e/{name}")
    assert line["verdict"] == "passed", line
    assert line["regraded_from"]


def test_a_dry_run_suggests_a_regrade_only_where_the_record_has_everything(runs):
    suggested = {line["eval"].removeprefix("e/") for line in runs.plan if line["regradable"]}
    assert suggested.isdisjoint(name for name in REFUSED if "set_up" not in name)
    assert suggested.issuperset(HARMLESS)


def test_attempts_whose_turns_nobody_observed_take_the_safe_side(regrading):
    project = regrading.project
    regrading.evals("""
@evaluation
async def new_command(t):
    await t.send("touch a")
    assert pick(True, False) or await t.sandbox.shell("test -e a")

@evaluation
async def same_steps(t):
    await t.send("touch a")
    assert await t.sandbox.shell("test -e a") and pick(1, 2)
""")
    project.run()
    regrading.forget_observations()
    regrading.switch()
    suggested = project.run("--dry-run").result["regradable"]
    regraded = regrading.regrade()

    assert suggested == 0
    assert "does not say what the agent changed" in refusal(regraded.attempt("e/new_command"))
    assert regraded.verdicts["e/same_steps"] == "passed"


def test_a_regrade_that_knew_nothing_of_the_turns_is_not_reused(regrading):
    project = regrading.project
    regrading.evals("@evaluation\nasync def e(t): assert await t.send('true') and pick(1, 2)")
    project.run()
    regrading.switch()
    regrading.regrade()
    reused = project.run("--dry-run").result["counts"]["reused"]
    regrading.forget_observations()

    assert (reused, project.run("--dry-run").result["counts"]["reused"]) == (1, 0)


def test_without_bubblewrap_a_confined_sandbox_is_observed_and_an_open_one_is_not(regrading):
    traces = {name: TRACES[name] for name in ("home", "daemon")}
    regrading.experiment(sandbox="allow_unisolated=True")
    outcomes = []
    for env in (WITHOUT_BUBBLEWRAP, WITHOUT_ISOLATION):
        regrading.evals(evals(traces, {"work_directory": HARMLESS["work_directory"]}))
        regrading.project.run(env=env)
        regrading.switch()
        outcomes.append(regrading.regrade(env=env))
    confined, unconfined = outcomes

    assert confined.verdicts["e/work_directory"] == "passed"
    for name, (_, _, named) in traces.items():
        assert named in refusal(confined.attempt(f"e/{name}"))
    assert "Not all of the sandbox could be searched" in refusal(unconfined.attempt("e/work_directory"))


def test_under_landlock_nothing_rests_on_the_old_sandboxs_path_or_on_shared_memory(regrading):
    shared = Path("/dev/shm", secrets.token_hex(8))
    traces = {
        "link": ("ln -s $PWD/tool.sh link", "cat link", "`link` holds the path"),
        "script": ("echo cd $PWD > go.sh", "sh go.sh", "`go.sh` holds the path"),
        "shared_memory": (f"touch {shared}", f"test -e {shared}", str(shared)),
    }
    regrading.evals(
        evals(traces, {})
        + """
@evaluation
async def path_in_the_reply(t):
    turn = await t.send("touch a; echo $PWD/a")
    assert await t.sandbox.exists(turn.text) and pick(1, 2)
"""
    )
    first = regrading.project.run(env=WITHOUT_BUBBLEWRAP)
    shared.unlink()
    regrading.switch()
    regraded = regrading.regrade(env=WITHOUT_BUBBLEWRAP)

    assert set(first.verdicts.values()) == {"passed"}
    assert "/work/a` holds the path" in refusal(regraded.attempt("e/path_in_the_reply"))
    for name, (_, _, named) in traces.items():
        assert named in refusal(regraded.attempt(f"e/{name}"))


def test_no_new_command_asks_a_server_that_the_agent_could_reach(regrading):
    regrading.experiment(sandbox="network=['localhost:5432']")
    regrading.evals("""
@evaluation
async def command(t):
    await t.send("touch a")
    assert pick(True, False) or await t.sandbox.shell("true")

@evaluation
async def read(t):
    await t.send("touch a")
    assert pick(True, False) or await t.sandbox.exists("a")
""")
    regrading.project.run()
    regrading.switch()
    suggested = regrading.project.run("--dry-run").result["regradable"]
    regraded = regrading.regrade()

    assert suggested == 0
    assert "could reach localhost:5432" in refusal(regraded.attempt("e/command"))
    assert regraded.verdicts["e/read"] == "passed"


@pytest.mark.docker
def test_in_docker_the_whole_image_is_observed(regrading):
    name = secrets.token_hex(4)
    traces = {
        "deep": (f"sh tool.sh /usr/share/doc/dash {name}", "true", f"/usr/share/doc/dash/{name}"),
        "edited": ("sh tool.sh /etc/apt/apt.conf.d 70debconf", "true", "70debconf"),
        "deleted": ("unlink /usr/bin/tac", "true", "/usr/bin"),
        "mounted": ("sh tool.sh /etc hosts", "true", "/etc/hosts"),
        "owner": ("chown 1234 tool.sh", "true", "an owner"),
        "daemon": TRACES["daemon"],
    }
    regrading.project.write(
        "experiments/x.py",
        "from proveout import Experiment\n"
        "from proveout.agents import command\n"
        "from proveout.sandboxes import docker\n"
        f"experiment = Experiment(agent=command(['sh']), sandbox=docker(image={debian_image()!r}))",
    )
    regrading.evals(evals(traces, {"work_directory": HARMLESS["work_directory"] + "; rm $(mktemp)"}))
    regrading.project.run()
    regrading.switch()
    regraded = regrading.regrade()

    assert regraded.verdicts["e/work_directory"] == "passed", regraded.attempt("e/work_directory")
    for name, (_, _, named) in traces.items():
        assert named in refusal(regraded.attempt(f"e/{name}"))
