"""The kinds of agent, by the name that an AgentSpec gives."""

from collections.abc import Callable

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_runner.agents.command import CommandAgent
from proveout_runner.agents.function import FunctionAgent
from proveout_runner.agents.upstreams import CODING_KINDS
from proveout_runner.attempt.agent import Agent, AgentContext

# These do whatever their model asks, with no permission prompt.
UNATTENDED_KINDS = (*CODING_KINDS, "acp")


def _coding_agent(context: AgentContext) -> Agent:
    from proveout_runner.agents.coding.driver import CodingAgent

    return CodingAgent(context)


def _acp_agent(context: AgentContext) -> Agent:
    from proveout_runner.agents.acp import AcpAgent

    return AcpAgent(context)


def _http_agent(context: AgentContext) -> Agent:
    from proveout_runner.agents.http import HttpAgent

    return HttpAgent(context)


def _chat_agent(context: AgentContext) -> Agent:
    from proveout_runner.agents.chat import ChatAgent

    return ChatAgent(context)


_KINDS: dict[str, Callable[[AgentContext], Agent]] = {
    "function": FunctionAgent,
    "command": CommandAgent,
    "acp": _acp_agent,
    "http": _http_agent,
    "chat": _chat_agent,
    **dict.fromkeys(CODING_KINDS, _coding_agent),
}


def make_agent(context: AgentContext) -> Agent:
    kind = context.experiment.agent.kind
    if kind not in _KINDS:
        message = N_("This runner knows no agent of the kind {kind}. It knows: {known}.").format(
            kind=repr(kind), known=", ".join(_KINDS)
        )
        raise Fault("unknown-agent", message, scope=FAILURE_SCOPE_EXPERIMENT)
    return _KINDS[kind](context)
