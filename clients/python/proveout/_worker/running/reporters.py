"""Tells the user's reporters about the run, one call at a time."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from proveout._worker.loading.discovery import LoadedProject
from proveout._worker.running.attempt import LiveCall
from proveout._worker.running.failures import headline
from proveout._worker.running.invocations import is_async
from proveout._worker.running.stream import Stream
from proveout._worker.running.user_code import UserCode, stack_of_traceback
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import new_warning
from proveout_protos.model_pb2 import Attempt, Counts, RunResult, Verdict
from proveout_protos.worker_pb2 import Report, Result, WorkerMessage


class _Subscription:
    """One reporter, and the part of the run that it is attached to."""

    def __init__(self, reporter: object) -> None:
        self.reporter = reporter
        self.hears_all = False
        self.experiments: set[str] = set()
        self.evals: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._costs: list[float] = []

    def takes(self, attempt: Attempt) -> bool:
        if self.hears_all:
            return True
        if attempt.experiment not in self.experiments and attempt.eval not in self.evals:
            return False
        verdict = Verdict.Name(attempt.verdict).removeprefix("VERDICT_").lower()
        self._counts.update(("total", "reused" if attempt.reused else verdict))
        if not attempt.reused and attempt.HasField("cost"):
            self._costs.append(0.0 if attempt.regraded_from else attempt.cost)
        return True

    def share_of(self, result: RunResult) -> RunResult:
        if self.hears_all:
            return result
        return RunResult(
            run=result.run,
            completion=result.completion,
            duration=result.duration,
            exit_code=result.exit_code,
            counts=Counts(**self._counts),
            cost=sum(self._costs) if self._costs else None,
            experiments=[summary for summary in result.experiments if summary.id in self.experiments],
        )


class Reporters:
    def __init__(self, project: LoadedProject, stream: Stream, user_code: UserCode) -> None:
        self._stream = stream
        self._user_code = user_code
        self._subscriptions = _subscriptions(project)
        self._turn = asyncio.Lock()
        # Always the same thread, since things like an SQLite connection are tied to the one that made them.
        self._thread = ThreadPoolExecutor(1, "proveout-reporters")

    async def report(self, call: LiveCall, report: Report) -> Result:
        from proveout._json.attempts import attempt_line
        from proveout._json.runs import result_line

        news = report.WhichOneof("news")
        async with self._turn:
            for subscription in self._subscriptions:
                if news == "started":
                    await self._tell(call, subscription.reporter, "on_start", str, report.started)
                elif news == "result":
                    share = subscription.share_of(report.result)
                    await self._tell(call, subscription.reporter, "on_result", result_line, share)
                for attempt in filter(subscription.takes, report.attempts.attempts):
                    await self._tell(call, subscription.reporter, "on_attempt", attempt_line, attempt)
        return Result()

    async def _tell(
        self, call: LiveCall, reporter: object, name: str, render: Callable[[Any], object], news: object
    ) -> None:
        try:
            if (method := getattr(reporter, name, None)) is None:
                return
            if is_async(method):
                await method(render(news))
            else:
                value = await asyncio.wrap_future(self._thread.submit(_call, method, render(news)))
                if inspect.isawaitable(value):
                    await value
        except BaseException as exception:
            if call.cancelled_at is not None:
                raise
            who = f"{getattr(reporter, '__name__', type(reporter).__name__)}.{name}"
            message = N_("The reporter {name} raised, and the run goes on.").format(name=who)
            warning = new_warning(
                "reporter-failed",
                sentences(message, headline(exception)),
                key=f"reporter-failed:{who}",
                source=self._user_code.first_line(stack_of_traceback(exception.__traceback__)),
            )
            self._stream.send(WorkerMessage(warning=warning))


def _call(method: Callable[[object], object], news: object) -> object:
    try:
        return method(news)
    except StopIteration as error:
        # A future refuses to hold it, and would never finish.
        raise RuntimeError("StopIteration") from error


def _subscriptions(project: LoadedProject) -> list[_Subscription]:
    """One for each reporter, so that one which is attached in several places hears each thing once."""
    subscriptions: dict[int, _Subscription] = {}

    def of(reporter: object) -> _Subscription:
        return subscriptions.setdefault(id(reporter), _Subscription(reporter))

    for reporter in project.reporters:
        of(reporter).hears_all = True
    for name, experiment in project.experiments.items():
        for reporter in experiment.reporters or ():
            of(reporter).experiments.add(name)
    for function in project.functions.values():
        for reporter in function.evaluation.reporters or ():
            of(reporter).evals.update(function.eval_ids)
    return list(subscriptions.values())
