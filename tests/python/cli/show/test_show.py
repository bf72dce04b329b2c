"""`proveout show` on the results of real runs."""

import json
import re
import shlex

import pytest
from wcwidth import wcswidth

from tests.support.reading import ReadProject
from tests.support.shown import COLOUR, CONTROL, on_terminal

AGENT = """
    from proveout import Event, Experiment, Reply, Usage, agent
    from proveout.sandboxes import local

    @agent
    async def echo(message, ctx):
        ctx.progress("thinking it over")
        if message == "break":
            raise RuntimeError("the line is down") from ConnectionError("reset by peer")
        if message.startswith("$"):
            await ctx.sandbox.shell(message[1:])
        events = [Event("action.called", name="search", input={"q": message}, status="completed")]
        return Reply(message, events=events, usage=Usage(input=100, output=20), cost=0.002)
"""

EVALS = r"""
    from proveout import evaluation
    from proveout.expect import command_succeeded, equals, includes

    @evaluation(cases=[{"n": n} for n in range(60)])
    async def many(t, case):
        t.check(case["n"] != 59 or t.flags["good"], equals(True))

    @evaluation
    async def weather(t):
        turn = await t.send("It is sunny.")
        t.log("asked about the weather")
        t.check(turn.text, includes("sunny"))
        t.check(turn.text, includes("degrees"))

    @evaluation
    async def breaks(t):
        await t.send("break")

    @evaluation(cases=[{"id": "\x1b[2J天气"}], key="id")
    async def hostile(t, case):
        text = "\x1b]0;title\x07\x9b2J\x00\r[bold]天气" * 40 + "long " * 5000 + "\nline" * 500 + "end"
        with t.group(text):
            t.check((await t.send(text)).text, equals("")).named(text)
        t.log(text)

    @evaluation
    async def edits(t):
        await t.send(r"$printf 'plain\n\033[2Jhidden\n' > notes.txt; printf '\0\1' > data.bin")
        t.check(await t.sandbox.shell("echo 'no such table' >&2; exit 3"), command_succeeded())
"""

HOSTILE = "basic/hostile/\x1b[2J天气"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = ReadProject(tmp_path_factory.mktemp("project"))
    project.env["LANG"] = "C.UTF-8"
    project.write("evals/basic.py", EVALS)
    for name, arguments in {
        "old": "flags={'good': False}, evals=lambda name: 'edits' not in str(name)",
        "new": "flags={'good': True}, evals=['basic/many']",
        "boxed": "sandbox=local(), evals=['basic/edits']",
    }.items():
        project.write(
            f"experiments/{name}.py", f"{AGENT}\n    experiment = Experiment(agent=echo, {arguments})\n"
        )
    project.first = project.run()
    project.second = project.run("old", "basic/weather", "--force")
    yield project
    project.close()


def locator(project, name):
    return project.first.attempt(name)["locator"]


def test_the_overview_is_bounded_with_failures_first_and_leads_to_their_evidence(stored):
    shown = stored.cli("show")
    lines = shown.stdout.splitlines()
    assert shown.code == 0 and len(lines) < 45
    assert [line.split()[0] for line in lines[:4]] == ["experiment", "boxed", "new", "old"]
    evals = re.findall(r"^basic/\S+", shown.stdout, re.MULTILINE)
    assert evals[0] == "basic/breaks" and evals[4:8] == [f"basic/many/{n}" for n in (59, 0, 1, 2)]
    assert f"{64 - len(evals)} more, with no failure" in shown.stdout
    for line in lines[lines.index("Next:") + 1 :]:
        assert stored.cli(*shlex.split(line, comments=True)[1:]).code == 0, line


def test_one_experiment_is_listed_with_the_cause_of_each_failure(stored):
    text = stored.cli("show", "--exp", "old").stdout
    assert "basic/edits" not in text
    assert re.search(r"basic/weather +includes\('degrees'\) +'It is sunny\.'", text)


def test_an_eval_lists_its_attempts_and_its_history(stored):
    both = stored.cli("show", "basic/many/59").stdout
    assert "2 attempts  1 passed, 1 failed" in both
    old, new = locator(stored, "basic/weather"), stored.second.attempt("basic/weather")["locator"]
    latest, history = (stored.cli("show", "basic/weather", *flags).stdout for flags in ([], ["--history"]))
    assert new in latest and old not in latest and "Checks" in latest
    assert history.index(new) < history.index(old)


def test_json_for_a_selection_is_an_attempt_line_for_each(stored):
    lines = stored.cli("show", "basic/many", "--exp", "new", "--json").lines
    expected = [line for line in stored.first.attempts if line["experiment"] == "new"]
    assert sorted(lines, key=lambda line: line["eval"]) == sorted(expected, key=lambda line: line["eval"])


