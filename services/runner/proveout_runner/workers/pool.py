"""The workers that have attached for a project, and those that one run takes from them."""

import asyncio
import contextlib
import itertools
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass, field

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Diagnostic
from proveout_protos.worker_pb2 import Catalog, Describe, Result, SuperviseResponse, WorkerExit
from proveout_runner.model.faults import unavailable
from proveout_runner.workers.link import WorkerLink, WorkerLost

_LONGEST_START = 60.0
_LONGEST_EXIT_REPORT = 3.0
_DIED_LOADING = N_("While it loaded the project, the worker {fate_words}")
_MOST_LONE_WORKERS = 4
_MOST_STARTS = 3
# How long a call may take to stop. A worker that is silent altogether gets it twice: it may only be starved.
_CANCEL_GRACE = 2.5


class DiedStarting(Fault):
    """A worker ended before it had loaded the project."""


class Pool:
    """A project's workers, and the launcher that starts and kills them if there is one."""

    def __init__(self) -> None:
        self.supervised = False
        self.orders: asyncio.Queue[SuperviseResponse] = asyncio.Queue()
        self.users = 0
        self.on_secret: Callable[[str], None] = lambda _: None
        self._links: dict[str, WorkerLink] = {}
        self._free: list[WorkerLink] = []
        # Launched, and not yet attached.
        self._starting: set[str] = set()
        self._failed_starts: list[str] = []
        self._waiting = 0
        self._ids = itertools.count(1)
        self._changed = asyncio.Event()
        self._had_launcher = False
        self._awaits_launcher = True
        self._launcher_changed = asyncio.Event()

    def supervise(self) -> None:
        self.supervised = True
        # A launcher that only reconnects has started nothing new.
        if "0" not in self._links and not self._had_launcher:
            self._starting.add("0")
        self._had_launcher = True
        self._launcher_changed.set()
        self._changed.set()

    def unsupervise(self) -> None:
        self.supervised = False
        self._starting.clear()
        self._changed.set()
        self._launcher_changed.set()

    def stop_awaiting_launcher(self) -> None:
        """From now on, nobody waits for a worker while the launcher is gone."""
        self._awaits_launcher = not self._had_launcher
        self._changed.set()

    async def deserted(self, grace: float) -> None:
        """Returns when it had a launcher, and has been without for `grace` seconds."""
        with contextlib.suppress(TimeoutError):
            while True:
                self._launcher_changed.clear()
                async with asyncio.timeout(grace if self._had_launcher and not self.supervised else None):
                    await self._launcher_changed.wait()

    def attach(self, link: WorkerLink) -> None:
        self._links[link.worker] = link
        self._starting.discard(link.worker)
        self._free.append(link)
        self._changed.set()

    def exited(self, report: WorkerExit) -> None:
        fate = _describe_exit(report)
        if link := self._links.pop(report.worker, None):
            link.lose()
            if not link.fate.done():
                link.was_killed_from_outside = -report.code in (signal.SIGKILL, signal.SIGTERM)
                link.fate.set_result(fate)
        elif report.worker in self._starting:
            self._starting.remove(report.worker)
            self._failed_starts.append(fate)
            self._changed.set()

    async def take(self) -> WorkerLink:
        """A worker for the caller alone, started if need be."""
        self._waiting += 1
        try:
            async with asyncio.timeout(_LONGEST_START):
                while not (link := self._pop_free()):
                    if self._failed_starts:
                        message = N_("The worker could not start: it {fate_words}").format(
                            fate_words=self._failed_starts.pop()
                        )
                        raise DiedStarting("worker-unavailable", message, status=grpc.StatusCode.UNAVAILABLE)
                    if not (self.supervised or self._awaits_launcher):
                        raise unavailable(
                            "worker-unavailable", N_("The client that started this run's workers is gone.")
                        )
                    self._launch_if_short()
                    self._changed.clear()
                    await self._changed.wait()
                return link
        except TimeoutError:
            problem = N_("No worker attached within {seconds} s.")
            raise unavailable("worker-unavailable", problem.format(seconds=f"{_LONGEST_START:.0f}")) from None
        finally:
            self._waiting -= 1

    def give_back(self, link: WorkerLink) -> None:
        """Frees a worker for another run. One that has a launcher is ended by that instead."""
        if not self.supervised and not link.lost:
            self.attach(link)

    def kill(self, link: WorkerLink) -> None:
        if self.supervised:
            self.orders.put_nowait(SuperviseResponse(kill=link.worker))
        link.lose()

    async def fate(self, link: WorkerLink) -> str:
        """How a lost worker ended, as the rest of a sentence about it."""
        if self.supervised:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(asyncio.shield(link.fate), _LONGEST_EXIT_REPORT)
        return link.fate.result() if link.fate.done() else N_("closed its stream.")

    def _pop_free(self) -> WorkerLink | None:
        self._free = [link for link in self._free if not link.lost]
        return self._free.pop(0) if self._free else None

    def _launch_if_short(self) -> None:
        if self.supervised and len(self._starting) < self._waiting:
            worker = str(next(self._ids))
            self._starting.add(worker)
            self.orders.put_nowait(SuperviseResponse(launch=worker))


