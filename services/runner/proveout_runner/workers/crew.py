"""The workers of one run: a shared one, replaced when it is lost, and lone ones for suspects."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

import grpc

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Diagnostic
from proveout_protos.worker_pb2 import Catalog, Describe, Result
from proveout_runner.workers.link import WorkerLink, WorkerLost
from proveout_runner.workers.pool import DiedStarting, Pool

_MOST_LONE_WORKERS = 4
_MOST_STARTS = 3
# How long a call may take to stop. A worker that is silent altogether gets it twice: it may only be starved.
_CANCEL_GRACE = 2.5


class Crew:
    def __init__(
        self,
        pool: Pool,
        describe: Describe,
        warn: Callable[[Diagnostic], None],
        own_digest: Callable[[str], Awaitable[str | None]] | None = None,
    ) -> None:
        """`own_digest` gives the digests of the reads that the runner records itself."""
        self._own_digest = own_digest
        self._pool = pool
        self._describe = describe
        self._warn = warn
        self._shared: WorkerLink | None = None
        self._replacing = asyncio.Lock()
        self._lone = asyncio.Semaphore(_MOST_LONE_WORKERS)
        self._catalog = Catalog()
        # Present digests of project files, as far as they have been asked for.
        self.digests: dict[str, str] = {}
        # By experiment id: the worker that ran its setup, and so holds whatever that left in memory.
        self.set_up_on: dict[str, WorkerLink] = {}

    async def discover(self) -> Catalog:
        self._shared, self._catalog = await self._load(self._describe)
        return self._catalog

    async def shared(self) -> WorkerLink:
        if self._shared is None or self._shared.lost:
            async with self._replacing:
                if self._shared is None or self._shared.lost:
                    self._shared = await self._replica()
        return self._shared

    @contextlib.asynccontextmanager
    async def lone(self, describe: Describe | None = None) -> AsyncIterator[tuple[WorkerLink, Catalog]]:
        """A worker that runs nothing else, with the run's project or with another part of it."""
        if describe is None and not self._pool.supervised:
            yield await self.shared(), self._catalog
            return
        async with self._lone:
            link, catalog = await self._load(describe) if describe else (await self._replica(), self._catalog)
            try:
                yield link, catalog
            finally:
                self._pool.kill(link)

    async def digest(self, paths: Iterable[str]) -> None:
        """Adds these to `digests`. If the worker is lost meanwhile, its replacement is asked."""
        wanted = set(paths) - self.digests.keys()
        for key in wanted:
            if self._own_digest and (digest := await self._own_digest(key)) is not None:
                self.digests[key] = digest
        for _ in range(3):
            if not (unknown := sorted(wanted - self.digests.keys())):
                return
            with contextlib.suppress(WorkerLost):
                message, result = (await self.shared()).call()
                message.digest_files.paths.extend(unknown)
                self.digests |= dict.fromkeys(unknown, "") | dict((await result).digests.digests)

    async def possible_reads(self, experiment: str, function: str = "") -> dict[str, str]:
        """What an attempt may depend on, as far as is known before it runs: or else, its agent alone."""
        link = await self.shared()
        message, result = link.call()
        message.digest_files.experiment, message.digest_files.function = experiment, function
        try:
            reads = dict((await result).digests.digests)
        except WorkerLost:
            raise Fault(
                "worker-crashed", f"While it loaded the project, the worker {await self.fate(link)}"
            ) from None
        self.digests |= reads
        return reads

    async def stop_call(
        self, link: WorkerLink, attempt: int, call: int, credit: Callable[[], float]
    ) -> Result | None:
        """Stops a call, by killing the worker if nothing less will. `credit` is the time so far for which
        other code has held the caller up, which does not count against it."""
        result = link.cancel(attempt, call)
        if result is None:
            return None
        frames, silences = link.frames_received, 0
        while silences < 2:
            credited = credit()
            with contextlib.suppress(TimeoutError):
                try:
                    return await asyncio.wait_for(asyncio.shield(result), _CANCEL_GRACE)
                except WorkerLost:
                    return None
            if link.frames_received == frames:
                silences += 1
            elif credit() == credited:
                link.culprit_known = True
                break
        result.cancel()
        self._pool.kill(link)
        return None

    async def fate(self, link: WorkerLink) -> str:
        return await self._pool.fate(link)

    def dismiss(self) -> None:
        if self._shared:
            self._pool.give_back(self._shared)

    async def _replica(self) -> WorkerLink:
        """A new worker reads the project afresh, and must not run other code under the old fingerprints."""
        try:
            link, catalog = await self._load_again()
        except Fault as fault:
            fault.error.failure_class.scope = FAILURE_SCOPE_EXPERIMENT
            raise
        if _identity(catalog) != _identity(self._catalog):
            self._pool.kill(link)
            message = (
                "The worker had to be restarted, and the project has changed since the run began. Run again."
            )
            raise Fault("project-changed", message, scope=FAILURE_SCOPE_EXPERIMENT)
        return link

    async def _load_again(self) -> tuple[WorkerLink, Catalog]:
        """The project has loaded once, so a death is more likely the machine's doing than its own."""
        for _ in range(_MOST_STARTS - 1):
            with contextlib.suppress(DiedStarting):
                return await self._load(self._describe)
        return await self._load(self._describe)

    async def _load(self, describe: Describe) -> tuple[WorkerLink, Catalog]:
        link = await self._pool.take()
        link.on_warning = self._warn
        try:
            message, pending = link.call()
            message.describe.CopyFrom(describe)
            message.describe.SetInParent()
            result = await pending
        except WorkerLost:
            text = f"While it loaded the project, the worker {await self.fate(link)}"
            raise DiedStarting("worker-crashed", text, status=grpc.StatusCode.INVALID_ARGUMENT) from None
        except asyncio.CancelledError:
            self._pool.kill(link)
            raise
        if result.HasField("error"):
            self._pool.give_back(link)
            raise Fault.of(result.error, grpc.StatusCode.INVALID_ARGUMENT)
        return link, result.catalog


def _identity(catalog: Catalog) -> object:
    return (
        [(one.id, dict(one.parts), list(one.case_keys), list(one.case_digests)) for one in catalog.functions],
        [(one.id, dict(one.parts), one.model, one.flags_json) for one in catalog.experiments],
    )
