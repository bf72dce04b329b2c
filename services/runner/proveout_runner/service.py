"""The Runner service: starts each run in its mode, and answers questions about stored results.

It also serves Worker, where the user's code attaches.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING

import grpc

from proveout_common.rpc.faults import Fault, sends_faults
from proveout_common.rpc.peer import WAIT_VARIABLE
from proveout_common.rpc.places import StorePlace
from proveout_common.rpc.variables import number
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos import runner_pb2 as rpc
from proveout_protos import runner_pb2_grpc, worker_pb2_grpc
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED
from proveout_protos.worker_pb2 import Describe
from proveout_runner.agents.registry import make_agent
from proveout_runner.broker.services import Clients
from proveout_runner.evidence.views import views_of
from proveout_runner.model.faults import bad_option, check_options, not_found
from proveout_runner.modes.plain import PlainMode
from proveout_runner.results.calibration import calibrate, sample
from proveout_runner.results.comparison import compare_stored
from proveout_runner.results.listing import list_attempts, list_project
from proveout_runner.run.mode import Mode
from proveout_runner.run.preparation import Backends
from proveout_runner.run.run import Run
from proveout_runner.store.attempts import read_attempt
from proveout_runner.store.leases import LEASE_SECONDS
from proveout_runner.store.runs import newest_runs
from proveout_runner.store.store import Store, verify
from proveout_runner.workers.pool import Pool, Workers
from proveout_runner.workers.service import WorkerService

if TYPE_CHECKING:
    from proveout_runner.run.restrictions import Restrictions

_ENDED_RUNS_HELD = 16
# Less than the time for which an attempt waits for a worker.
_CLIENT_GRACE = 45.0
_BLOB_PIECE = 1024 * 1024


class RunnerService(runner_pb2_grpc.RunnerServicer):
    def __init__(
        self,
        results: StorePlace,
        environ: Mapping[str, str],
        *,
        sandbox_address: str = "",
        judge_address: str = "",
        restrictions: "Restrictions | None" = None,
    ) -> None:
        """The addresses are those of an embedded broker and judge. One in `environ` comes before them."""
        self._clients = Clients(environ, sandbox_address, judge_address)
        self._client_grace = min(number(environ, WAIT_VARIABLE, _CLIENT_GRACE), _CLIENT_GRACE)
        lease_seconds = _lease_seconds(environ)
        self._store = Store(results, lease_seconds)
        self._workers = WorkerService()
        self._backends = Backends(
            self._store,
            broker=self._clients.broker,
            judge=self._clients.judge,
            environ=restrictions.environ if restrictions else environ,
            restrictions=restrictions,
            lease_seconds=lease_seconds,
        )
        self._runs: dict[str, Run] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def runs_under_way(self) -> int:
        return len(self._tasks)

    def register(self, server: grpc.aio.Server) -> Sequence[str]:
        runner_pb2_grpc.add_RunnerServicer_to_server(self, server)
        worker_pb2_grpc.add_WorkerServicer_to_server(self._workers, server)
        return "proveout.v1.Runner", "proveout.v1.Worker"

    async def close(self) -> None:
        for run in self._runs.values():
            if self._backends.restrictions and not run.feed.ended:
                message = N_(
                    "The runner is shutting down, so this run is cut short. Run again to do the rest."
                )
                run.feed.warn(new_warning("runner-stopping", message))
            run.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._store.close()
        await self._clients.close()

    @sends_faults
    async def Discover(self, request: rpc.DiscoverRequest, context: object) -> rpc.DiscoverResponse:
        with self._workers.pool(request.pool) as pool:
            workers = Workers(pool, Describe(selection=request.selection), lambda _: None)
            try:
                return list_project(await workers.discover(), request.selection)
            finally:
                workers.release()

    @sends_faults
    async def StartRun(self, request: rpc.StartRunRequest, context: object) -> rpc.StartRunResponse:
        _validate(request)
        mode = _mode_of(request)
        if self._backends.restrictions:
            self._backends.restrictions.check_settings(request.settings)
        for run in self._runs.values():
            if request.request_id and run.request.request_id == request.request_id:
                return rpc.StartRunResponse(run=run.id)
        ended = [run.id for run in self._runs.values() if run.feed.ended]
        for old in ended[:-_ENDED_RUNS_HELD]:
            del self._runs[old]
        run = Run(request, mode, self._backends)
        self._runs[run.id] = run
        task = asyncio.create_task(self._execute(run))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return rpc.StartRunResponse(run=run.id)

    @sends_faults
    async def StartRunInMode(
        self, request: rpc.StartRunInModeRequest, context: object
    ) -> rpc.StartRunInModeResponse:
        if not request.request.options.WhichOneof("mode"):
            message = "This runner does not know the run's mode."
            raise Fault("unknown-mode", message, status=grpc.StatusCode.UNIMPLEMENTED)
        return rpc.StartRunInModeResponse(run=(await self.StartRun(request.request, context)).run)

    @sends_faults
    async def WatchRun(
        self, request: rpc.WatchRunRequest, context: object
    ) -> AsyncIterator[rpc.WatchRunResponse]:
        async for response in self._run(request.run).feed.watch(request.cursor):
            yield response

    @sends_faults
    async def CancelRun(self, request: rpc.CancelRunRequest, context: object) -> rpc.CancelRunResponse:
        self._run(request.run).cancel()
        return rpc.CancelRunResponse()

    @sends_faults
    async def AnswerRun(self, request: rpc.AnswerRunRequest, context: object) -> rpc.AnswerRunResponse:
        self._run(request.run).mode.answer(keep=request.keep)
        return rpc.AnswerRunResponse()

    @sends_faults
    async def Accept(self, request: rpc.AcceptRequest, context: object) -> rpc.AcceptResponse:
        start = rpc.StartRunRequest(
            pool=request.pool, selection=request.selection, options=request.options, settings=request.settings
        )
        start.options.dry_run = not request.changes
        _validate(start)
        with self._workers.pool(request.pool) as pool:
            return await Run(start, PlainMode(make_agent), self._backends).accept(pool, request.changes)

    @sends_faults
    async def ListRuns(self, request: rpc.ListRunsRequest, context: object) -> rpc.ListRunsResponse:
        return rpc.ListRunsResponse(runs=await self._store.query(newest_runs, request.limit or 100))

    @sends_faults
    async def ListAttempts(
        self, request: rpc.ListAttemptsRequest, context: object
    ) -> AsyncIterator[rpc.ListAttemptsResponse]:
        async for response in list_attempts(self._store, request):
            yield response

    @sends_faults
    async def GetAttempt(self, request: rpc.GetAttemptRequest, context: object) -> rpc.GetAttemptResponse:
        if request.without_evidence and request.HasField("views"):
            raise bad_option("views point into the evidence, so they cannot go with without_evidence.")
        blobs = None if request.without_evidence else self._store.blobs
        attempt, evidence = await self._store.query(read_attempt, blobs, request.locator)
        views = None
        if request.HasField("views"):
            views = await asyncio.to_thread(views_of, attempt, evidence, request.views, self._store.blobs.get)
        return rpc.GetAttemptResponse(attempt=attempt, evidence=evidence, views=views)

    @sends_faults
    async def ReadBlob(
        self, request: rpc.ReadBlobRequest, context: object
    ) -> AsyncIterator[rpc.ReadBlobResponse]:
        content = await asyncio.to_thread(self._store.blobs.get, request.sha256)
        for at in range(0, len(content), _BLOB_PIECE):
            yield rpc.ReadBlobResponse(data=content[at : at + _BLOB_PIECE])

    @sends_faults
    async def Compare(self, request: rpc.CompareRequest, context: object) -> rpc.CompareResponse:
        return await compare_stored(self._store, request)

    @sends_faults
    async def Calibrate(self, request: rpc.CalibrateRequest, context: object) -> rpc.CalibrateResponse:
        return await calibrate(self._store, request)

    @sends_faults
    async def SampleAttempts(
        self, request: rpc.SampleAttemptsRequest, context: object
    ) -> AsyncIterator[rpc.SampleAttemptsResponse]:
        async for response in sample(self._store, request):
            yield response

    @sends_faults
    async def Clean(self, request: rpc.CleanRequest, context: object) -> rpc.CleanResponse:
        return await self._store.clean(request)

    @sends_faults
    async def VerifyStore(self, request: rpc.VerifyStoreRequest, context: object) -> rpc.VerifyStoreResponse:
        return await verify(self._store)

    async def _execute(self, run: Run) -> None:
        with self._workers.pool(run.request.pool) as pool:
            minding = asyncio.create_task(self._cancel_if_deserted(run, pool))
            try:
                await run.execute(pool)
            finally:
                minding.cancel()

    async def _cancel_if_deserted(self, run: Run, pool: Pool) -> None:
        """Cancels a run whose client is gone. With no workers, it would only hold leases and store errors."""
        await pool.deserted(self._client_grace)
        run.cancel()

    def _run(self, run: str) -> Run:
        if run not in self._runs:
            raise not_found("run-not-found", N_("This runner holds no run {run}.").format(run=repr(run)))
        return self._runs[run]


def _mode_of(request: rpc.StartRunRequest) -> Mode:
    """The kind of run that the request asks for. A plain run imports no other."""
    match request.options.WhichOneof("mode"):
        case "check":
            from proveout_runner.modes.check.mode import CheckMode

            return CheckMode(request)
        case "regrade":
            from proveout_runner.modes.regrade import RegradeMode

            return RegradeMode()
        case "paired":
            from proveout_runner.modes.paired import PairedMode

            return PairedMode(request, make_agent)
    return PlainMode(make_agent)


def _validate(request: rpc.StartRunRequest) -> None:
    options, settings = request.options, request.settings
    rules = {
        "A run must name its pool of workers.": bool(request.pool),
        "runs must be 1 or more.": options.runs > 0 or not options.HasField("runs"),
        "rerun takes errored and failed.": set(options.rerun) <= {VERDICT_ERRORED, VERDICT_FAILED},
        "budget must be 0 or more.": options.budget >= 0,
        "group must be 200 characters or fewer.": len(options.group) <= 200,
        "min_pass_rate must be from 0 to 1.": 0 <= options.min_pass_rate <= 1,
        "max_concurrency must be 1 or more.": all(
            one.max_concurrency > 0 or not one.HasField("max_concurrency") for one in (options, settings)
        ),
        "timeout must be a number of seconds above 0.": all(
            0 < one.timeout < math.inf or not one.HasField("timeout") for one in (options, settings)
        ),
    }
    check_options(rules)


def _lease_seconds(environ: Mapping[str, str]) -> float:
    text = environ.get("PROVEOUT_LEASE_SECONDS") or LEASE_SECONDS
    try:
        if 1 <= (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    message = N_("PROVEOUT_LEASE_SECONDS must be a number, 1 or more, not {given}.")
    raise Fault("bad-config", message.format(given=repr(text)))
