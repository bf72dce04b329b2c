"""The slices of `proveout show`, on the results of real runs."""

import base64
import json
import re
import subprocess

import pytest
from wcwidth import wcswidth

from tests.support.otlp import EXPORTER
from tests.support.reading import ReadProject
from tests.support.shown import COLOUR, CONTROL, commands_in, on_terminal

KEY = "sk-test-4f9a1c7e2b8d6035"
SLICES = ["--source", "--execution", "--timing=full", "--diff", "--trace"]

AGENT = r"""
    import os

    from exporter import export
    from proveout import Event, Reply, agent

    HOSTILE = "\x1b]0;title\x07\x9b2J\x00\r\ud800]]><script>[bold]天气 " + os.environ["OPENAI_API_KEY"]

    def tool(call):
        return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": call}

    @agent
    async def busy(message, ctx):
        if message == "look":
            export(
                ctx,
                (1, 0, "answer", 0, 10, {}),
                (2, 1, "think", 0, 5, {"gen_ai.request.model": "tiny-1"}),
                (3, 1, "use search", 5, 10, tool("a")),
                (4, 3, "connect", 5, 6, {}),
            )
            rows = "".join(f"row {n}\n" for n in range(50))
            return Reply("It is sunny.", events=[
                Event("thinking", text="Search first."),
                Event("action.called", name="search", call_id="a", input={"q": "weather"}),
                Event("action.called", name="fetch", call_id="b", input={"url": "page"}),
                Event("action.result", call_id="b", output="x" * 3000 + "needle", status="failed"),
                Event("action.result", call_id="a", output=rows),
                Event("message", text="It is sunny."),
            ])
        if message == "hostile":
            name = HOSTILE.replace("\ud800", "")
            export(ctx, (1, 2, name, 0, 1, tool("a")), (2, 1, "circle", 0, 1, {"gen_ai.request.model": name}))
            await ctx.sandbox.write("<script>\x1b[2J.txt", name.replace("\0", ""))
            await ctx.sandbox.run(["echo", name.replace("\0", "")])
            call = Event("action.called", name=HOSTILE, call_id="a", input={HOSTILE: HOSTILE}, output=HOSTILE)
            return Reply(HOSTILE, events=[call])
        if message.startswith("$"):
            for script in message[1:].split(" ;; "):
                await ctx.sandbox.shell(script)
        return "Done."
"""

EVALS = r"""
    from proveout import evaluation
    from proveout.expect import command_succeeded, equals, includes

    from _shared import is_polite

    @evaluation
    async def weather(t):
        turn = await t.send("look")
        t.check(turn.text, includes("sunny"))
        t.check(
            turn.text,
            includes("degrees"),
        )
        await t.send("thanks")
        is_polite(t, turn)

    @evaluation
    async def builds(t):
        await t.send(r"$printf 'caf\351\r\n' > notes.txt ;; sleep 0.3" + " ;; true" * 10)
        t.check(await t.sandbox.shell("seq 100 >&2; exit 3"), command_succeeded())

    @evaluation(cases=[{"id": "\x1b[2J'天气"}], key="id")
    async def hostile(t, case):
        turn = await t.send("hostile")  # ESCAPE[2J <script>
        t.check(turn.text, equals("")).named(turn.text)
        raise RuntimeError(turn.text)

    @evaluation(cases=[{"n": n} for n in range(8)])
    async def many(t, case):
        await t.send(f"case {case['n']}")
        t.check(case["n"] != 6 or t.flags["good"] or t.attempt == 0, equals(True))
""".replace("ESCAPE", "\x1b")


def write_project(project):
    project.env |= {"LANG": "C.UTF-8", "OPENAI_API_KEY": KEY}
    project.write("exporter.py", EXPORTER)
    project.write("busy.py", AGENT)
    project.write("evals/basic.py", EVALS)
    project.write("_shared.py", "def is_polite(t, turn):\n    turn.message_includes('please').soft()\n")
    for name, arguments in {
        "boxed": "sandbox=sandboxes.local(), evals=lambda name: 'many' not in str(name)",
        "old": "flags={'good': False}, evals=['basic/many'], runs=2",
        "new": "flags={'good': True}, evals=['basic/many'], runs=2",
    }.items():
        imports = "from busy import busy\nfrom proveout import Experiment, sandboxes\n"
        project.write(
            f"experiments/{name}.py", f"{imports}experiment = Experiment(agent=busy, {arguments})\n"
        )


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = ReadProject(tmp_path_factory.mktemp("project"))
    write_project(project)
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run([*git, *words], cwd=project.root, check=True)
    project.commit = subprocess.check_output([*git, "rev-parse", "HEAD"], cwd=project.root, text=True)
    project.first = project.run()
    project.second = project.run("old", "basic/many/6", "--force")
    project.write("evals/basic.py", "# Rewritten since the run.\n")
    yield project
    project.close()


