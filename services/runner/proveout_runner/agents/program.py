"""What any program of the user's is given, when it is the agent."""

from proveout_runner.agents.upstreams import upstream_of
from proveout_runner.attempt.agent import Posting
from proveout_runner.attempt.gateway import Gateway


async def open_gateway(posting: Posting) -> Gateway | None:
    """None if the agent names no model API."""
    upstream = upstream_of(posting.experiment)
    return None if upstream is None else await posting.need_workspace().open_gateway(upstream)


def variables(posting: Posting, gateway: Gateway | None) -> dict[str, str]:
    ticket, experiment = posting.ticket, posting.experiment
    ours = {
        "PROVEOUT_MODEL": experiment.model,
        "PROVEOUT_FLAGS": experiment.flags_json or "{}",
        "PROVEOUT_EVAL": ticket.eval.replace("\0", "\ufffd"),
        "PROVEOUT_ATTEMPT": str(ticket.number),
    }
    return ours | (gateway.env if gateway else {}) | dict(posting.options.get("env") or {})
