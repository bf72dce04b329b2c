"""A regrade gives the verdict of a fresh run, or refuses. Each eval here is run, changed and regraded."""

from types import SimpleNamespace

import pytest

from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import Command, Evidence
from proveout_runner.attempt.journal import Journal
from proveout_runner.run.replay.fidelity import other_outcome
from tests.support.judge_server import JudgeServer, verdict
from tests.support.project import Project
from tests.support.regrading import Regrading, refusal

SECRET = "sk-0123456789-not-to-be-stored"

EVALS = r'''
@evaluation
async def stricter(t):
    t.check((await t.send("echo 41")).text, equals(pick("41", "42")))

@evaluation
async def mended(t):
    await t.send("echo 42 > answer")
    t.check(await t.sandbox.read("answer"), equals(pick("42", "42\n")))

@evaluation
async def raised_after_the_agent(t):
    turn = await t.send("echo 42")
    t.check({"42": "right"}[pick("typo", turn.text)], equals("right"))

@evaluation
async def every_kind_of_change(t):
    await t.sandbox.shell("mkdir -p old/deep to_file; touch old/deep/a to_file/a to_folder run; ln -s run l")
    await t.send(r"""
        rm -r old to_file to_folder; echo x > to_file; mkdir to_folder; printf '\0\377' > to_folder/a
        chmod 755 run; ln -sfn to_file l; seq 200000 > big
    """)
    listing = await t.sandbox.shell("find . -mindepth 1 -printf '%P %y %l,' | tr , '\\n' | sort | xargs")
    assert listing.stdout.strip() == pick("", "big f l l to_file run f to_file f to_folder d to_folder/a f")
    assert await t.sandbox.read_bytes("to_folder/a") == b"\0\xff"
    assert await t.sandbox.shell("test -x run && test $(wc -l < big) = 200000")
    t.sandbox.file_changed("big")

@evaluation
async def turns_and_sessions(t):
    await t.send("echo 1 > log")
    assert await t.sandbox.read("log") == "1\n"
    await t.sandbox.write("between", "2\n")
    second = await t.send("cat between >> log; echo $TURN")
    stranger = await t.new_session().send("echo $TURN")
    assert (await t.send("ask")).status == "waiting"
    await t.respond("echo 3 >> log")
    assert (second.text, stranger.text, await t.sandbox.read("log")) == pick((), ("2", "1", "1\n2\n3\n"))

@evaluation
async def fewer_turns(t):
    await t.send("touch a")
    if pick(True, False):
        await t.send("rm a")
    assert await t.sandbox.exists("a")

@evaluation
async def tools_and_cost(t):
    await t.send("true")
    t.called_tool("bash")
    t.max_cost(pick(1, 0.1))

@evaluation
async def in_a_verifier(t):
    await t.send("echo 'exit 0' > solution.sh; touch stray; sleep 0 &")
    async with t.verifier(paths=["solution.sh"]) as box:
        t.check(await box.shell(pick("false", "sh solution.sh && ! test -e stray")), command_succeeded())

@evaluation
async def judged(t):
    await t.send("echo Good day")
    t.judge.closed_qa(pick("Is it rude?", "Is it polite?"))

@evaluation
def plain_function(t):
    t.send("touch a")
    assert t.sandbox.exists(pick("b", "a"))

@evaluation
async def new_check_between_turns(t):
    await t.send("touch a")
    if pick(False, True):
        t.check(await t.sandbox.run(["test", "-e", "b"]), command_succeeded())
    await t.send("touch b")
    t.succeeded()

@evaluation
async def now_skipped(t):
    await t.send("true")
    if pick(False, True):
        t.skip("no longer of interest")
    t.succeeded()

@evaluation
async def other_message(t):
    await t.send(pick("echo a", "echo b"))
    t.succeeded()

@evaluation
async def refusal_is_caught(t):
    try:
        await t.send(pick("echo a", "echo b"))
    except Exception:
        pass
    t.succeeded()

@evaluation
async def one_more_turn(t):
    for _ in range(pick(1, 2)):
        await t.send("true")
    t.succeeded()

@evaluation
async def other_session(t):
    await t.send("true")
    await pick(t, t.new_session()).send("echo $TURN")
    t.succeeded()

@evaluation
async def other_file(t):
    await t.sandbox.write("task", pick("a", "b"))
    await t.send("cat task")
    t.succeeded()

@evaluation
async def other_file_later(t):
    await t.send("true")
    await t.sandbox.write("task", pick("a", "b"))
    await t.send("cat task")
    t.succeeded()

@evaluation
async def other_fixture(t):
    await t.sandbox.upload("fixture.txt")
    await t.send("cat fixture.txt")
    t.succeeded()

@evaluation
async def other_attachment(t):
    await t.send("cat fixture.txt", files=["fixture.txt"])
    t.succeeded()

@evaluation
async def other_unrecorded_file(t):
    await t.sandbox.write("node_modules/task", pick("a", "b"))
    await t.send("cat node_modules/task")
    t.succeeded()

@evaluation
async def other_set_up(t):
    await t.sandbox.shell(pick("true", ": install something"))
    await t.send("true")
    t.succeeded()

@evaluation
async def other_prompt_of_the_agent(t):
    await t.send("recite")
    t.succeeded()

@evaluation
async def connection_lost(t):
    await t.send("crash")

@evaluation
async def secret_in_reply(t):
    turn = await t.send("echo sk-0123456789-$(echo not)-to-be-stored")
    assert pick(True, os.environ["MY_API_KEY"] not in turn.text)

@evaluation
async def secret_in_file(t):
    await t.send("echo sk-0123456789-$(echo not)-to-be-stored > leak")
    assert pick(True, os.environ["MY_API_KEY"] not in await t.sandbox.read("leak"))

@evaluation
async def long_reply(t):
    assert pick("1", "\n50000\n") in (await t.send("seq 100000")).text

@evaluation
async def huge_file(t):
    await t.send("truncate -s 65M big")
    assert await t.sandbox.exists(pick(".", "big"))

@evaluation
async def unrecorded_folder(t):
    await t.send("mkdir node_modules; touch node_modules/a")
    assert await t.sandbox.exists(pick(".", "node_modules/a"))

@evaluation
async def unrecorded_folder_in_a_command(t):
    await t.send("mkdir node_modules; touch node_modules/a")
    assert await t.sandbox.shell(pick("true", "test -e node_modules/a"))

@evaluation
async def left_running(t):
    await t.send("sleep 60 >/dev/null 2>&1 & echo $! > pid")
    assert await t.sandbox.shell(pick("true", "grep -qx sleep /proc/$(cat pid)/comm"))

@evaluation
async def same_command_other_outcome(t):
    await t.send("mkfifo pipe")
    assert await t.sandbox.shell("test -p pipe") and pick(1, 2)

@evaluation
async def empty_folders(t):
    await t.sandbox.shell("mkdir -p gone/deep kept/gone filled/gone emptied to_file")
    await t.sandbox.shell("touch emptied/a to_folder")
    await t.send("""
        rm -r gone kept/gone filled/gone emptied/a to_file to_folder
        mkdir -p made/deep to_folder; touch filled/a to_file
    """)
    folders = (await t.sandbox.shell("find * -type d | sort | xargs")).stdout.strip()
    t.check(folders, equals(pick("", "emptied filled kept made made/deep to_folder")))

@evaluation
async def too_many_empty_folders(t):
    await t.send("seq -f %0200g 400 | xargs mkdir")
    assert pick(1, 2)

@evaluation
async def private_mode(t):
    await t.send("touch key; chmod 600 key")
    assert await t.sandbox.shell(pick("false", "test $(stat -c %a key) = 600"))

@evaluation
async def passes_without_the_rest(t):
    await t.send("mkdir node_modules; touch node_modules/a b")
    assert await t.sandbox.shell("od -N8 /dev/urandom; test -e b") and pick(1, 2)

@evaluation
async def fails_without_the_rest(t):
    await t.send("mkdir node_modules; touch node_modules/a")
    t.check(await t.sandbox.shell("od -N8 /dev/urandom") and await t.sandbox.exists("b"), equals(True))
    t.log(pick("old", "new"))

@evaluation
async def passes_a_new_command_without_the_rest(t):
    await t.send("mkdir node_modules; touch node_modules/a b")
    assert await t.sandbox.shell(pick("true", "test -e b"))

@evaluation
async def is_mended_by_the_originals_output(t):
    await t.send("mkdir node_modules; touch node_modules/a")
    listing = await t.sandbox.shell("ls node_modules; true")
    t.check(listing.stdout, equals(pick("a", "a\n")))
'''

