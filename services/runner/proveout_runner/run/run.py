"""One run, from its request to its result: discover → prepare → plan → dispatch → conclude.

Every kind of run takes this path. Where they differ, it asks the run's Mode.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Sequence

from proveout_common.host.version import VERSION
from proveout_common.rpc.faults import Fault, as_fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.model_pb2 import RunResult
from proveout_protos.runner_pb2 import AcceptResponse, RunRecord, StartRunRequest
from proveout_protos.worker_pb2 import Catalog, Describe
from proveout_runner.attempt.context import Host, RunContext, make_room
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.masking import Masker, Sources
from proveout_runner.evidence.traces.router import TraceRouter
from proveout_runner.feedback.feed import Feed
from proveout_runner.feedback.reducer import Forecast
from proveout_runner.plan.planner import Planned, describe_plan
from proveout_runner.plan.scope import Scope, find_scopes
from proveout_runner.run.dispatch import Dispatch
from proveout_runner.run.hooks import Hooks
from proveout_runner.run.mode import Mode
from proveout_runner.run.planning import Prepared, accept_changes
from proveout_runner.run.preparation import (
    Backends,
    Lookups,
    learn_secrets,
    precheck_judges,
    prepare_agents,
    prepare_images,
)
from proveout_runner.run.results import Reporters, Results
from proveout_runner.run.session import StoreSession
from proveout_runner.run.widths import asked_concurrency, fixed_by
from proveout_runner.store.runs import stored_experiments
from proveout_runner.workers.pool import Pool, Workers


class Run:
    def __init__(self, request: StartRunRequest, mode: Mode, backends: Backends) -> None:
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
        self.request = request
        self.mode = mode
        self._backends = backends
        self._masker = Masker(backends.environ, filter(None, [request.settings.judge.api_key_env]))
        self._masker.learn(request.settings.judge.headers)
        self.feed = Feed(self._masker)
        self._lookups = Lookups(PriceTable(request.settings.prices), backends)
        self._results = Results(self.id, self.feed)
        # None in a dry run, which stores nothing.
        self._session: StoreSession | None = None
        self._dispatch: Dispatch | None = None
        self._working: asyncio.Task[None] | None = None
        self._interrupted = False
        self._pool: Pool | None = None
        self._knows_of_outage = False

    async def execute(self, pool: Pool) -> None:
        """Carries the run out. Whatever happens, the feed ends with a result."""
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
            await self.mode.report(result, self._backends.store, self.feed)
        except Exception as failure:
            result = result if result.HasField("error") else self._conclude(failure)
        finally:
            self._backends.store.outage_watchers.discard(self._warn_of_outage)
            del result.warnings[:]
            result.warnings.extend(self.feed.state.warnings.values())
            workers.release()
            self.feed.end(result)

    async def accept(self, pool: Pool, changes: Sequence[str]) -> AcceptResponse:
        """Serves `proveout accept`, instead of `execute`: stops before planning, and accepts the changes."""
        request, workers = self.request, self._workers_of(pool)
        try:
            catalog = await workers.discover()
            scopes = find_scopes(catalog, request.selection, request.options, request.settings)
            # An experiment with no stored attempt need not have its agent and its images.
            stored = await self._backends.store.query(lambda database: set(stored_experiments(database)))
            scopes = [scope for scope in scopes if scope.spec.id in stored]
            self._admit(catalog, scopes)
            records = await (await self._prepare(catalog, scopes, workers)).read_records()
            return await accept_changes(records, changes, self._backends.store, workers)
        except Fault as fault:
            self._masker.message(fault.error)
            raise
        finally:
            workers.release()

    def cancel(self) -> None:
        """Interrupts the run. What has been set up is still torn down."""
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
        request, mode, store = self.request, self.mode, self._backends.store
        with self.feed.waiting("discovery", N_("Loading the project.")):
            catalog = await workers.discover()
        selected = find_scopes(catalog, request.selection, request.options, request.settings)
        scopes = await mode.select(selected, store)
        self._admit(catalog, scopes)
        if not request.options.dry_run:
            record, lease_seconds = self._record(scopes), self._backends.lease_seconds
            self._session = await StoreSession.open(store, record, mode.lease_holder, lease_seconds)
        prepared = await self._prepare(catalog, scopes, workers)
        if plans := await mode.plan(prepared):
            await self._adopt(plans, prepared)
        if self._session:
            await self._carry_out(plans, prepared, self._session)

    def _admit(self, catalog: Catalog, scopes: Sequence[Scope]) -> None:
        """Refuses what this runner may not do, and has the project's secrets masked from here on."""
        if restrictions := self._backends.restrictions:
            restrictions.check_experiments(scope.spec for scope in scopes)
        learn_secrets(catalog, self._backends.environ, self._masker)

    async def _prepare(self, catalog: Catalog, scopes: Sequence[Scope], workers: Workers) -> Prepared:
        request, backends, feed = self.request, self._backends, self.feed
        await prepare_agents(scopes, feed, dry_run=request.options.dry_run)
        images = await prepare_images(scopes, backends.broker, feed, dry_run=request.options.dry_run)
        limit = make_room(asked_concurrency(request) or images.default_concurrency)
        return Prepared(
            request,
            catalog,
            scopes,
            images,
            limit,
            backends.store,
            workers,
            feed,
            self._masker,
            self._lookups,
        )

    async def _adopt(self, plans: Sequence[Planned], prepared: Prepared) -> None:
        """Records the plans once their judges have answered, and announces them and what they reuse."""
        if self._session:
            await precheck_judges(plans, self._backends.judge, self.feed)
            await self._session.record_plan(plans)
            if prepared.catalog.has_reporters:
                self._results.reporters = Reporters(prepared.workers, self.feed, self.id)
        plan = describe_plan(plans, prepared.max_concurrency)
        plan.may_widen = any(planned.to_run and not fixed_by(planned, prepared) for planned in plans)
        self.mode.announce(plan, self.feed)
        if plan.HasField("forecast_seconds"):
            self.feed.tell(Forecast(plan.forecast_seconds))
        for planned in plans:
            self._results.expect(planned, announce=not self.request.options.dry_run)

    async def _carry_out(self, plans: Sequence[Planned], prepared: Prepared, session: StoreSession) -> None:
        hooks = Hooks(prepared, session.holder)
        await hooks.recover()
        scheduler = self.mode.scheduler(plans, prepared.max_concurrency)
        if scheduler.done:
            return
        async with self._run_context(prepared) as run_context:
            self._dispatch = Dispatch(
                self.mode, scheduler, plans, prepared, run_context, session, hooks, self._results
            )
            await self._dispatch.run()

    @contextlib.asynccontextmanager
    async def _run_context(self, prepared: Prepared) -> AsyncIterator[RunContext]:
        request, backends, images = self.request, self._backends, prepared.images
        async with contextlib.AsyncExitStack() as exits:
            traces = TraceRouter()
            exits.push_async_callback(traces.close)
            if request.settings.otlp_listen:
                await traces.listen(request.settings.otlp_listen)
            yield RunContext(
                run=self.id,
                settings=request.settings,
                keep_sandbox=request.options.keep_sandbox,
                workers=prepared.workers,
                broker=backends.broker,
                judge=backends.judge,
                traces=traces,
                masker=self._masker,
                environ=backends.environ,
                prices=self._lookups.prices,
                images=images.by_function,
                sandbox_capacity=images.capacity,
                host=exits.enter_context(contextlib.closing(Host(backends.environ))),
                sources=Sources(prepared.catalog.sources, self._masker, backends.store.put_blobs),
            )

    def _warn_of_outage(self) -> None:
        if not self._knows_of_outage:
            self._knows_of_outage = True
            message = N_("The database stopped answering. The run waits for it, and then goes on.")
            self.feed.warn(new_warning("store-away", message))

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
        if self._dispatch and (held_back := self._dispatch.widths.held_back()):
            result.held_back.CopyFrom(held_back)
        self.mode.conclude(result)
        self._masker.message(result)
        return result
