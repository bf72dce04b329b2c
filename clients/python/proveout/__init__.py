"""proveout: an evaluation runner for AI agents."""

# Each name is loaded on first use, and typing is not loaded at all, so that the command line starts quickly.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from proveout._formats.cases.loading import load_cases as load_cases
    from proveout._formats.harbor.declaring import harbor_tasks as harbor_tasks
    from proveout._sdk.agent import agent as agent
    from proveout._sdk.agent_context import AgentContext as AgentContext
    from proveout._sdk.checks import CheckHandle as CheckHandle
    from proveout._sdk.context import Context as Context
    from proveout._sdk.errors import AttemptError as AttemptError
    from proveout._sdk.errors import EvalFatalError as EvalFatalError
    from proveout._sdk.errors import ExperimentFatalError as ExperimentFatalError
    from proveout._sdk.errors import FailureClass as FailureClass
    from proveout._sdk.errors import RetryableError as RetryableError
    from proveout._sdk.evaluation import Case as Case
    from proveout._sdk.evaluation import evaluation as evaluation
    from proveout._sdk.experiment import Experiment as Experiment
    from proveout._sdk.experiment import Reporter as Reporter
    from proveout._sdk.reply import Event as Event
    from proveout._sdk.reply import Reply as Reply
    from proveout._sdk.reply import Usage as Usage
    from proveout._sdk.reply import events_from_messages as events_from_messages
    from proveout._sdk.sandbox import CommandResult as CommandResult
    from proveout._sdk.sandbox import Sandbox as Sandbox
    from proveout._sdk.session import Session as Session
    from proveout._sdk.session import Turn as Turn
    from proveout.client import Client as Client
    from proveout.client import ClientError as ClientError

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
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _PUBLIC_MODULES:
            return import_module(f"proveout.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'proveout' has no attribute {name!r}", name=name)
        value = globals()[name] = getattr(import_module(f"proveout.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*_HOMES, *_PUBLIC_MODULES]