def test_a_failed_attempt_shows_what_was_expected_and_seen(stored):
    text = stored.cli("show", locator(stored, "basic/weather")).stdout
    assert text.startswith("✗ failed  basic/weather")
    for pattern in (
        r"✗ includes\('degrees'\) +evals/basic\.py:13\n",
        r"expected +a value that includes 'degrees'\n +seen +'It is",
        r"sent +It is sunny\.\n +tools +search\n +reply +It is sunny\.",
        r"asked about the weather",
        r"Tokens +100 input · 20 output\nCost +\$0\.002\nTime +\d",
    ):
        assert re.search(pattern, text), text


def test_an_errored_attempt_shows_its_line_and_causes(stored):
    text = stored.cli("show", locator(stored, "basic/breaks")).stdout
    for part in (
        "the line is down",
        "experiments/old.py:8",
        "reset by peer",
        "Cost    unknown",
        "never ended",
    ):
        assert part in text


def test_commands_and_files_are_shown(stored):
    text = stored.cli("show", locator(stored, "basic/edits")).stdout
    assert re.search(r"✗ echo 'no such table'.*exit 3", text) and "stderr: no such table" in text
    assert re.search(r"added +notes\.txt", text) and "--diff" in text


def test_json_for_an_attempt_is_whole_and_says_unknown_as_null(stored):
    line = stored.first.attempt(HOSTILE)
    shown = stored.cli("show", line["locator"], "--json")
    detail = json.loads(shown.stdout)
    assert not CONTROL.search(shown.stdout)
    assert {key: detail[key] for key in line} == line
    (turn,) = detail["turns"]
    assert turn["text"] == turn["message"] == turn["events"][0]["input"]["q"] and len(turn["text"]) > 28_000
    assert turn["usage"] == {
        "input": 100,
        "cache_read": None,
        "cache_write": None,
        "output": 20,
        "reasoning": None,
        "requests": None,
    }
    assert "eval.run" in [phase["name"] for phase in detail["timing"]]
    assert detail["spans"] == detail["files"] == detail["commands"] == []


@pytest.mark.parametrize("columns", [50, 120])
def test_pages_fit_a_terminal_and_pass_on_no_escape_code(stored, columns):
    for args in ([locator(stored, HOSTILE)], [], ["--exp", "old", "--history"]):
        written = on_terminal(stored, *args, columns=columns)
        text = COLOUR.sub("", written)
        assert text != written and not CONTROL.search(text)
        body = text.partition("Next:")[0].splitlines()
        assert max(map(wcswidth, body)) <= columns and len(body) < 60


def test_no_color_is_honoured(stored):
    assert "\x1b" not in on_terminal(stored, locator(stored, "basic/weather"), env={"NO_COLOR": "1"})


def test_a_diff_is_exact_in_a_pipe_and_harmless_on_a_terminal(stored):
    args = locator(stored, "basic/edits"), "--diff"
    piped = stored.cli("show", *args).stdout
    assert "+\x1b[2Jhidden\n" in piped and "GIT binary patch" in piped
    assert stored.cli("show", "basic/edits", "--diff").stdout == piped
    written = on_terminal(stored, *args)
    assert "\x1b[32m+\\x1b[2Jhidden" in written and "literal 2" not in written
    assert not CONTROL.search(COLOUR.sub("", written))


def test_an_attempt_without_a_diff_says_so(stored):
    shown = stored.cli("show", locator(stored, "basic/weather"), "--diff")
    assert (shown.code, shown.stdout) == (1, "") and "no sandbox" in shown.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["@00000000"], "@00000000"),
        (["basic/wether"], "Did you mean basic/weather?"),
        (["old"], "proveout show --exp old"),
        (["--exp", "old", "--exp", "nwe"], "nwe"),
        (["basic/weather", "basic/wether"], "basic/wether"),
        (["basic/weather", "--exp", "new"], "no results"),
        (["@00000000", "basic"], "cannot go with"),
    ],
)
def test_what_cannot_be_shown_is_refused(stored, args, message):
    shown = stored.cli("show", *args)
    assert (shown.code, shown.stdout) == (2, "") and message in shown.stderr


def test_with_no_results_it_says_how_to_make_some_and_makes_no_store(project):
    project.write("proveout.toml", "")
    shown = project.cli("show")
    assert shown.code == 0 and "proveout run" in shown.stdout
    assert project.cli("show", "--json").stdout == ""
    assert project.cli("show", "@00000000").code == 2
    assert not (project.root / ".proveout").exists()


def test_a_timeout_shows_the_last_progress_and_the_checks_that_were_never_judged(project):
    project.write(
        "experiments/stuck.py",
        """
        import asyncio

        from proveout import Experiment, agent

        @agent
        async def stuck(message, ctx):
            for step in range(30):
                ctx.progress(f"step {step}.")
            await asyncio.Event().wait()

        experiment = Experiment(agent=stuck, timeout=3)
        """,
    )
    project.write(
        "evals/basic.py",
        """
        from proveout import evaluation

        @evaluation
        async def waits(t):
            t.succeeded()
            await t.send("go")
        """,
    )
    project.run()
    text = project.cli("show", "basic/waits").stdout
    assert "timeout in agent.run" in text and "1 not judged" in text
    assert text.count("step 29.") == 1 and "step 0." not in text