# The verdict before, and the verdict now.
REPLAYED = {
    "stricter": ("passed", "failed"),
    "mended": ("failed", "passed"),
    "raised_after_the_agent": ("errored", "passed"),
    "every_kind_of_change": ("failed", "passed"),
    "turns_and_sessions": ("failed", "passed"),
    "fewer_turns": ("failed", "passed"),
    "tools_and_cost": ("passed", "failed"),
    "in_a_verifier": ("failed", "passed"),
    "judged": ("failed", "passed"),
    "plain_function": ("failed", "passed"),
    "new_check_between_turns": ("passed", "failed"),
    "now_skipped": ("passed", "skipped"),
    "empty_folders": ("failed", "passed"),
    "private_mode": ("failed", "passed"),
    "passes_without_the_rest": ("passed", "passed"),
    "fails_without_the_rest": ("failed", "failed"),
    "is_mended_by_the_originals_output": ("failed", "passed"),
}

REFUSED = {
    "other_message": "echo b",
    "refusal_is_caught": "echo b",
    "one_more_turn": "the original had only 1",
    "other_session": "another session",
    "other_file": "Turn 1 cannot be replayed. The work directory holds other files",
    "other_file_later": "Turn 2 cannot be replayed. The work directory holds other files",
    "other_fixture": "holds other files",
    "other_attachment": "holds other files",
    "other_unrecorded_file": "where the ledger does not look",
    "other_set_up": "install something",
    "other_prompt_of_the_agent": "file prompt.txt changed",
    "connection_lost": "not the agent's fault",
    "secret_in_reply": "not stored whole",
    "secret_in_file": "not stored whole",
    "long_reply": "not stored whole",
    "huge_file": "not whole",
    "unrecorded_folder": "`node_modules/a`, which the ledger does not record",
    "unrecorded_folder_in_a_command": "more than the ledger records: `node_modules/a`",
    "passes_a_new_command_without_the_rest": "more than the ledger records: `node_modules/a`",
    "left_running": "left running",
    "same_command_other_outcome": "came out differently",
    "too_many_empty_folders": "not whole",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("replay") / "project")
    project.env["MY_API_KEY"] = SECRET
    regrading = Regrading(project)
    with JudgeServer() as judge:
        judge.script(lambda request: verdict(int("polite" in request.prompt)))
        project.write("proveout.toml", judge.toml())
        for version in ("old", "new"):
            regrading.evals(EVALS, version)
            project.write("fixture.txt", version)
            project.write("prompt.txt", version)
            if version == "old":
                first = project.run()
        regraded = regrading.regrade()
        fresh = project.run("x", *(f"e/{name}" for name in REPLAYED), "--results", "../fresh")
    yield SimpleNamespace(project=project, first=first, regraded=regraded, fresh=fresh)
    project.close()


