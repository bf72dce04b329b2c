"""A project's workers, and the launcher that starts and kills them if there is one."""

import asyncio
import contextlib
import itertools
import signal
from collections.abc import Callable

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.worker_pb2 import SuperviseResponse, WorkerExit
from proveout_runner.workers.link import WorkerLink

_LONGEST_START = 60.0
_LONGEST_EXIT_REPORT = 3.0


class DiedStarting(Fault):
    """A worker ended before it had loaded the project."""


class Pool:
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
                        message = f"The worker could not start: it {self._failed_starts.pop()}"
                        raise DiedStarting("worker-unavailable", message, status=grpc.StatusCode.UNAVAILABLE)
                    if not (self.supervised or self._awaits_launcher):
                        raise _unavailable(N_("The client that started this run's workers is gone."))
                    self._launch_if_short()
                    self._changed.clear()
                    await self._changed.wait()
                return link
        except TimeoutError:
            raise _unavailable(f"No worker attached within {_LONGEST_START:.0f} s.") from None
        finally:
            self._waiting -= 1

    def give_back(self, link: WorkerLink) -> None:
        """A launched worker is ended by its launcher. Any other may serve another run."""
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
        return link.fate.result() if link.fate.done() else "closed its stream."

    def _pop_free(self) -> WorkerLink | None:
        self._free = [link for link in self._free if not link.lost]
        return self._free.pop(0) if self._free else None

    def _launch_if_short(self) -> None:
        if self.supervised and len(self._starting) < self._waiting:
            worker = str(next(self._ids))
            self._starting.add(worker)
            self.orders.put_nowait(SuperviseResponse(launch=worker))


def _describe_exit(report: WorkerExit) -> str:
    fate = f"exited with code {report.code}."
    with contextlib.suppress(ValueError):
        fate = f"was killed by {signal.Signals(-report.code).name}."
    output = "\n".join(report.output.strip().splitlines()[-15:])
    return f"{fate} Its last output:\n{output}" if output else fate


def _unavailable(message: str) -> Fault:
    return Fault("worker-unavailable", message, status=grpc.StatusCode.UNAVAILABLE)
