"""`proveout compare A B --run`, through the command line and the client."""

import signal

import pytest

from proveout import Client, ClientError
from proveout_runner.stats.pairing import seeded_order
from tests.support.project import wait_until
from tests.support.reading import ReadProject
from tests.support.scripted import write_agent, write_cases
from tests.support.viewing import fetch, viewer

EVALS = [f"quiz/ask/{n}" for n in range(120)]


@pytest.fixture
def project(tmp_path):
    project = ReadProject(tmp_path)
    write_cases(project, len(EVALS))
    write_agent(project, "weak", "n % 5 < 2", cost=0.25)
    write_agent(project, "strong", "n % 5", cost=0.5, arguments="early_exit=True")
    write_agent(project, "twin", "n % 5", cost=0.125)
    yield project
    project.close()


def compare(project, words):
    done = project.cli("compare", *words.split(), "--json")
    (found,) = done.lines
    return done.code, found, found["stopping"]


def test_it_stops_at_a_difference_says_what_it_saved_and_never_pays_twice(project):
    code, found, stopping = compare(project, "weak strong --run --seed 7 --max-concurrency 2")

    assert (code, found["verdict"], stopping["decided"], stopping["seed"]) == (0, "better", True, 7)
    assert 0 < found["interval"][0] < 0.4 < found["interval"][1]
    stored = project.cli("show", "--history", "--json").attempts
    taken = seeded_order(EVALS, 7)[: stopping["taken"]]
    assert {one["eval"] for one in found["flipped"]} == {name for name in taken if name[-1] not in "16"}
    assert found["evals"] == len(taken) <= len(stored) / 2 <= len(taken) + 2
    assert (stopping["attempts"], stopping["saved"]) == (240, 240 - len(stored))
    assert stopping["cost"] == sum(one["cost"] for one in stored)
    assert stopping["cost"] + stopping["saved_cost"] == pytest.approx(120 * 0.75)

    again = project.cli("compare", "weak", "strong", "--run", "--seed", "7")
    assert again.stdout.startswith("strong is better than weak.\n")
    assert f"after {len(taken)} of 120 evals" in again.stdout
    assert f"That saved {stopping['saved']} of 240 attempts" in again.stdout
    assert len(project.cli("show", "--history", "--json").attempts) == len(stored)
    assert compare(project, "weak strong")[1]["b"]["stopped_early"]


def test_a_later_comparison_allows_for_the_stop_until_both_are_run_whole(project):
    _, ran, _ = compare(project, "weak twin --run --max-concurrency 1")
    some = [f"--eval={name}" for name in seeded_order(EVALS, 0)[: ran["evals"]]]

    _, later, stopping = compare(project, " ".join(["weak twin", *some]))
    assert (stopping, later["a"]["stopped_early"], later["verdict"]) == (None, True, "better")
    assert (later["interval"], later["a"]["interval"]) == (ran["interval"], ran["a"]["interval"])
    assert "anytime-valid" in project.cli("compare", "weak", "twin").stdout
    with Client(project.root) as client:
        (alone,) = client.summaries("weak")
    assert alone["interval"] == compare(project, "weak twin")[1]["a"]["interval"]
    with viewer(project) as url:
        assert b"stopped at its answer" in fetch(url, "/compare?a=weak&b=twin")[2]

    with Client(project.root) as client:
        client.wait(client.start(["weak", "twin"], regrade=True))
        assert compare(project, " ".join(["weak twin", *some]))[1]["interval"] == ran["interval"]
        assert client.wait(client.start(["weak", "twin"]))["counts"]["reused"] >= 2 * ran["evals"]
    _, whole, _ = compare(project, " ".join(["weak twin", *some]))
    assert not whole["a"]["stopped_early"] and whole["interval"][0] > ran["interval"][0] + 0.1


def test_a_budget_cuts_it_short_and_the_same_command_goes_on_to_equivalence(project):
    words = "strong twin --run --margin 0.2 --budget 16 --runs 2 --max-concurrency 2"
    code, found, first = compare(project, words)
    assert (code, found["verdict"], first["decided"], first["saved"]) == (1, "unclear", False, 0)

    code, found, second = compare(project, words)
    assert (code, found["verdict"], second["margin"]) == (0, "equivalent", 0.2)
    assert -0.2 <= found["interval"][0] < 0 < found["interval"][1] <= 0.2
    assert second["reused"] >= 4 * first["taken"] > 0
    assert found["a"]["passed"] + found["a"]["failed"] == 2 * second["taken"]


def test_the_gate_and_evals_that_run_out(project):
    code, found, _ = compare(project, "strong weak --run --fail-on-regression=0.1")
    assert (code, found["regressed"]) == (1, True) and found["interval"][1] < -0.1

    done = project.cli("compare", "strong", "twin", "--run", "--eval", "quiz/ask/1", "--markdown")
    assert done.code == 0 and "It is unclear" in done.stdout and "The evals ran out" in done.stdout


def test_an_outage_gives_no_verdict_and_is_not_kept(project):
    write_agent(project, "down", "open('disk', 'wb', buffering=0).write(b'x') and n % 5")
    (project.root / "disk").symlink_to("/dev/full")
    done = project.cli("compare", "twin", "down", "--run")
    assert done.stdout.startswith("There is no verdict on down against twin")

    (project.root / "disk").unlink()
    assert compare(project, "twin down --run --margin 0.3")[1]["verdict"] == "equivalent"


def test_an_interrupt_counts_nothing_beyond_the_first_unfinished_eval(project):
    held, following = (name.rpartition("/")[2] for name in seeded_order(EVALS, 0)[3:13:9])
    wait = f"(n != {held} or await __import__('asyncio').sleep(600))"
    write_agent(project, "slow", f"{wait} and (n != {following} or open('ahead', 'w'))")
    write_agent(project, "never", "False")
    process = project.start("compare", "never", "slow", "--run", "--json")
    wait_until((project.root / "ahead").exists)
    wait_until(lambda: len(project.cli("show", "--json").attempts) >= 25)
    process.send_signal(signal.SIGINT)
    done = project.finish(process)

    (found,) = done.lines
    assert (done.code, found["verdict"], found["evals"], found["stopping"]["saved"]) == (130, "unclear", 3, 0)


def test_the_client_runs_a_comparison_and_names_what_is_wrong(project):
    write_agent(project, "first", "True", arguments='evals=["quiz/ask/0"]')
    write_agent(project, "second", "True", arguments='evals=["quiz/ask/1"]')
    with Client(project.root) as client:
        assert client.compare_by_running("strong", "weak")["verdict"] == "worse"
        for sides, options, part in [
            (("weak", "weak"), {}, "two different experiments"),
            (("weak", "strong"), {"margin": float("nan")}, "margin"),
            (("weak", "strnog"), {}, "strnog"),
            (("first", "second"), {}, "no eval in common"),
        ]:
            with pytest.raises(ClientError, match=part):
                client.compare_by_running(*sides, **options)


@pytest.mark.parametrize(
    ("words", "part"),
    [
        ("weak strong --margin 0.1", "--margin needs --run"),
        ("weak strong --seed 0", "--seed needs --run"),
        ("weak strong --run --margin 5", "--margin"),
        ("weak strong --run --detect 0.1", "use --margin"),
        ("weak@HEAD strong --run", "as they are now"),
    ],
)
def test_wrong_usage_runs_nothing(project, words, part):
    done = project.cli("compare", *words.split())
    assert (done.code, part in done.stderr) == (2, True), done
    assert not (project.root / ".proveout").exists()