@pytest.mark.parametrize("name", REPLAYED)
def test_a_replay_gets_the_verdict_of_a_fresh_run(runs, name):
    first, regraded, fresh = (run.attempt(f"e/{name}") for run in (runs.first, runs.regraded, runs.fresh))

    assert (first["verdict"], regraded["verdict"]) == REPLAYED[name], regraded
    assert (regraded["regraded_from"], regraded["previous_verdict"]) == (first["locator"], first["verdict"])
    for field in ("verdict", "failed_check", "score", "usage"):
        assert regraded[field] == fresh[field]


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_a_guess_is_refused(runs, name):
    regraded = runs.regraded.attempt(f"e/{name}")

    assert REFUSED[name] in refusal(regraded)
    assert regraded["regraded_from"] == runs.first.attempt(f"e/{name}")["locator"]


def test_many_refusals_stop_nothing_and_are_no_changes_of_verdict(runs):
    result = runs.regraded.result
    changed = {one["eval"]: (one["previous_verdict"], one["verdict"]) for one in result["changed"]}

    assert (result["completion"], result["counts"]["total"]) == ("complete", len(REPLAYED) + len(REFUSED))
    assert changed == {f"e/{name}": pair for name, pair in REPLAYED.items() if pair[0] != pair[1]}


def test_a_verdict_that_did_without_something_of_the_agents_has_a_warning(runs):
    (warning,) = (one for one in runs.regraded.warnings if one["code"] == "replay-partial")
    assert "node_modules" in warning["message"]


def test_the_new_attempt_has_all_the_evidence_of_a_fresh_one(runs):
    regraded, first = (
        runs.project.show(run.attempt("e/turns_and_sessions")) for run in (runs.regraded, runs.first)
    )

    assert regraded["files"] == first["files"] != []
    assert [one["argv"] for one in regraded["commands"]] == [one["argv"] for one in first["commands"]]
    for field in ("message", "text", "events", "session"):
        assert [turn[field] for turn in regraded["turns"]] == [turn[field] for turn in first["turns"]]


def test_a_command_that_ended_then_and_times_out_now_came_out_differently():
    def journal_of(command):
        journal = Journal("/work", str)
        journal.begin_turn()
        journal.ran(journal.command(Exec(argv=["wait-for-server"], timeout=5)), command)
        return journal

    original = Evidence()
    journal_of(Command(exit_code=0)).fill_in(original.provenance, ())

    assert not other_outcome(original, journal_of(Command(exit_code=0)))
    assert "came out differently" in other_outcome(original, journal_of(Command(timed_out=True)))
