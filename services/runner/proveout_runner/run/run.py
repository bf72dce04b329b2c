"""One run, from its request to its result: discover → plan → precheck → dispatch → conclude."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from proveout_common.host.version import VERSION
from proveout_common.rpc.faults import Fault, as_fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.model_pb2 import RunResult
from proveout_protos.runner_pb2 import AcceptResponse, RunRecord, StartRunRequest
from proveout_protos.worker_pb2 import Catalog, Describe
from proveout_runner.attempt.context import Host, RunContext, make_room
from proveout_runner.broker.services import Broker
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.masking import Masker, Sources
from proveout_runner.evidence.traces.router import TraceRouter
from proveout_runner.feedback.feed import Feed
from proveout_runner.feedback.reducer import Forecast
from proveout_runner.model.scheduling import Skip, SkipReason
from proveout_runner.modes.paired import Contest
from proveout_runner.plan.acceptance import Records
from proveout_runner.plan.planner import Planned, describe_plan, reuse_is_off
from proveout_runner.plan.scope import Scope, find_scopes
from proveout_runner.run.dispatch import Dispatch
from proveout_runner.run.hooks import Hooks
from proveout_runner.run.planning import accept_changes, find_question
from proveout_runner.run.preparation import (
    Images,
    Lookups,
    find_bases,
    make_plan,
    precheck_judges,
    prepare_agents,
    prepare_images,
    read_records,
)
from proveout_runner.run.regrading import stored_scopes, warn_of_gaps
from proveout_runner.run.results import Reporters, Results
from proveout_runner.run.session import StoreSession
from proveout_runner.store.runs import stored_experiments
from proveout_runner.store.store import Store
from proveout_runner.workers.pool import Pool, Workers

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub
    from proveout_runner.modes.check.mode import Probing
    from proveout_runner.run.restrictions import Restrictions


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


class Run:
    def __init__(self, request: StartRunRequest, backends: Backends) -> None:
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
        self.request = request
        self._backends = backends
        self._masker = Masker(backends.environ, filter(None, [request.settings.judge.api_key_env]))
        self.feed = Feed(self._masker)
        self._prices = PriceTable(request.settings.prices)
        self._lookups = Lookups(self._prices, backends.broker, backends.judge, backends.environ)
        self._results = Results(self.id, self.feed)
        self._session: StoreSession | None = None
        self._dispatch: Dispatch | Probing | None = None
        self._probing: Probing | None = None
        self._contest: Contest | None = None
        self._working: asyncio.Task[None] | None = None
        self._interrupted = False
        self._pool: Pool | None = None
        self._knows_of_outage = False
        # The answer to its question, once it has asked one.
        self._keeps: asyncio.Future[bool] | None = None

    async def execute(self, pool: Pool) -> None:
        """Whatever happens, the feed ends with a result."""
        workers = self._workers_of(pool)
        self._backends.store.outage_watchers.add(self._warn_of_outage)
        self._working = asyncio.create_task(self._work(workers))
        if self._interrupted:
            self._working.cancel()
        await asyncio.wait([self._working])
        result = self._conclude(None if self._working.cancelled() else self._working.exception())
        try:
            if self._session:
                await self._session.close(result)
            if self._results.reporters:
                await self._results.reporters.finish(result)
            if self._contest and self._contest.has_begun:
                self.feed.comparison(await self._contest.comparison(self._backends.store, result))
        except Exception as failure:
            result = result if result.HasField("error") else self._conclude(failure)
        finally:
            self._backends.store.outage_watchers.discard(self._warn_of_outage)
            del result.warnings[:]
            result.warnings.extend(self.feed.state.warnings.values())
            workers.release()
            self.feed.end(result)

    async def accept(self, pool: Pool, changes: Sequence[str]) -> AcceptResponse:
        """Instead of `execute`: goes as far as what the attempts depend on, and accepts these changes."""
        request, workers = self.request, self._workers_of(pool)
        try:
            catalog = await workers.discover()
            scopes = find_scopes(catalog, request.selection, request.options, request.settings)
            # The others' agents and images need not be there.
            stored = await self._backends.store.query(lambda database: set(stored_experiments(database)))
            scopes = [scope for scope in scopes if scope.spec.id in stored]
            self._admit(catalog, scopes)
            _, records = await self._prepare(scopes, workers)
            return await accept_changes(records, changes, self._backends.store, workers)
        except Fault as fault:
            self._masker.message(fault.error)
            raise
        finally:
            workers.release()

    def answer(self, *, keep: bool) -> None:
        if self._keeps is None:
            raise Fault("no-question", N_("This run has asked no question."))
        if not self._keeps.done():
            self._keeps.set_result(keep)

    def cancel(self) -> None:
        if self._pool:
            self._pool.stop_awaiting_launcher()
        if self._interrupted or (self._working and self._working.done()):
            return
        self._interrupted = True
        if self._dispatch:
            self._dispatch.interrupt()
        elif self._working:
            self._working.cancel()

    def _workers_of(self, pool: Pool) -> Workers:
        request = self.request
        describe = Describe(selection=request.selection, reporters=request.settings.reporters)
        self._pool = pool
        pool.on_secret = lambda secret: self._masker.learn({"API_KEY": secret})
        return Workers(pool, describe, self.feed.warn, self._lookups.digest)

    async def _work(self, workers: Workers) -> None:
        request, backends, options = self.request, self._backends, self.request.options
        with self.feed.waiting("discovery", N_("Loading the project.")):
            catalog = await workers.discover()
        scopes = find_scopes(catalog, request.selection, options, request.settings)
        if options.HasField("check"):
            await self._check(scopes, catalog, workers)
            return
        if options.HasField("regrade"):
            scopes = await backends.store.query(stored_scopes, scopes)
        if options.HasField("paired"):
            self._contest = Contest(options.paired, scopes)
            scopes = self._contest.scopes
        self._admit(catalog, scopes)
        if not options.dry_run:
            self._session = await StoreSession.open(
                backends.store, self._record(scopes), backends.lease_seconds
            )
        images, records = await self._prepare(scopes, workers)
        limit = self._concurrency(images)
        plans = await self._plan(scopes, records, workers)
        if kept := await self._ask(records, plans, limit, workers):
            plans = await self._plan(scopes, kept, workers)
        if self._contest:
            self._contest.begin(plans)
        if self._session:
            await precheck_judges(plans, backends.judge, self.feed)
            await self._session.record_plan(plans)
            if catalog.has_reporters:
                self._results.reporters = Reporters(workers, self.feed, self.id)
        self._announce_plan(plans, limit)
        if self._session:
            await self._carry_out(plans, limit, catalog, images, workers, self._session)

    def _admit(self, catalog: Catalog, scopes: Sequence[Scope]) -> None:
        if restrictions := self._backends.restrictions:
            restrictions.check_experiments(scope.spec for scope in scopes)
        self._learn_secrets(catalog)

    async def _prepare(self, scopes: Sequence[Scope], workers: Workers) -> tuple[Images, list[Records]]:
        backends, options = self._backends, self.request.options
        await prepare_agents(scopes, self.feed, dry_run=options.dry_run)
        images = await prepare_images(scopes, backends.broker, self.feed, dry_run=options.dry_run)
        records = []
        for scope in scopes:
            bases = await find_bases(
                scope, images, self.request.settings, self._masker, self._lookups, workers
            )
            records.append(await read_records(scope, bases, options, backends.store, workers))
        return images, records

    async def _plan(
        self, scopes: Sequence[Scope], records: Sequence[Records], workers: Workers
    ) -> list[Planned]:
        return [
            await make_plan(scope, own, self.request.options, self._backends.store, workers)
            for scope, own in zip(scopes, records, strict=True)
        ]

    async def _ask(
        self, records: Sequence[Records], plans: Sequence[Planned], limit: int, workers: Workers
    ) -> list[Records] | None:
        """Returns the records as they then are, if there was a question and its changes were accepted."""
        options = self.request.options
        if not options.ask or options.dry_run or options.HasField("regrade") or reuse_is_off(options):
            return None
        if not (found := await find_question(records, plans, limit, workers)):
            return None
        question, pending = found
        self._keeps = asyncio.get_running_loop().create_future()
        self.feed.question(question)
        if not await self._keeps:
            return None
        return [await each.accept(question.changes, self._backends.store, workers) for each in pending]

    async def _carry_out(
        self,
        plans: Sequence[Planned],
        limit: int,
        catalog: Catalog,
        images: Images,
        workers: Workers,
        session: StoreSession,
    ) -> None:
        request, backends = self.request, self._backends
        hooks = Hooks(workers, backends.store, session.holder, self.feed)
        await session.wait_for_silent_runs()
        await hooks.recover(catalog)
        if not any(planned.todo for planned in plans):
            return
        async with self._run_context(catalog, images, workers) as run_context:
            self._dispatch = Dispatch(
                plans,
                limit,
                reuse=not reuse_is_off(request.options),
                run_context=run_context,
                store=backends.store,
                session=session,
                hooks=hooks,
                feed=self.feed,
                results=self._results,
                scheduler=self._contest.scheduler(plans, limit) if self._contest else None,
            )
            await self._dispatch.run()

    async def _check(self, scopes: Sequence[Scope], catalog: Catalog, workers: Workers) -> None:
        from proveout_runner.modes.check import mode
        from proveout_runner.modes.check import probes as catalogue
        from proveout_runner.modes.check.mode import Probing

        backends, options = self._backends, self.request.options
        probes = catalogue.choose(options.check)
        # This leaves a served runner nothing of an experiment to vet.
        mode.remove_agents(scopes)
        self._learn_secrets(catalog)
        self._session = session = await StoreSession.open(
            backends.store, self._record(scopes), backends.lease_seconds
        )
        images = await prepare_images(scopes, backends.broker, self.feed, dry_run=False)
        hooks = Hooks(workers, backends.store, session.holder, self.feed)
        await session.wait_for_silent_runs()
        await hooks.recover(catalog)
        async with self._run_context(catalog, images, workers) as run_context:
            self._dispatch = self._probing = Probing(
                mode.find_subjects(scopes, catalog.sources),
                probes,
                options,
                self._concurrency(images),
                isolated=images.isolated,
                run_context=run_context,
                store=backends.store,
                hooks=hooks,
                feed=self.feed,
            )
            await self._probing.run()

    @contextlib.asynccontextmanager
    async def _run_context(
        self, catalog: Catalog, images: Images, workers: Workers
    ) -> AsyncIterator[RunContext]:
        request, backends = self.request, self._backends
        async with contextlib.AsyncExitStack() as exits:
            traces = TraceRouter()
            exits.push_async_callback(traces.close)
            if request.settings.otlp_listen:
                await traces.listen(request.settings.otlp_listen)
            yield RunContext(
                run=self.id,
                settings=request.settings,
                keep_sandbox=request.options.keep_sandbox,
                workers=workers,
                broker=backends.broker,
                judge=backends.judge,
                traces=traces,
                masker=self._masker,
                environ=backends.environ,
                prices=self._prices,
                images=images.by_function,
                sandbox_capacity=images.capacity,
                host=exits.enter_context(contextlib.closing(Host(backends.environ))),
                sources=Sources(catalog.sources, self._masker, backends.store.put_blobs),
            )

    def _concurrency(self, images: Images) -> int:
        wanted = self.request.options.max_concurrency or self.request.settings.max_concurrency
        return make_room(wanted or images.default_concurrency)

    def _warn_of_outage(self) -> None:
        if not self._knows_of_outage:
            self._knows_of_outage = True
            message = N_("The database stopped answering. The run waits for it, and then goes on.")
            self.feed.warn(new_warning("store-away", message))

    def _learn_secrets(self, catalog: Catalog) -> None:
        environ = self._backends.environ
        for function in catalog.functions:
            if (variable := function.judge.api_key_env) and variable in environ:
                self._masker.learn({"API_KEY": environ[variable]})
        for spec in catalog.experiments:
            for sandbox in (spec.sandbox, *spec.environments.values()):
                self._masker.learn(sandbox.settings.env)
            if spec.agent.options_json:
                self._learn_agent_secrets(json.loads(spec.agent.options_json))

    def _learn_agent_secrets(self, options: dict[str, Any]) -> None:
        self._masker.learn({"API_KEY": self._backends.environ.get(options.get("api_key_env") or "", "")})
        for holder in (options, *options.get("mcp_servers", {}).values()):
            self._masker.learn(holder.get("env") or {})
            self._masker.learn(holder.get("headers") or {})
            self._masker.learn({"server": holder.get("url", "")})

    def _announce_plan(self, plans: Sequence[Planned], limit: int) -> None:
        plan = describe_plan(plans, limit, regrade=self.request.options.HasField("regrade"))
        self.feed.plan(plan)
        warn_of_gaps(plans, self.feed)
        if plan.HasField("forecast_seconds"):
            self.feed.tell(Forecast(plan.forecast_seconds))
        for planned in plans:
            experiment = planned.scope.spec.id
            self._results.expect(experiment, planned.total)
            for stored in planned.reused:
                self._results.add_reused(stored, announce=not self.request.options.dry_run)
            if planned.exited_early or planned.cut_short:
                self.feed.tell(Skip(experiment, planned.exited_early, SkipReason.EARLY_EXIT))

    def _record(self, scopes: Sequence[Scope]) -> RunRecord:
        request = self.request
        return RunRecord(
            id=self.id,
            started_at=time.time(),
            selection=request.selection,
            options=request.options,
            commit=request.commit,
            dirty=request.dirty,
            version=VERSION,
            early_exit=[scope.spec.id for scope in scopes if scope.early_exit],
        )

    def _conclude(self, failure: BaseException | None) -> RunResult:
        error = as_fault(failure).error if failure else None
        result = self._results.conclude(self.request.options, interrupted=self._interrupted, error=error)
        if self._contest and self._contest.has_begun:
            self._contest.conclude(result)
        if self._probing:
            self._probing.conclude(result)
        self._masker.message(result)
        return result