@dataclass(eq=False)
class Workers:
    """One run's workers: a shared one, replaced if lost, and lone ones for attempts suspected of that."""

    pool: Pool
    describe: Describe
    warn: Callable[[Diagnostic], None]
    # Gives the digests of the reads that the runner records itself.
    own_digest: Callable[[str], Awaitable[str | None]] | None = None
    # Present digests of project files, as far as they have been asked for.
    digests: dict[str, str] = field(default_factory=dict)
    # By experiment id: the worker that ran its setup, and so holds whatever that left in memory.
    set_up_on: dict[str, WorkerLink] = field(default_factory=dict)
    _shared: WorkerLink | None = None
    _replacing: asyncio.Lock = field(default_factory=asyncio.Lock)
    _lone: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MOST_LONE_WORKERS))
    _catalog: Catalog = field(default_factory=Catalog)

    async def discover(self) -> Catalog:
        """Starts the shared worker, and has it load and describe the project."""
        self._shared, self._catalog = await self._load(self.describe)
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
        if describe is None and not self.pool.supervised:
            yield await self.shared(), self._catalog
            return
        async with self._lone:
            link, catalog = await self._load(describe) if describe else (await self._replica(), self._catalog)
            try:
                yield link, catalog
            finally:
                self.pool.kill(link)

    async def digest(self, paths: Iterable[str]) -> None:
        """Adds these reads' present digests to `digests`. If the worker is lost, its replacement is asked."""
        wanted = set(paths) - self.digests.keys()
        for key in wanted:
            if self.own_digest and (digest := await self.own_digest(key)) is not None:
                self.digests[key] = digest
        for _ in range(3):
            if not (unknown := sorted(wanted - self.digests.keys())):
                return
            with contextlib.suppress(WorkerLost):
                message, result = (await self.shared()).call()
                message.digest_files.paths.extend(unknown)
                self.digests |= dict.fromkeys(unknown, "") | dict((await result).digests.digests)

    async def possible_reads(self, experiment: str, function: str = "") -> dict[str, str]:
        """What an attempt is known to depend on before it runs. Without `function`, its agent alone."""
        link = await self.shared()
        message, result = link.call()
        message.digest_files.experiment, message.digest_files.function = experiment, function
        try:
            reads = dict((await result).digests.digests)
        except WorkerLost:
            fate = await self.pool.fate(link)
            raise Fault("worker-crashed", _DIED_LOADING.format(fate_words=fate)) from None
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
        self.pool.kill(link)
        return None

    def release(self) -> None:
        """Gives the shared worker back to the pool."""
        if self._shared:
            self.pool.give_back(self._shared)

    async def _replica(self) -> WorkerLink:
        """Starts a further worker. It reads the project afresh, and is refused if that has changed."""
        try:
            link, catalog = await self._load_again()
        except Fault as fault:
            fault.error.failure_class.scope = FAILURE_SCOPE_EXPERIMENT
            raise
        if _identity(catalog) != _identity(self._catalog):
            self.pool.kill(link)
            message = N_(
                "The worker had to be restarted, and the project has changed since the run began. Run again."
            )
            raise Fault("project-changed", message, scope=FAILURE_SCOPE_EXPERIMENT)
        return link

    async def _load_again(self) -> tuple[WorkerLink, Catalog]:
        """Tries a few times: the project has loaded once, so a death is more likely the machine's doing."""
        for _ in range(_MOST_STARTS - 1):
            with contextlib.suppress(DiedStarting):
                return await self._load(self.describe)
        return await self._load(self.describe)

    async def _load(self, describe: Describe) -> tuple[WorkerLink, Catalog]:
        link = await self.pool.take()
        link.on_warning = self.warn
        try:
            message, pending = link.call()
            message.describe.CopyFrom(describe)
            message.describe.SetInParent()
            result = await pending
        except WorkerLost:
            text = _DIED_LOADING.format(fate_words=await self.pool.fate(link))
            raise DiedStarting("worker-crashed", text, status=grpc.StatusCode.INVALID_ARGUMENT) from None
        except asyncio.CancelledError:
            self.pool.kill(link)
            raise
        if result.HasField("error"):
            self.pool.give_back(link)
            raise Fault.of(result.error, grpc.StatusCode.INVALID_ARGUMENT)
        return link, result.catalog


def _identity(catalog: Catalog) -> object:
    return (
        [(one.id, dict(one.parts), list(one.case_keys), list(one.case_digests)) for one in catalog.functions],
        [(one.id, dict(one.parts), one.model, one.flags_json) for one in catalog.experiments],
    )


def _describe_exit(report: WorkerExit) -> str:
    fate = N_("exited with code {code}.").format(code=report.code)
    with contextlib.suppress(ValueError):
        fate = N_("was killed by {signal}.").format(signal=signal.Signals(-report.code).name)
    output = "\n".join(report.output.strip().splitlines()[-15:])
    return sentences(fate, N_("Its last output:\n{output}").format(output=output)) if output else fate
