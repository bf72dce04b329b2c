import json
import re

import pytest
from markdown_it import MarkdownIt

from proveout import Client
from proveout.client import ClientError
from proveout_runner.viewer.rendering import points
from tests.support.reading import ReadProject
from tests.support.scripted import git, write_agent, write_cases
from tests.support.shown import commands_in, on_terminal
from tests.support.viewing import fetch, viewer


@pytest.fixture(scope="module")
def rivals(tmp_path_factory):
    """Of 20 evals, `weak` fails the first 12, errors on the next and is flaky on the one after."""
    project = ReadProject(tmp_path_factory.mktemp("rivals"))
    write_cases(project, 20)
    write_agent(project, "strong", "True", cost=0.5, arguments='runs=2, model="large"')
    write_agent(project, "weak", "n > 11 and 1 / (n - 12) and (n != 13 or i)", cost=0.25, arguments="runs=2")
    write_agent(project, "hasty", "i", arguments="runs=3, early_exit=True")
    write_agent(project, "first", "True", arguments='evals=["quiz/ask/0"]')
    write_agent(project, "v@2", "True", arguments='evals=["quiz/ask/1"]')
    project.run()
    yield project
    project.close()


def test_json_has_the_difference_of_b_from_a(rivals):
    done = rivals.cli("compare", "strong", "weak", "--json")

    (found,) = done.lines
    assert (done.code, found["verdict"], found["evals"], found["left_out"]) == (0, "worse", 20, 0)
    assert found["difference"] == pytest.approx(-13.5 / 20)
    assert found["interval"][0] < found["difference"] < found["interval"][1] < 0
    assert (len(found["flipped"]), found["flaky"], found["b"]["errored"]) == (14, ["quiz/ask/13"], 2)
    assert found["cost_difference"] == pytest.approx(0.25 * 19 / 20 - 0.5)
    assert found["cost_is_partial"]
    assert found["changed"] == ["agent code", "model"]


def test_the_text_leads_to_an_attempt_that_got_worse(rivals):
    done = rivals.cli("compare", "strong", "weak")

    assert done.stdout.startswith("weak is worse than strong.\n")
    for part in ("-67.5 points", "Worse in B (14)", "0/2 (2 errored)", "(partial)", "It would take about"):
        assert part in done.stdout
    one, both = (rivals.cli(*words, "--json").lines for words in commands_in(done.stdout))
    assert [(line["experiment"], line["verdict"]) for line in one] == [("weak", "failed")]
    assert [(line["experiment"], line["eval"]) for line in both] == [
        (side, one[0]["eval"]) for side in ("strong", "weak")
    ]
    assert re.findall(r"^  quiz/ask/(\d+)", done.stdout, re.MULTILINE) == [str(n) for n in range(14)]


def test_the_text_fits_a_narrow_terminal(rivals):
    written = on_terminal(rivals, "strong", "weak", command="compare", columns=50, env={"NO_COLOR": "1"})
    assert max(map(len, written.partition("Next:")[0].splitlines())) <= 50 and "32.5%" in written


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("--fail-on-regression strong weak", 1),
        ("strong weak --fail-on-regression=0.3", 1),
        # The difference is below the margin, but not its whole interval.
        ("strong weak --fail-on-regression=0.6", 0),
        ("weak strong --fail-on-regression", 0),
        ("strong weak --fail-on-regression --eval quiz/ask/0 --eval quiz/ask/1", 0),
    ],
)
def test_the_gate_is_missed_only_when_the_whole_interval_is_below_the_margin(rivals, words, code):
    done = rivals.cli("compare", *words.split(), "--json")
    assert (done.code, done.lines[0]["regressed"]) == (code, bool(code))


def test_early_exit_gives_no_estimate_and_cannot_satisfy_the_gate(rivals):
    done = rivals.cli("compare", "strong", "hasty", "--fail-on-regression")
    assert "Early exit cut sampling short" in done.stdout
    # No rate, interval or number of flaky evals, but the errors.
    assert re.search(r"^B +hasty +- +- +0 +- .*\nB-A +- +- +0 +- ", done.stdout, re.MULTILINE)
    assert (done.code, "--no-early-exit" in done.stderr) == (2, True)


