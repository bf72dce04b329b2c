import json

import pytest

from tests.support.reading import ReadProject
from tests.support.real_harbor import validate

KEY = "sk-live-0123456789abcdefghij"
EVALS = """
    import os

    from proveout import evaluation


    @evaluation(cases=[{"id": name} for name in ("tools", "odd", "bare", "raises")], key="id")
    async def one(t, case):
        await t.send(case["id"])
        t.succeeded()


    @evaluation
    async def waits(t):
        await t.send("asks")
        await t.respond("yes")
        await t.new_session().send(os.environ["MY_API_KEY"])
        t.succeeded()


    @evaluation
    async def silent(t):
        t.skip("nothing to say")
    """
EXPERIMENT = r"""
    from proveout import Event, Experiment, Reply, Usage

    EVENTS = {
        "tools": [
            Event("thinking", text="Look first."),
            Event("message", text="Looking."),
            Event("action.called", name="weather", call_id="1", input={"city": "Oslo"}),
            Event("action.called", name="time", call_id="2", input='{"zone": "CET"}'),
            Event("action.result", call_id="2", output="noon"),
            Event("action.result", call_id="1", output={"sky": "clear"}),
        ],
        "odd": [
            Event("action.result", call_id="never-called", output="\0\x1b[31m\ud800"),
            Event("action.called", name="a", call_id="same", input=[1]),
            Event("action.called", name="b", call_id="same"),
            Event("action.called", name="c", input="NaN"),
            Event("subagent.called", name="helper"),
            Event("compaction"),
            Event("subagent.completed", name="helper", output="done"),
            Event("skill.loaded", name="pdf"),
            Event("context.injected", text="rules"),
            Event("message", role="user", text="go on"),
            Event("error", text="oops"),
        ],
        "asks": [
            Event("action.called", name="delete", call_id="1"),
            Event("input.requested", call_id="1", text="May I?"),
        ],
        "yes": [Event("action.result", call_id="1", output="deleted")],
    }


    def agent(message, ctx):
        if message == "raises":
            raise RuntimeError("broken")
        if message not in EVENTS:
            return message
        usage = Usage(input=10, cache_read=200, cache_write=3000, output=4)
        return Reply("Done.", events=EVENTS[message], usage=usage, cost=0.5)


    experiment = Experiment(agent=agent, model="m")
    """


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = ReadProject(tmp_path_factory.mktemp("stored"))
    project.write("evals/e.py", EVALS)
    project.write("experiments/x.py", EXPERIMENT)
    project.env["MY_API_KEY"] = KEY
    project.ran = project.run()
    project.exported = project.cli("export", "--format=atif")
    project.by_eval = {line["extra"]["proveout"]["eval"]: line for line in project.exported.lines}
    return project


def test_harbors_own_models_accept_every_trajectory(stored, tmp_path):
    assert len(stored.by_eval) == 5, stored.ran
    spoiled = stored.by_eval["e/one/bare"] | {"steps": []}
    *problems, of_spoiled = validate([*stored.exported.lines, spoiled], tmp_path)
    assert problems == [None] * 5
    assert "steps" in of_spoiled


def test_a_step_holds_its_calls_and_their_results(stored):
    user, work, answer = stored.by_eval["e/one/tools"]["steps"]
    assert (user["source"], user["message"]) == ("user", "tools")
    assert (work["reasoning_content"], work["message"], answer["message"]) == (
        "Look first.",
        "Looking.",
        "Done.",
    )
    assert [call["arguments"] for call in work["tool_calls"]] == [{"city": "Oslo"}, {"zone": "CET"}]
    results = {result["source_call_id"]: result["content"] for result in work["observation"]["results"]}
    assert results == {"1": '{"sky": "clear"}', "2": "noon"}


def test_a_result_from_a_later_turn_goes_to_its_call(stored):
    (step,) = (step for step in stored.by_eval["e/waits"]["steps"] if "tool_calls" in step)
    assert step["observation"]["results"][0]["content"] == "deleted"


def test_prompt_tokens_include_the_cached_ones(stored):
    assert stored.by_eval["e/one/tools"]["final_metrics"] == {
        "total_prompt_tokens": 3210,
        "total_cached_tokens": 200,
        "total_completion_tokens": 4,
        "total_cost_usd": 0.5,
        "total_steps": 3,
    }


@pytest.mark.parametrize("name", ["e/one/bare", "e/one/raises", "e/waits"])
def test_a_total_is_left_out_unless_every_turn_has_its_figure(stored, name):
    assert list(stored.by_eval[name]["final_metrics"]) == ["total_steps"]


def test_secrets_are_masked(stored):
    assert len([step for step in stored.by_eval["e/waits"]["steps"] if step["source"] == "user"]) == 3
    assert KEY not in stored.exported.stdout


def test_an_attempt_with_no_turn_is_counted_and_left_out(stored):
    assert "1 attempt sent its agent no message" in stored.exported.stderr
    assert stored.cli("export", "e/silent", "--format=atif").code == 2


def test_a_folder_gets_a_file_for_each_attempt(stored, tmp_path):
    assert stored.cli("export", "--format=atif", "--out", tmp_path / "new").code == 0
    written = {file.stem: json.loads(file.read_text()) for file in (tmp_path / "new").iterdir()}
    assert written == {line["session_id"]: line for line in stored.exported.lines}


def test_a_json_file_holds_one_trajectory(stored, tmp_path):
    file = tmp_path / "trajectory.json"
    assert stored.cli("export", "e/waits", "--format=atif", "--out", file).code == 0
    refused = stored.cli("export", "--format=atif", "--out", file)
    assert (refused.code, "holds one trajectory" in refused.stderr) == (2, True)
    assert json.loads(file.read_text()) == stored.by_eval["e/waits"]
