"""The adapters that a runner has: its own, and those of installed packages."""

import functools
import inspect
from importlib import metadata

from proveout_common.text.i18n import N_
from proveout_core import digest_paths, fingerprint
from proveout_protos.agents_pb2 import AgentSpec, CodingOptions
from proveout_protos.model_pb2 import Upstream
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.agents.coding.adapter import Adapter
from proveout_runner.agents.coding.bub import Bub
from proveout_runner.agents.coding.claude_code import ClaudeCode
from proveout_runner.agents.coding.codex import Codex
from proveout_runner.model.agent_spec import kind_of
from proveout_runner.model.faults import invalid

_ENTRY_POINT_GROUP = "proveout.agents"
_BUILT_IN = {"codex": Codex(), "claude_code": ClaudeCode(), "bub": Bub()}


def adapter_for(agent: AgentSpec) -> Adapter:
    return _installed(agent.name) if agent.HasField("adapter") else _BUILT_IN[kind_of(agent)]


def coding_options(agent: AgentSpec) -> CodingOptions:
    options: CodingOptions = getattr(agent, kind_of(agent))
    return options


def coding_upstream(experiment: ExperimentSpec) -> Upstream:
    """The model API that the gateway forwards the agent's requests to."""
    options = coding_options(experiment.agent)
    vendor = adapter_for(experiment.agent).vendor(experiment.model, options.base_url)
    return Upstream(vendor=vendor, base_url=options.base_url, api_key_env=options.api_key_env)


def source_digest(adapter: Adapter) -> str:
    """A digest of the adapter's files, since how an agent is started and read can change a verdict."""
    files = {inspect.getfile(defined) for defined in (type(adapter), adapter.transcript)}
    return fingerprint(sorted(digest_paths(list(files))))[:16]


@functools.cache
def _installed(name: str) -> Adapter:
    points = metadata.entry_points(group=_ENTRY_POINT_GROUP)
    if name not in points.names:
        message = N_("There is no adapter {name}. Those of the installed packages are: {known}.")
        text = message.format(name=name, known=", ".join(sorted(points.names)) or "-")
        raise invalid("unknown-agent", text)
    try:
        return _instance(points[name].load())
    except Exception as error:
        message = N_("The adapter {name} could not be loaded: {error}")
        text = message.format(name=name, error=f"{type(error).__name__}: {error}")
        raise invalid("adapter-failed", text) from error


def _instance(loaded: object) -> Adapter:
    if not (inspect.isclass(loaded) and issubclass(loaded, Adapter)):
        raise TypeError(f"{loaded!r} is no subclass of Adapter")
    for required in ("program", "transcript"):
        getattr(loaded, required)
    return loaded()