def test_the_viewer_lists_no_flip_that_early_exit_may_have_caused(rivals):
    with viewer(rivals) as url:
        losses = [
            re.search(rb'Worse in B <span class="count">(\d+)', fetch(url, f"/compare?a=strong&b={b}")[2])[1]
            for b in ("weak", "hasty")
        ]
    assert losses == [b"14", b"0"]


def test_the_viewer_does_not_round_away_the_sign_of_a_bound():
    assert [points(bound) for bound in (0.0003, -0.0003, 0.175, 1e-17)] == [
        "+0.03",
        "\u22120.03",
        "+17.5",
        "0",
    ]


def test_sides_with_nothing_in_common_cannot_be_compared(rivals):
    done = rivals.cli("compare", "first", "v@2")
    assert done.code == 2
    assert "only A ran them (1): quiz/ask/0" in done.stdout
    assert "only B ran them (1): quiz/ask/1" in done.stdout


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("strong", "two sides"),
        ("strong weak --eval quiz/ask/19 --eval quiz/aks --fail-on-regression", "for the eval quiz/aks."),
        ("strong weak --fail-on-regression 0.02", "--fail-on-regression=0.02"),
        ("a b --json --markdown", "not both"),
        ("a b --fail-on-regression=5", "0 to 1"),
    ],
)
def test_wrong_usage(rivals, words, advice):
    done = rivals.cli("compare", *words.split())
    assert (done.code, done.stdout, advice in done.stderr) == (2, "", True)


def test_the_client_compares_and_says_what_it_cannot_find(rivals):
    refusals = {
        "stronk": ("experiment-not-found", "Did you mean strong?"),
        "strong@": ("usage", "must follow"),
        "@HEAD": ("usage", "names no experiment"),
        "strong@20200101-000000-abcdef": ("run-not-found", "proveout runs"),
        "strong@abcdef12": ("commit-not-found", "abcdef12"),
        "strong@no\0branch": ("revision-not-found", "neither a run nor"),
    }
    with Client(rivals.root) as client:
        assert client.compare("weak", "strong")["verdict"] == "better"
        assert client.compare("weak", "strong", "quiz/ask/13")["difference"] == 0.5
        needed = [client.compare("weak", "strong", detect=size)["evals_needed"] for size in (0.01, 0.1)]
        assert needed[0] - 2 / 0.01 == pytest.approx(100 * (needed[1] - 2 / 0.1), rel=0.01)
        assert [(one["id"], one["flaky"]) for one in client.summaries("weak")] == [("weak", 1)]
        for side, (code, advice) in refusals.items():
            with pytest.raises(ClientError, match=advice) as refusal:
                client.compare(side, "weak")
            assert refusal.value.code == code
        with pytest.raises(ClientError, match="to detect"):
            client.compare("weak", "strong", detect=0)


def test_one_experiment_is_compared_with_itself_at_a_revision_or_a_run(project):
    def commit_and_run(passes):
        write_agent(project, "x", passes)
        git(project, "add", "evals", "experiments")
        git(project, "commit", "--allow-empty", "-m", f"Pass if {passes}")
        return client.wait(client.start())["run"]

    def rate(side):
        return client.compare(side, "x")["a"]["pass_rate"]

    git(project, "init")
    write_cases(project, 10)
    with Client(project.root) as client:
        first = commit_and_run("n < 1")
        git(project, "tag", "-a", "v1", "-m", "The first")
        git(project, "branch", "old/one")
        commit_and_run("n < 2")
        write_agent(project, "x", "n < 3")
        uncommitted = client.wait(client.start())["run"]

        short = git(project, "rev-parse", "--short", "HEAD~1")
        for at in ("HEAD~1", "@~1", "v1", "old/one", ":/n < 1", short, first):
            assert rate(f"x@{at}") == 0.1, at
        assert (rate("x@HEAD"), rate(f"x@{uncommitted}"), rate("x")) == (0.2, 0.3, 0.3)
        for at in (
            "--output=made",
            "HEAD; touch made",
            "$(touch made)",
            "HEAD~1..HEAD",
            "^HEAD",
            "HEAD:evals",
        ):
            with pytest.raises(ClientError, match="neither a run nor a git revision"):
                rate(f"x@{at}")
        assert not (project.root / "made").exists()

        # A run that reuses everything still gives its commit results.
        commit_and_run("n < 3")
        assert client.compare("x@HEAD", f"x@{uncommitted}")["shared_attempts"] == 10
        git(project, "commit", "--allow-empty", "-m", "Never run clean")
        write_agent(project, "x", "n < 4")
        client.wait(client.start())

    shown = project.cli("compare", "x@HEAD~1", "x@HEAD").stdout
    assert "x@HEAD has results from a run with uncommitted changes." in shown
    assert "x@HEAD~1 has results" not in shown
    listed = project.cli("runs").stdout.splitlines()
    assert listed[5].split() == [first, git(project, "rev-parse", "v1^{commit}")[:8], "complete", "x", "10%"]
    assert "(dirty)" in listed[1]
    assert json.loads(project.cli(*listed[-1].split()[-3:], "--json").stdout)["difference"] == 0.1


