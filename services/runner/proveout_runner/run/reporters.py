"""Tells the user's reporters, one call at a time. They are best-effort: nothing here can fail a run."""

import asyncio
import contextlib

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import Attempt, Diagnostic, RunResult
from proveout_protos.worker_pb2 import Report
from proveout_runner.feedback.feed import Feed
from proveout_runner.workers.link import WorkerLost
from proveout_runner.workers.pool import Workers

# Once the run is over: how long one call may take before the rest are given up.
_PATIENCE = 30.0
_ATTEMPTS_PER_CALL = 20


class Reporters:
    def __init__(self, workers: Workers, feed: Feed, run: str) -> None:
        self._workers = workers
        self._feed = feed
        self._attempts: asyncio.Queue[Attempt] = asyncio.Queue()
        self._calls = 0
        self._task = asyncio.create_task(self._relay(run))

    def attempt(self, attempt: Attempt) -> None:
        self._attempts.put_nowait(attempt)

    async def finish(self, result: RunResult) -> None:
        finishing = asyncio.create_task(self._finish(result))
        try:
            with self._feed.waiting("hook", "Waiting for the reporters."):
                calls = -1
                while calls != self._calls and not finishing.done():
                    calls = self._calls
                    await asyncio.wait([finishing], timeout=_PATIENCE)
            if not finishing.done():
                self._warn(
                    f"A reporter did not return within {_PATIENCE:.0f} s, so the rest was not reported."
                )
        finally:
            finishing.cancel()
            self._task.cancel()

    async def _finish(self, result: RunResult) -> None:
        await self._attempts.join()
        await self._report(Report(result=result))

    async def _relay(self, run: str) -> None:
        await self._report(Report(started=run))
        while True:
            report = Report()
            report.attempts.attempts.append(await self._attempts.get())
            with contextlib.suppress(asyncio.QueueEmpty):
                while len(report.attempts.attempts) < _ATTEMPTS_PER_CALL:
                    report.attempts.attempts.append(self._attempts.get_nowait())
            await self._report(report)
            for _ in report.attempts.attempts:
                self._attempts.task_done()

    async def _report(self, report: Report) -> None:
        try:
            message, result = (await self._workers.shared()).call()
            message.report.CopyFrom(report)
            await result
        except (WorkerLost, Fault):
            self._warn("The worker was lost while it told the reporters, so they may have missed results.")
        self._calls += 1

    def _warn(self, message: str) -> None:
        self._feed.warn(Diagnostic(code="reporter-failed", key=message, message=message))
