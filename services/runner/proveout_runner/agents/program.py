"""What any program of the user's is given, when it is the agent."""

from proveout_runner.agents.upstreams import upstream_of
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.broker.sandbox import Gateway


async def open_gateway(context: AgentContext) -> Gateway | None:
    """None if the agent names no model API."""
    upstream = upstream_of(context.experiment)
    return None if upstream is None else await context.need_workspace().open_gateway(upstream)


def variables(context: AgentContext, gateway: Gateway | None) -> dict[str, str]:
    ticket, experiment = context.ticket, context.experiment
    ours = {
        "PROVEOUT_MODEL": experiment.model,
        "PROVEOUT_FLAGS": experiment.flags_json or "{}",
        "PROVEOUT_EVAL": ticket.eval.replace("\0", "\ufffd"),
        "PROVEOUT_ATTEMPT": str(ticket.number),
    }
    return ours | (gateway.env if gateway else {}) | dict(context.options.get("env") or {})