def test_an_eval_that_changed_between_the_sides_is_left_out(project):
    write_cases(project, 4)
    write_agent(project, "a", "True")
    write_agent(project, "b", "True")
    with Client(project.root) as client:
        client.wait(client.start("a"))
        write_cases(project, 5, changed={2})
        client.wait(client.start("b"))
        found = client.compare("a", "b")
        assert (found["evals"], found["left_out"]) == (3, 2)
        assert found["left_out_evals"]["changed"] == ["quiz/ask/2"]

        file = project.root / "evals/quiz.py"
        file.write_text(file.read_text().replace('"yes"', '"no"'))
        client.wait(client.start("b"))
        assert len(client.compare("a", "b")["left_out_evals"]["changed"]) == 4


def test_latest_results_say_when_they_mix_versions_of_an_experiment(project):
    def outdated_after_running(*evals):
        client.wait(client.start("x", evals))
        (summary,) = client.summaries()
        return summary["outdated"], summary["outdated_parts"]

    passes = 'open("prompt.txt").read()'
    write_cases(project, 4)
    project.write("prompt.txt", "one")
    write_agent(project, "x", passes)
    with Client(project.root) as client:
        assert outdated_after_running() == outdated_after_running("quiz/ask/0") == (0, [])
        project.write("prompt.txt", "two")
        assert outdated_after_running("quiz/ask/0") == (3, ["file prompt.txt"])
        assert outdated_after_running() == (0, [])
        write_agent(project, "x", passes, arguments='model="new"')
        assert outdated_after_running("quiz/ask/0", "quiz/ask/1") == (2, ["model"])

    warning = "x mixes versions: 2 evals were run with an earlier one, which differs in: model."
    assert warning in project.cli("compare", "x", "x").stdout
    assert warning in project.cli("export").stderr
    with viewer(project) as url:
        assert warning in fetch(url, "/compare?a=x&b=x")[2].decode()


def test_ids_stay_text_in_markdown_and_on_a_terminal(project):
    keys = [
        "<script>x</script>",
        "a|b",
        "a\\|b",
        "`tick`",
        "[x](//e.invalid) @team",
        "\x1b[31m\n# big",
        "*e*\\",
    ]
    project.write(
        "evals/odd.py",
        f"""
        from proveout import evaluation


        @evaluation(cases=[{{"key": key}} for key in {keys!r}], key="key")
        async def ask(t, case):
            assert (await t.send("0")).text == "yes"
        """,
    )
    write_agent(project, "<b>|a", "True")
    write_agent(project, "b", "False")
    project.run()

    markdown = project.cli("compare", "<b>|a", "b", "--markdown").stdout
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not any("@" in token.content or "odd" in token.content for token in inline if token.type == "text")
    spans = [token.content for token in inline if token.type == "code_inline"]
    shown = [key.replace("\\|", "\\x5c|").replace("\x1b", "\\x1b").replace("\n", " ") for key in keys]
    assert {f"odd/ask/{key}" for key in shown} | {"<b>|a"} <= set(spans)
    assert sum(span.startswith("@") for span in spans) == 2 * len(keys)
    assert "\x1b" not in markdown + project.cli("compare", "<b>|a", "b").stdout
