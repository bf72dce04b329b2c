"""proveout: an evaluation runner for AI agents."""

# Each name is loaded on first use, and typing is not loaded at all, so that the command line starts quickly.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from proveout._formats.cases.loading import load_cases
    from proveout._formats.harbor.declaring import harbor_tasks
    from proveout._sdk.agent import agent
    from proveout._sdk.agent_context import AgentContext
    from proveout._sdk.checks import CheckHandle
    from proveout._sdk.context import Context
    from proveout._sdk.errors import (
        AttemptError,
        EvalFatalError,
        ExperimentFatalError,
        FailureClass,
        RetryableError,
    )
    from proveout._sdk.evaluation import Case, evaluation
    from proveout._sdk.experiment import Experiment, Reporter
    from proveout._sdk.reply import Event, Reply, Usage, events_from_messages
    from proveout._sdk.sandbox import CommandResult, Sandbox
    from proveout._sdk.session import Session, Turn
    from proveout.client import Client, ClientError

__all__ = [
    "AgentContext",
    "AttemptError",
    "Case",
    "CheckHandle",
    "Client",
    "ClientError",
    "CommandResult",
    "Context",
    "EvalFatalError",
    "Event",
    "Experiment",
    "ExperimentFatalError",
    "FailureClass",
    "Reply",
    "Reporter",
    "RetryableError",
    "Sandbox",
    "Session",
    "Turn",
    "Usage",
    "agent",
    "evaluation",
    "events_from_messages",
    "harbor_tasks",
    "load_cases",
]

_HOMES = {
    "AgentContext": "_sdk.agent_context",
    "AttemptError": "_sdk.errors",
    "Case": "_sdk.evaluation",
    "CheckHandle": "_sdk.checks",
    "Client": "client",
    "ClientError": "client",
    "CommandResult": "_sdk.sandbox",
    "Context": "_sdk.context",
    "EvalFatalError": "_sdk.errors",
    "Event": "_sdk.reply",
    "Experiment": "_sdk.experiment",
    "ExperimentFatalError": "_sdk.errors",
    "FailureClass": "_sdk.errors",
    "Reply": "_sdk.reply",
    "Reporter": "_sdk.experiment",
    "RetryableError": "_sdk.errors",
    "Sandbox": "_sdk.sandbox",
    "Session": "_sdk.session",
    "Turn": "_sdk.session",
    "Usage": "_sdk.reply",
    "agent": "_sdk.agent",
    "evaluation": "_sdk.evaluation",
    "events_from_messages": "_sdk.reply",
    "harbor_tasks": "_formats.harbor.declaring",
    "load_cases": "_formats.cases.loading",
}
_PUBLIC_MODULES = ("agents", "core", "expect", "sandboxes")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _PUBLIC_MODULES:
            return import_module(f"proveout.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'proveout' has no attribute {name!r}", name=name)
        value = globals()[name] = getattr(import_module(f"proveout.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, *_PUBLIC_MODULES]
