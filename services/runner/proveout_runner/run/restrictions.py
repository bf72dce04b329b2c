"""What a runner that serves other hosts refuses, before a run has read or sent anything.

Its broker and its judge vet what is meant for them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from proveout_common.model_apis import aws
from proveout_common.model_apis.upstream import VENDORS, resolve
from proveout_common.rpc import variables
from proveout_common.rpc.faults import Fault
from proveout_common.serving.allowances import Allowances, not_allowed
from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import ProjectSettings
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.agents.registry import CONTAINED_KINDS, POSTED_KINDS, upstream_of
from proveout_runner.model.agent_spec import kind_of, option_values

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


class Restrictions:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._allowances = Allowances("runner", environ)
        self._otlp_addresses = variables.listed(environ.get("PROVEOUT_ALLOW_OTLP_LISTEN", ""))
        # All that a run gets to see. Masking any other secret would confirm a client's guess at it.
        seen = self._allowances.key_variables.union(*(vendor.url_variables for vendor in VENDORS.values()))
        seen.update(aws.REGION_VARIABLES, aws.VARIABLES if aws.CREDENTIALS in seen else ())
        self.environ = {name: value for name, value in environ.items() if name in seen}

    def check_settings(self, settings: ProjectSettings) -> None:
        if settings.otlp_listen and settings.otlp_listen not in self._otlp_addresses:
            message = N_(
                "The runner service may not listen for traces on {address}. "
                "To allow it, add it to that service's PROVEOUT_ALLOW_OTLP_LISTEN."
            )
            raise not_allowed(message.format(address=settings.otlp_listen[:300]))

    def check_experiments(self, experiments: Iterable[ExperimentSpec]) -> None:
        for spec in experiments:
            try:
                # A check has taken the agents out.
                if spec.HasField("agent"):
                    self._check_agent(spec)
            except Fault as fault:
                fault.error.source.CopyFrom(spec.source)
                raise

    def _check_agent(self, spec: ExperimentSpec) -> None:
        agent, kind = spec.agent, kind_of(spec.agent)
        for path in (*filter(None, [agent.binary]), *agent.skills.values()):
            self._allowances.check_path(path)
        if kind in POSTED_KINDS:
            self._check_post(spec, option_values(agent))
        elif kind not in CONTAINED_KINDS:
            message = N_("The runner service does not run an agent of the kind {kind} for other hosts.")
            raise not_allowed(message.format(kind=repr(kind)))

    def _check_post(self, spec: ExperimentSpec, options: dict[str, Any]) -> None:
        if (upstream := upstream_of(spec)) is not None:
            resolve(upstream, self.environ, self._allowances)
        else:
            self._allowances.check_endpoint(options.get("url", ""), options.get("api_key_env") or "")
        names = list(dict(options.get("headers") or {}))
        if (carrier := options.get("api_key_header")) and carrier.lower() not in _KEY_HEADERS:
            names.append(carrier)
        self._allowances.check_headers(names)
