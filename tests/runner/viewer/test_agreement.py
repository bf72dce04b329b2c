"""`show`, the viewer and a trajectory tell the same story of one real attempt, in its awkward corners."""

import json
import re

import pytest

from tests.support.otlp import EXPORTER
from tests.support.reading import ReadProject
from tests.support.viewing import chromium, tab, texts

EXPERIMENT = r"""
    import asyncio

    from exporter import export
    from proveout import Event, Experiment, Reply, sandboxes

    async def awkward(message, ctx):
        if message != "go":
            await asyncio.sleep(float(message))
            return "Slept."
        export(ctx, (1, 2, "first", 0, 1, {}), (2, 1, "second", 1, 2, {}), (3, 0, "third", 2, 3, {}))
        await ctx.sandbox.run(["/bin/sh", "-c", r"printf 'one\r\ncaf\351\n' > notes.txt"])
        return Reply("Two.\n\nThree.", events=[
            Event("message", role="user", text="go"),
            Event("action.called", name="whole", output="its own"),
            Event("action.called", name="half"),
            *(Event("message", text=text) for text in ("One.", "Two.", "Three.")),
        ])

    experiment = Experiment(agent=awkward, sandbox=sandboxes.local())
"""

EVAL = r"""
    import asyncio

    from proveout import evaluation
    from proveout.expect import equals

    @evaluation
    async def corners(t):
        await t.sandbox.write("notes.txt", "one\n")
        await t.send("go")
        t.no_failed_actions().optional(), t.check(1, equals(2))
        await asyncio.gather(t.new_session().send("0.3"), t.new_session().send("0"))
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = ReadProject(tmp_path_factory.mktemp("project"))
    project.env["LANG"] = "C.UTF-8"
    project.write("exporter.py", EXPORTER)
    project.write("experiments/awkward.py", EXPERIMENT)
    project.write("evals/basic.py", EVAL)
    (attempt,) = project.run().attempts
    assert attempt["verdict"] == "failed", attempt
    project.locator = attempt["locator"]
    assert project.cli("view", "--out", "pages").code == 0
    yield project
    project.close()


@pytest.fixture(scope="module")
def page(stored):
    with chromium() as browser, tab(browser) as page:
        page.goto((stored.root / "pages" / "attempts" / f"{stored.locator[1:]}.html").as_uri())
        yield page


def show(project, *args):
    shown = project.cli("show", project.locator, *args)
    assert shown.code == 0, shown
    return shown.stdout


def test_no_message_is_told_twice(stored, page):
    cards = json.loads(show(stored, "--expand", "t0", "--json"))["cards"]
    steps = json.loads(stored.cli("export", "--format", "atif").stdout)["steps"]

    said = ["go", "One.", "Two.", "Three."]
    assert [card["text"] for card in cards if card["type"] == "message"] == said
    assert texts(page, "#turn-0 .said") == said
    assert [step["message"] for step in steps if step["message"] and step["extra"]["turn"] == 0] == said


def test_a_call_with_its_own_output_lacks_no_result(stored, page):
    assert re.findall(r"(\w+)  no result", show(stored, "--execution")) == ["half"]
    assert texts(page, ".step:has(.badge:text('no result')) .name") == ["half"]


def test_a_shells_script_is_the_command(stored, page):
    typed = r"printf 'one\r\ncaf\351\n' > notes.txt"
    assert f"✓ {typed}" in show(stored, "--execution")
    assert texts(page, "#commands summary code") == [typed]


def test_a_line_is_marked_by_the_check_that_decides_the_verdict(stored, page):
    assert re.findall(r"^✗ +(\d+) │", show(stored, "--source"), re.MULTILINE) == ["10"]
    assert texts(page, "#source .row.failed .no") == ["10"]


def test_turns_at_the_same_time_are_siblings(stored, page):
    phases = json.loads(show(stored, "--timing", "--json"))["phases"]

    assert [child["name"] for phase in phases for child in phase["children"]] == ["agent.run"] * 3
    assert texts(page, "#timing .d1") == ["agent.run"] * 3
    assert texts(page, "#timing .d0") == [phase["name"] for phase in phases]


def test_a_circle_of_spans_is_opened_at_the_same_place(stored, page):
    rows = re.findall(r"^(└ )?(first|second|third) ", show(stored, "--trace"), re.MULTILINE)

    assert rows == [("", "first"), ("└ ", "second"), ("", "third")]
    assert texts(page, "#spans .name") == ["first", "second", "third"]
    assert texts(page, "#spans .d1") == ["second"]


def test_a_changed_line_ending_and_bytes_that_are_no_text_can_be_seen(stored, page):
    added = [r"one\x0d", r"caf\xe9"]
    assert re.findall(r"^  \+(?!\+)(.*)", show(stored, "--diff", "--trace"), re.MULTILINE) == added
    assert texts(page, "#diff .row.added code") == added
