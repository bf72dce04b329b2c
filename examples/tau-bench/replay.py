"""An agent that says and does what a recorded run did, turn by turn. It calls no model."""

from recordings import TASKS, exchanges

from proveout import AgentContext, Reply, agent, events_from_messages


@agent
async def replay(message: str, ctx: AgentContext) -> Reply:
    task = ctx.eval_id.rpartition("/")[2]
    run = TASKS[task][str(ctx.flags["first_trial"] + ctx.attempt)]
    exchange = next(ctx.state.setdefault("exchanges", iter(exchanges(run))))
    events = events_from_messages(exchange.answer, failed=lambda result: result.startswith("Error"))
    return Reply(exchange.reply, events=events)