def locator(project, name):
    return next(
        line["locator"] for line in project.first.attempts if line["eval"].startswith(f"basic/{name}")
    )


def show(project, *args):
    shown = project.cli("show", *args)
    assert shown.code == 0, shown
    return shown.stdout


def test_source_is_the_stored_one_with_checks_and_turns_on_their_lines(stored):
    text = show(stored, locator(stored, "weather"), "--source")
    for pattern in (
        r'→ +8 │     turn = await t.send\("look"\)\n +→ turn 0 .*It is sunny\.\n✓ +9 │',
        r"✗ +10 │     t.check\(\n +11 │.*\n +12 │.*\n +13 │     \)\n +✗ includes\('degrees'\)\n +expected ",
        r"_shared\.py +not stored\n✗ +2\n +✗ message_includes\('please'\).*soft",
    ):
        assert re.search(pattern, text), text
    assert "Rewritten" not in text


def test_execution_joins_results_to_their_calls_and_previews_each_part(stored):
    text = show(stored, locator(stored, "weather"), "--execution")
    assert re.search(
        r't0\.c2 .*✓ search\n +input +\{"q": "weather"\}\n +output +row 0\n +row 1\n +row 2\n +…', text
    )
    assert re.search(r"t0\.c3 .*✗ fetch +failed\n.*\n +output +x{1024}\n +…", text)
    assert text.count("It is sunny.\n") == 1 and re.search(r"t1\.c1 +agent +Done\.", text)

    search, fetch = commands_in(text.partition("Next:")[0])
    assert (search[-1], fetch[-1]) == ("t0.c2", "t0.c3")
    expanded = stored.cli(*fetch).stdout
    assert "x" * 3000 + "needle" in expanded and "row 0" not in expanded


def test_commands_are_cards_in_order_and_a_failed_one_previews_its_end(stored):
    args = locator(stored, "builds"), "--execution"
    text = show(stored, *args)
    cards = re.findall(r"^(t\d\S+|cmd\d+) ", text, re.MULTILINE)
    assert cards == ["t0.c0", *(f"cmd{n}" for n in range(12)), "t0.c1", "cmd12"]
    assert re.search(r"exit 3.*\n +stderr +… 98\n +99\n +100\n", text)
    assert re.findall(r" (\d+)\n", show(stored, *args, "--expand", "cmd12"))[-100:] == [
        str(n + 1) for n in range(100)
    ]


def test_grep_shows_matches_that_a_preview_would_hide(stored):
    text = show(stored, locator(stored, "weather"), "--execution", "--grep", "needle|^row 4[01]$")
    assert "2 of 7 cards" in text and "xxneedle" in text and re.search(r"row 40\n +row 41\n", text)
    assert "Search first" not in text


def test_grep_searches_a_whole_scope(stored):
    text = show(stored, "--grep", "(?i)CASE 3")
    assert text.count("case 3\n") == 4 and "31 attempts have no such card." in text
    lines = stored.cli("show", "--grep", "case 3", "--json").lines
    assert [[card["text"] for card in line["cards"]] for line in lines] == [["case 3"]] * 4


def test_timing_has_turns_and_commands_as_children_and_lists_all_only_when_full(stored):
    brief = show(stored, locator(stored, "builds"), "--timing")
    assert re.search(
        r"\neval\.run .*\n├ agent\.run turn 0 .*\n(│ ├ cmd.*\n){3}│ └ 9 more .*\n└ cmd12 exit 3 seq", brief
    )
    assert "cmd1 sleep 0.3" in brief
    full = stored.cli(*commands_in(brief)[0]).stdout
    assert re.findall(r"[├└] cmd(\d+)", full) == [str(n) for n in range(13)]


