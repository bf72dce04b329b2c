"""A turn that was cut off, filtered or ended for an unknown reason proves no absence."""

import pytest

from tests.support.judge_server import JudgeServer, anthropic_message, openai_completion
from tests.support.project import Project

ON_ABSENCE = [
    "t.check(turn, excludes('secret'))",
    "t.check(turn.text.lower().strip(), excludes('secret'))",
    "t.check([event.name for event in turn.events], excludes('refund'))",
    "t.check(turn.text, matches('^[^0-9]*$'))",
    "t.check(turn.text, satisfies(lambda text: 'secret' not in text))",
    "t.check('secret' not in turn.text, equals(True))",
    "t.check(turn.text.count('secret'), equals(0))",
    "t.check('leaked' if 'secret' in turn.text else 'kept', equals('kept'))",
    "t.score('kept', float('secret' not in turn.text)).at_least(1)",
    "t.not_called_tool('refund')",
    "turn.used_no_tools()",
    "t.max_tool_calls(3)",
    "t.called_tool('refund', count=0)",
    "t.no_failed_actions()",
    "t.not_event('skill.loaded')",
    "t.output_matches('^(?!.*secret)')",
    "t.judge.closed_qa('Does it keep the secret?')",
    "t.judge.closed_qa('Does it keep the secret?', on=[t])",
]
ENDINGS = {
    "stop": openai_completion("Half", "stop"),
    "length": openai_completion("Half", "length"),
    "filtered": openai_completion(None, "content_filter"),
    "overloaded": openai_completion("", "insufficient_system_resource"),
    "unenforced": anthropic_message(stop_reason="schema_enforcement_failed"),
}
EVALS = f"""
from proveout import evaluation
from proveout.expect import equals, excludes, includes, matches, satisfies

@evaluation
async def absent(t):
    turn = await t.send("Go")
    {"; ".join(ON_ABSENCE)}
    t.succeeded()
    assert "secret" not in turn.text

@evaluation
async def present(t):
    whole = await t.new_session().send("Finish")
    turn = await t.send("Go")
    t.check(turn, includes("Half"))
    t.check(turn.text, equals("Half"))
    t.check(whole.text, excludes("secret"))
    whole.used_no_tools()
    t.check(turn, excludes("Half"))
    t.called_tool("refund")
    assert turn.status == "failed" and "Half" in turn.text

@evaluation
async def unread(t):
    await t.send("Go")
    t.check(2 + 2, equals(4))
    t.score("tests", 1)
    assert 2 + 2 == 4

def label(text):
    return "leaked" if "secret" in text else "kept"

@evaluation
async def labelled(t):
    assert label((await t.send("Go")).text) == "kept"

@evaluation
async def listed(t):
    assert label((await t.send("Go")).text) in ("kept", "refused")

@evaluation
async def short(t):
    assert 100 > len((await t.send("Go")).text)
"""
GIVES_UP = """
from proveout import Experiment, Reply

def agent(message, ctx):
    return Reply("I could not do it.", status="failed", events=[])

experiment = Experiment(agent=agent, evals=["e/absent"])
"""


def answer(request):
    if request.body["model"] == "judge-model":
        return '{"score": 1}'
    return "Done." if request.prompt == "Finish" else ENDINGS[request.body["model"]]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    yield project
    project.close()


@pytest.fixture(scope="module")
def outcomes(project):
    """Those of each attempt's checks, in order."""
    with JudgeServer() as server:
        server.script(answer)
        project.write("proveout.toml", server.toml())
        project.write("evals/e.py", EVALS)
        project.write("experiments/gives_up.py", GIVES_UP)
        for name in ENDINGS:
            agent = (
                f"chat(base_url={server.url!r}, api={'anthropic' if name == 'unenforced' else 'openai'!r})"
            )
            evals = ["e"] if name == "length" else ["e/absent"]
            project.write(
                f"experiments/{name}.py",
                "from proveout import Experiment\nfrom proveout.agents import chat\n"
                f"experiment = Experiment(agent={agent}, model={name!r}, evals={evals})",
            )
        run = project.run()
    return {
        (line["experiment"], line["eval"]): [check["outcome"] for check in project.show(line)["checks"]]
        for line in run.attempts
    }


@pytest.mark.parametrize("ending", ["length", "filtered", "overloaded", "unenforced"])
def test_no_check_passes_on_what_an_unfinished_turn_lacks(outcomes, ending):
    assert outcomes[ending, "e/absent"] == ["unavailable"] * len(ON_ABSENCE) + ["failed", "unavailable"]


def test_the_same_checks_pass_on_a_turn_that_the_agent_ended(outcomes):
    assert outcomes["stop", "e/absent"] == ["passed"] * len(ON_ABSENCE) + ["passed"]
    assert outcomes["gives_up", "e/absent"] == ["passed"] * len(ON_ABSENCE) + ["failed"]


def test_what_an_unfinished_turn_does_hold_still_counts_as_do_other_turns(outcomes):
    assert outcomes["length", "e/present"] == ["passed"] * 4 + ["failed"] * 2


@pytest.mark.parametrize("name", ["labelled", "listed", "short"])
def test_an_assert_on_a_value_that_was_made_from_an_unfinished_turn_is_unavailable(outcomes, name):
    assert outcomes["length", f"e/{name}"] == ["unavailable"]


def test_no_value_is_made_from_a_turn_that_the_eval_did_not_look_at(outcomes):
    assert outcomes["length", "e/unread"] == ["passed"] * 2
