"""Readies what a run's attempts will use: secrets, agents, images and judges, and where their models are."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import grpc

from proveout_common.model_apis.upstream import endpoint_digest
from proveout_common.results.reads import split_key
from proveout_common.rpc.faults import Fault, faults_from
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.agents_pb2 import AgentSpec
from proveout_protos.judge_pb2 import LocateJudgeRequest, PrecheckRequest
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, JudgeSettings, SandboxSettings, Upstream
from proveout_protos.sandbox_pb2 import LocateModelRequest, PrepareRequest
from proveout_protos.worker_pb2 import Catalog, ExperimentSpec
from proveout_runner.agents.registry import CODING_KINDS, UNATTENDED_KINDS, upstream_of
from proveout_runner.attempt.context import Image
from proveout_runner.broker.services import Broker
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.masking import Masker
from proveout_runner.feedback.feed import Feed
from proveout_runner.model.agent_spec import kind_of, option_values
from proveout_runner.plan.planner import Planned
from proveout_runner.plan.scope import Scope
from proveout_runner.store.store import Store

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub
    from proveout_runner.run.restrictions import Restrictions


DEFAULT_CONCURRENCY = 10


@dataclass(frozen=True, slots=True)
class Backends:
    """What all runs of one runner share."""

    store: Store
    broker: Broker
    judge: "JudgeAsyncStub"
    environ: Mapping[str, str]
    lease_seconds: float
    # Set where clients are on other hosts.
    restrictions: "Restrictions | None" = None


class Images(NamedTuple):
    """The images of a run's sandboxes, and what their providers have said of them."""

    # By experiment id, and function id or the name of a verifier's environment.
    by_function: dict[tuple[str, str], Image]
    # The least that any of their providers wants.
    default_concurrency: int
    # Those whose sandboxes keep what runs in them from the user's files.
    isolated: frozenset[tuple[str, str]] = frozenset()
    # The least room that any of their providers is sure to have.
    capacity: int = 0


class _Readied(NamedTuple):
    image: Image
    concurrency: int = 0
    isolates: bool = True
    capacity: int = 0


def learn_secrets(catalog: Catalog, environ: Mapping[str, str], masker: Masker) -> None:
    """Tells the masker of every secret that the project's settings hold or name."""
    for function in catalog.functions:
        masker.learn(function.judge.headers)
        if (variable := function.judge.api_key_env) and variable in environ:
            masker.learn({"API_KEY": environ[variable]})
    for spec in catalog.experiments:
        for sandbox in (spec.sandbox, *spec.environments.values()):
            masker.learn(sandbox.settings.env)
        options = option_values(spec.agent)
        masker.learn({"API_KEY": environ.get(options.get("api_key_env") or "", "")})
        for holder in (options, *options.get("mcp_servers", {}).values()):
            masker.learn(holder.get("env") or {})
            masker.learn(holder.get("headers") or {})
            masker.learn({"server": holder.get("url", "")})


async def prepare_agents(scopes: Sequence[Scope], feed: Feed, *, dry_run: bool) -> None:
    """Gives each coding agent its version and its sandboxes their mounts, before either is looked at."""
    for scope in scopes:
        if kind_of(scope.spec.agent) in CODING_KINDS:
            from proveout_runner.agents.coding.installation import equip

            await equip(scope.spec, feed, dry_run=dry_run)


async def prepare_images(scopes: Sequence[Scope], broker: Broker, feed: Feed, *, dry_run: bool) -> Images:
    """Has the broker ready every image that the scopes need.

    An image that cannot be had stops only the attempts that need it. Wrong settings stop the run.
    """
    wanted = {
        (scope.spec.id, function): conditions.sandbox.settings.SerializeToString(deterministic=True)
        for scope in scopes
        for function, conditions in scope.conditions.items()
        if conditions.sandbox
    }
    # For each verifier's environment, the function that needs it.
    needers = {}
    for scope in scopes:
        for function, conditions in scope.conditions.items():
            for name in conditions.function.verifier_environments:
                settings = scope.spec.environments[name].settings
                wanted[scope.spec.id, name] = settings.SerializeToString(deterministic=True)
                needers[scope.spec.id, name] = function
    distinct = list(dict.fromkeys(wanted.values()))
    prepared = await asyncio.gather(
        *(_prepare(SandboxSettings.FromString(settings), broker, feed, dry_run) for settings in distinct)
    )
    by_settings = dict(zip(distinct, prepared, strict=True))
    agents = {scope.spec.id: scope.spec.agent for scope in scopes}
    images = {key: _image_for(agents[key[0]], by_settings[settings]) for key, settings in wanted.items()}
    for (experiment, name), function in needers.items():
        # No agent is paid for work that could not be graded.
        if not isinstance(images[experiment, name], str):
            images[experiment, function] = images[experiment, name]
    return Images(
        images,
        min((one.concurrency for one in prepared if one.concurrency), default=DEFAULT_CONCURRENCY),
        frozenset(key for key, settings in wanted.items() if by_settings[settings].isolates),
        min((one.capacity for one in prepared if isinstance(one.image, str)), default=0),
    )


