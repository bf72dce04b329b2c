"""What the judge is shown of sessions, turns and tool calls."""

import json
import re

import pytest

from tests.support.judge_server import JudgeServer, openai_completion, verdict
from tests.support.project import Project

AGENT = """
from proveout import Event, Experiment, Reply

async def waiter(message, ctx):
    if not message.startswith("What"):
        return f"Noted: {len(message)}."
    menu = "Satay, soup. " * (20_000 if "all" in message else 1)
    events = [
        Event("thinking", text="A private thought."),
        Event("action.called", name="menu", input={"day": "Friday"}),
        Event("action.called", name="stock"),
        Event("action.result", name="stock", output="Sold out.", status="failed"),
        Event("action.result", name="menu", output=menu),
    ]
    return Reply("The satay.", events=events)

experiment = Experiment(agent=waiter)
"""
EVALS = """
from dataclasses import dataclass
from proveout import evaluation

@dataclass
class Pair:
    before: object
    after: object

@evaluation
async def orders(t):
    first = await t.send("I cannot eat peanuts.")
    other = t.new_session()
    await other.send("Another guest.")
    second = await t.send("What should I order?")
    t.judge.closed_qa("default")
    await t.send("Thanks.")
    subjects = {
        "turn": second,
        "text": second.text,
        "first": first,
        "list": [first, second],
        "nested": {"pairs": (Pair(first, {"deep": [second]}),), "guest": other},
        "session": other,
        "everything": t,
    }
    for name, subject in subjects.items():
        t.judge.closed_qa(name, on=subject)

@evaluation
async def lists(t):
    await t.send("What is all that you have?")
    t.judge.closed_qa("long")
"""
FIRST = {"user": "I cannot eat peanuts.", "steps": "not reported", "agent": "Noted: 21."}
STEPS = [
    {"tool": "menu", "input": {"day": "Friday"}, "output": "Satay, soup. ", "status": "completed"},
    {"tool": "stock", "output": "Sold out.", "status": "failed"},
]
SECOND = {"user": "What should I order?", "steps": STEPS, "agent": "The satay."}
GUEST = {"user": "Another guest.", "steps": "not reported", "agent": "Noted: 14."}


@pytest.fixture(scope="module")
def server():
    with JudgeServer() as server:
        server.script(counted)
        yield server


def counted(request):
    return openai_completion(verdict(1), usage={"prompt_tokens": len(request.prompt) // 3})


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    yield project
    project.close()


@pytest.fixture(scope="module")
def asked(project, server):
    """The parts of each prompt, by its question."""
    project.write("proveout.toml", server.toml())
    project.write("experiments/waiter.py", AGENT)
    project.write("evals/e.py", EVALS)
    assert set(project.run().verdicts.values()) == {"passed"}
    part = re.compile(r"<(\w+)(-\w{20})>\n(.*?)\n</\1\2>", re.DOTALL)
    prompts = [{name: text for name, _, text in part.findall(one.prompt)} for one in server.gradings]
    return {parts["question"]: parts for parts in prompts}


def plain(records):
    return [{name: value for name, value in record.items() if name != "session"} for record in records]


@pytest.mark.parametrize("subject", ["default", "turn", "text"])
def test_a_reply_comes_with_its_own_session_up_to_then(asked, subject):
    assert asked[subject]["submission"] == "The satay."
    conversation = json.loads(asked[subject]["task"].partition("\n")[2])
    assert conversation == [FIRST, {"user": "What should I order?", "steps": STEPS}]


def test_a_first_reply_with_no_steps_comes_with_its_message_alone(asked):
    assert (asked["first"]["task"], asked["first"]["submission"]) == (FIRST["user"], FIRST["agent"])


def test_turns_and_sessions_are_written_out_at_any_depth(asked):
    given = {
        name: json.loads(asked[name]["submission"]) for name in ("list", "nested", "session", "everything")
    }
    assert plain(given["list"]) == [FIRST, SECOND]
    (pair,) = given["nested"]["pairs"]
    assert plain([pair["before"], *pair["after"]["deep"], *given["nested"]["guest"]]) == [
        FIRST,
        SECOND,
        GUEST,
    ]
    assert plain(given["session"]) == [GUEST]
    assert [(turn["session"], turn["user"][:4]) for turn in given["everything"]] == [
        (0, "I ca"),
        (1, "Anot"),
        (0, "What"),
        (0, "Than"),
    ]


def test_a_long_output_behind_a_reply_is_shortened_and_marked(asked):
    task = asked["long"]["task"]
    assert len(task) < 62_000 and "characters are left out]" in task and "Sold out." in task


def test_a_regrade_asks_the_same_questions(asked, project, server):
    before = len(server.gradings)
    project.write(
        "evals/e.py",
        EVALS.replace('    await t.send("Thanks.")', '    await t.send("Thanks.")\n    t.succeeded()'),
    )
    done = project.cli("regrade")
    assert (done.code, len(server.gradings)) == (0, before)