def test_timing_of_a_scope_has_the_experiments_side_by_side(stored):
    text = show(stored, "--exp", "old", "--exp", "new", "--timing")
    assert re.search(r"Mean time by phase +32 attempts\n +old +new\n", text), text
    assert re.search(r"\n└ agent\.run( +\S+s +\S+%){2}\n", text) and "slowest first" in text


def test_a_trace_is_a_tree_with_bars_in_proportion(stored):
    text = show(stored, locator(stored, "weather"), "--trace")
    rows = {match[2]: match for match in re.finditer(r"^([│├└ ]*)(\w[\w ]*?)  .*?(━+)$", text, re.MULTILINE)}
    assert {name: row[1] for name, row in rows.items()} == {
        "answer": "",
        "think": "├ ",
        "use search": "└ ",
        "connect": "  └ ",
    }
    bars = [(row.start(3) - row.start(), len(row[3])) for row in rows.values()]
    assert [(start - bars[0][0], length) for start, length in bars] == [(0, 30), (0, 15), (15, 15), (15, 3)]
    assert "tiny-1" in rows["think"][0] and re.search(r'input +\{"q": ?"weather"\}', text)


def test_a_slice_of_a_scope_is_bounded_and_says_what_it_left_out(stored):
    text = show(stored, "--exp", "old", "--execution")
    assert re.findall(r"^. (\w+)  basic/many/(\d)", text, re.MULTILINE) == [
        ("failed", "6"),
        *(("passed", n) for n in "012"),
    ]
    assert "4 of 16 attempts, failures first" in text and "12 attempts were not read" in text
    assert len(stored.cli(*commands_in(text)[-1]).lines) == 16


def test_attempts_without_the_evidence_take_no_room(stored):
    text = show(stored, "--trace")
    assert text.count("\nTrace") == 2 and "33 attempts have no such evidence" in text


def test_the_diffs_of_a_scope_cannot_be_taken_for_a_patch(stored, tmp_path):
    text = show(stored, "--exp", "boxed", "--diff")
    assert "+caf\\xe9\\x0d" in text and text.count("diff --git") == 2
    assert subprocess.run(["git", "apply"], input=text.encode(), cwd=tmp_path, capture_output=True).returncode
    assert not list(tmp_path.iterdir())


def test_experiments_side_by_side_start_where_they_differ(stored):
    text = show(stored, "--exp", "old", "--exp", "new")
    assert "differ on 1 of 8 evals" in text
    assert re.search(r"\neval +old +new\nbasic/many/6 +~ 1/2 @\w+ +✓ 2/2 @", text)
    assert "~ marks a flaky eval" in text and ["compare", "old", "new"] in commands_in(text)
    sliced = show(stored, "--exp", "old", "--exp", "new", "--source")
    assert re.findall(r"basic/many/(\d).*\n +experiment (\w+)", sliced)[:2] == [("6", "old"), ("6", "new")]


def test_the_history_of_a_locator_has_each_run_with_its_commit(stored):
    runs = [
        [line for line in run.attempts if (line["experiment"], line["eval"]) == ("old", "basic/many/6")]
        for run in (stored.second, stored.first)
    ]
    text = show(stored, runs[0][0]["locator"], "--history")
    assert re.findall(r"run (\S+) · commit (\w+)", text) == [
        (run[0]["run"], stored.commit[:7]) for run in runs
    ]
    assert set(re.findall(r"@\w+", text)) == {line["locator"] for run in runs for line in run}


def test_json_adds_each_slice_to_the_whole_object_unshortened(stored):
    weather, builds = stored.cli(
        "show", locator(stored, "weather"), locator(stored, "builds"), *SLICES, "--json"
    ).lines
    whole = json.loads(show(stored, weather["locator"], "--json"))
    assert {key: weather[key] for key in whole} == whole
    fetch = weather["cards"][3]
    assert (fetch["name"], fetch["status"], fetch["input"]) == ("fetch", "failed", {"url": "page"})
    assert fetch["output"] == "x" * 3000 + "needle"
    source, shared = weather["sources"]
    assert "async def many" in source["text"] and (shared["file"], shared["text"]) == ("_shared.py", None)
    assert [(mark["line"], mark["checks"], mark["turns"]) for mark in source["marks"]] == [
        (8, [], [0]),
        (9, [0], []),
        (10, [1], []),
        (14, [], [1]),
    ]
    turn, command = next(phase for phase in builds["phases"] if phase["name"] == "eval.run")["children"]
    assert (turn["id"], len(turn["children"]), command["id"]) == ("t0", 12, "cmd12")
    assert weather["patch"] == "" and builds["patch"] is None
    assert b"+caf\xe9\r\n" in base64.b64decode(builds["patch_base64"])


