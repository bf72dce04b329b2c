"""Which model API each kind of agent asks for."""

import json

from proveout_common.model_apis.upstream import upstream_for
from proveout_protos.model_pb2 import Upstream
from proveout_protos.worker_pb2 import ExperimentSpec

CODING_KINDS = ("codex", "claude_code", "bub", "adapter")


def upstream_of(experiment: ExperimentSpec) -> Upstream | None:
    """What to give `locate`. None if the agent's model requests are its own business.

    Raises Fault if its adapter cannot be loaded.
    """
    agent = experiment.agent
    options = json.loads(agent.options_json or "{}")
    base_url, variable = options.get("base_url") or "", options.get("api_key_env") or ""
    if agent.kind == "chat":
        return upstream_for(experiment.model, base_url, variable, options.get("api") or "")
    if agent.kind in CODING_KINDS:
        from proveout_runner.agents.coding.known import adapter_for

        vendor = adapter_for(agent).vendor(experiment.model, base_url)
        return Upstream(vendor=vendor, base_url=base_url, api_key_env=variable)
    if agent.kind in ("command", "acp") and (base_url or variable):
        return Upstream(base_url=base_url, api_key_env=variable)
    return None