def _image_for(agent: AgentSpec, prepared: _Readied) -> Image:
    if prepared.isolates or kind_of(agent) not in UNATTENDED_KINDS or agent.allow_unisolated:
        return prepared.image
    message = N_(
        "The agent {agent} runs commands without asking, and this sandbox is not isolated from your files. "
        "Install bubblewrap, use docker(), or accept the risk with allow_unisolated=True."
    )
    return Fault("agent-not-isolated", message.format(agent=agent.name), scope=FAILURE_SCOPE_EXPERIMENT).error


async def _prepare(settings: SandboxSettings, broker: Broker, feed: Feed, dry_run: bool) -> _Readied:
    what = (
        settings.image or settings.dockerfile or N_("{provider} sandboxes").format(provider=settings.provider)
    )
    try:
        with feed.waiting("image", N_("Preparing {what_words}.").format(what_words=what)):
            response = await broker.Prepare(PrepareRequest(settings=settings, dry_run=dry_run))
    except grpc.RpcError as failure:
        fault = Fault.from_rpc(failure, "sandbox")
        if fault.status == grpc.StatusCode.INVALID_ARGUMENT:
            raise fault from None
        fault.error.failure_class.scope = FAILURE_SCOPE_EXPERIMENT
        return _Readied(fault.error)
    for warning in response.warnings:
        feed.warn(warning)
    isolates = all(warning.code != "sandbox-not-isolated" for warning in response.warnings)
    return _Readied(response.image_id, response.default_concurrency, isolates, response.capacity)


@dataclass(frozen=True, slots=True)
class Lookups:
    """Finds the digests of what attempts depend on outside the project: model endpoints and prices.

    An endpoint is asked of the service that sends the requests, since each has its own environment.
    """

    prices: PriceTable
    backends: Backends

    async def model_endpoint(self, spec: ExperimentSpec, *, has_sandbox: bool) -> str:
        """The digest of where the agent's requests go. Empty if it has none, or names it in its options."""
        upstream = upstream_of(spec)
        if upstream is None or upstream.base_url:
            return ""
        if spec.agent.HasField("chat"):
            return endpoint_digest(upstream, self.backends.environ)
        if not has_sandbox:
            return ""
        with faults_from("sandbox"):
            return (await self.backends.broker.LocateModel(LocateModelRequest(upstream=upstream))).digest

    async def digest(self, key: str) -> str | None:
        """The present digest of one of an attempt's reads. None if it is the worker's to give."""
        kind, name, vendor = split_key(key)
        if kind == "price":
            return self.prices.digest(name)
        if (kind, name) != ("judge", "endpoint"):
            return None
        request = LocateJudgeRequest(upstream=Upstream(vendor=vendor))
        with faults_from("judge"):
            return (await self.backends.judge.LocateJudge(request)).digest


async def precheck_judges(plans: Iterable[Planned], judge: "JudgeAsyncStub", feed: Feed) -> None:
    """Probes each configured judge that an attempt to be run could use, once."""
    judges: dict[tuple[str, ...], JudgeSettings] = {}
    for planned in plans:
        for function in sorted({planned.targets[eval_id].eval.function.id for eval_id in planned.todo}):
            if (conditions := planned.scope.conditions[function]).function.uses_judge:
                settings = conditions.judge
                judges[settings.model, settings.base_url, settings.api_key_env, settings.api] = settings
    configured = [settings for settings in judges.values() if settings.model]
    if len(configured) < len(judges):
        message = N_(
            "An eval uses t.judge, but no judge model is set. Give `model` under [judge] in proveout.toml."
        )
        feed.warn(new_warning("judge-not-configured", message))
    for settings in configured:
        message = N_("Checking that the judge {model} answers.").format(model=settings.model)
        with feed.waiting("precheck", message), faults_from("judge"):
            await judge.Precheck(PrecheckRequest(settings=settings))