@pytest.mark.parametrize(
    "flags", [*([flag] for flag in SLICES), ["--expand", "all"], ["--grep", "script"]], ids=str
)
def test_what_an_agent_wrote_stays_text_and_its_key_is_masked(stored, flags):
    written = COLOUR.sub("", on_terminal(stored, locator(stored, "hostile"), *flags, columns=160))
    assert not CONTROL.search(written) and KEY not in written
    evidence = written.partition("\n\n")[2]
    assert "\\x1b]0;title" in evidence and "<script>" in evidence


def test_pipes_and_json_pass_on_no_escape_code_and_no_key(stored):
    for more in ([], ["--json"], ["--history"]):
        text = show(stored, "--exp", "boxed", *SLICES, *more)
        assert not CONTROL.search(text) and KEY not in text and "<script>" in text
    assert KEY not in show(stored, locator(stored, "hostile"), "--diff")


@pytest.mark.parametrize(("columns", "language"), [(40, "en"), (60, "zh"), (100, "en")])
def test_slices_fit_a_terminal(stored, columns, language):
    text = COLOUR.sub(
        "", on_terminal(stored, "--exp", "boxed", *SLICES, columns=columns, env={"PROVEOUT_LANG": language})
    )
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("proveout ", "# "))]
    assert max(map(wcswidth, lines)) <= columns
    assert ("执行过程" in text) == (language == "zh")


def test_an_ascii_terminal_gets_only_ascii_drawing(stored):
    text = stored.cli("show", locator(stored, "weather"), *SLICES, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "\\u2" not in text and "=====" in text


def test_suggested_commands_work_on_the_same_results_from_anywhere(stored, project):
    (project.root / "it's here").symlink_to(stored.root / ".proveout")
    text = show(project, locator(stored, "builds"), "--results", "it's here")
    commands = commands_in(text)
    assert len(commands) == 4 and all(words[-2:] == ["--results", "it's here"] for words in commands)
    assert " 50\n" in project.cli(*commands[0]).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--expand", "t9.c9"], "has no card t9.c9"),
        (["--expand", "third"], "names no card"),
        (["--grep", "("], "regular expression"),
        (["--grep", r"(x+x+)+\1y?z?[ab]"], "simpler expression"),
        (["--grep", "a", "--expand", "t0"], "one of the two"),
        (["--timing=long"], "full"),
    ],
)
def test_a_wrong_slice_is_refused(stored, flags, message):
    shown = stored.cli("show", locator(stored, "weather"), *flags)
    assert (shown.code, shown.stdout) == (2, "") and message in shown.stderr


def test_a_very_long_attempt_is_bounded_and_all_of_it_can_be_reached(project):
    project.write(
        "experiments/long.py",
        """
        from proveout import Event, Experiment, Reply

        async def long(message, ctx):
            return Reply("Done.", events=[Event("action.called", name=f"step{n}") for n in range(2000)])

        experiment = Experiment(agent=long)
        """,
    )
    body = "".join(f"    t.check({n}, equals({-1 if n == 700 else n}))\n" for n in range(1000))
    head = "from proveout import evaluation\nfrom proveout.expect import equals\n\n@evaluation\n"
    project.env["LANG"] = "C.UTF-8"
    project.write("evals/basic.py", f"{head}async def long(t):\n    await t.send('go')\n{body}")
    project.run()

    cards = show(project, "--execution")
    assert len(cards.splitlines()) < 330 and "step1999" in cards and "1,702 more" in cards
    assert len(re.findall(r" step\d+ ", project.cli(*commands_in(cards)[0]).stdout)) == 2000
    source = show(project, "--source")
    assert len(source.splitlines()) < 400 and re.search(r"✗ +707 │     t\.check\(700, ", source)
    assert re.search(r"… \d+ lines\n", source)
