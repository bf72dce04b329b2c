"""An agent that says and does what a recorded run did, turn by turn. It calls no model."""

from recordings import TASKS, exchanges

from proveout import AgentContext, Reply, agent, events_from_messages


@agent
async def replay(message: str, ctx: AgentContext) -> Reply:
    task = ctx.eval_id.rpartition("/")[2]
    run = TASKS[task][str(ctx.flags["first_trial"] + ctx.attempt)]
    answer = next(ctx.state.setdefault("exchanges", iter(exchanges(run)))).answer
    events = events_from_messages(answer, failed=lambda result: result.startswith("Error"))
    said = [event.text for event in events if event.type == "message"]
    return Reply(said[-1] if said else "", events=events)
