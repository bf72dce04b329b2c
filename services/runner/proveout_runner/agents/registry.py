"""The kinds of agent: how to make each, where it runs, and which model API it asks for.

A kind is a field of AgentSpec's `kind`. Most are imported only when they are used, to keep start-up short.
"""

from proveout_common.model_apis.upstream import upstream_for
from proveout_protos.model_pb2 import Upstream
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.agents.command import CommandAgent
from proveout_runner.agents.function import FunctionAgent
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.model.agent_spec import gateway_upstream, kind_of

# These are driven through an adapter.
CODING_KINDS = ("codex", "claude_code", "bub", "adapter")
# These do whatever their model asks, with no permission prompt.
UNATTENDED_KINDS = (*CODING_KINDS, "acp")

# A served runner refuses a kind that is in neither of the next two.
# These run in the worker or in a sandbox, and reach a model only through the broker.
CONTAINED_KINDS = frozenset({"function", "command", "acp", *CODING_KINDS})
# The runner itself posts their turns.
POSTED_KINDS = frozenset({"chat", "http"})


def make_agent(context: AgentContext) -> Agent:
    match kind_of(context.experiment.agent):
        case "function":
            return FunctionAgent(context)
        case "command":
            return CommandAgent(context)
        case "acp":
            from proveout_runner.agents.acp.agent import AcpAgent

            return AcpAgent(context)
        case "http":
            from proveout_runner.agents.http import HttpAgent

            return HttpAgent(context)
        case "chat":
            from proveout_runner.agents.chat import ChatAgent

            return ChatAgent(context)
    from proveout_runner.agents.coding.agent import CodingAgent

    return CodingAgent(context)


def upstream_of(experiment: ExperimentSpec) -> Upstream | None:
    """The model API that the agent's requests go to. None if they do not pass through proveout.

    Raises Fault if its adapter cannot be loaded.
    """
    agent, kind = experiment.agent, kind_of(experiment.agent)
    if kind == "chat":
        return upstream_for(experiment.model, agent.chat.base_url, agent.chat.api_key_env, agent.chat.api)
    if kind in CODING_KINDS:
        from proveout_runner.agents.coding.known import coding_upstream

        return coding_upstream(experiment)
    return gateway_upstream(getattr(agent, kind)) if kind in ("command", "acp") else None
