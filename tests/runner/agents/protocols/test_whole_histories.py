from tests.support.suites import suite_of

EXPERIMENT = """
    from proveout import Experiment, Reply, events_from_messages

    ENDINGS = {"ramble": "length"}

    async def agent(message, ctx):
        new = [{"role": "user", "content": message}]
        if message == "refund":
            call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
            new += [{"role": "assistant", "tool_calls": [call]}]
            new += [{"role": "tool", "tool_call_id": "1", "content": "ok"}]
        new.append({"role": "assistant", "content": "Done.", "finish_reason": ENDINGS.get(message)})
        history = ctx.state["history"] = ctx.state.get("history", []) + new
        return Reply("Done.", events=events_from_messages(history if "whole" in ctx.eval_id else new))

    experiment = Experiment(agent=agent)
"""
EVALS = """
    from proveout import evaluation

    @evaluation(cases=[{"name": "whole"}, {"name": "own"}], key="name")
    async def says(t, case):
        for message in ("refund", "refund", "thanks"):
            turn = await t.send(message)
        turn.used_no_tools()
        t.called_tool("refund", count=2)

    @evaluation
    async def whole_and_cut(t):
        turns = [await t.send(message) for message in ("refund", "ramble", "thanks")]
        assert turns[0].status == "completed" and turns[1].status == "failed"
        turns[2].used_no_tools()
"""


def test_earlier_calls_in_a_whole_history_are_not_this_turns(tmp_path):
    with suite_of(tmp_path, {"evals/e.py": EVALS, "experiments/x.py": EXPERIMENT}) as suite:
        suite.passes("whole")
        suite.passes("own")
        suite.passes("whole_and_cut")
