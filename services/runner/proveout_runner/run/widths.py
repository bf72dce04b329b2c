"""Sets how many attempts of each experiment run at once, and says what holds the run back.

schedule/concurrency.py has the rules. This decides whom they apply to, and brings them the time, the state of
the host and what the last run found.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_core import fingerprint
from proveout_protos.model_pb2 import OWNER_INFRASTRUCTURE, Attempt, Diagnostic
from proveout_protos.runner_pb2 import FoundPace, StartRunRequest
from proveout_runner.attempt.context import make_room
from proveout_runner.feedback.reducer import Waiting
from proveout_runner.model import scheduling as m
from proveout_runner.model.scheduling import MOST_AT_ONCE, Limit
from proveout_runner.model_requests.pacing import AttemptPacing, ExperimentPacing
from proveout_runner.plan.planner import Planned
from proveout_runner.run.planning import Prepared
from proveout_runner.schedule.concurrency import Concurrency
from proveout_runner.schedule.scheduler import Scheduler
from proveout_runner.store.runs import newest_runs

_TICK = 0.1
_TICKS_A_LOOK = 5
# Ticks that are this late, on the whole, show that the runner has no processor time to spare.
_LATEST_TICK = 0.25
# Watchers hear of a limit once the run has taken this long, and its result if it held for this long.
_SHOWN_AFTER = 5.0
_RESULT_AFTER = 15.0
_RUNS_REMEMBERED = 20
_REMEMBERED_FOR = 7 * 24 * 3600

_MESSAGES = {
    Limit.RATE: N_("{experiment} waits for the rate limit of {host}."),
    Limit.QUEUE: N_("{experiment} runs {count} at once, since its server only queues more."),
    Limit.ERRORS: N_("{experiment} runs {count} at once, since more met errors."),
    Limit.HOST: N_("{experiment} runs {count} at once, since this machine is short of processors or memory."),
    Limit.AGENT: N_("{experiment} runs {count} at once, since more only wait in its own code."),
    Limit.EVIDENCE: N_("{experiment} runs {count} at once, until answers show that more would do."),
    Limit.MOST: N_("{experiment} runs {count} at once. A number for max_concurrency allows more."),
    Limit.SETTING: N_("{experiment} runs {count} at once, as max_concurrency allows."),
    Limit.FILES: N_("{experiment} runs {count} at once, as `ulimit -n` allows."),
    Limit.BUDGET: N_("{experiment} runs {count} at once, so as to keep to its budget."),
    Limit.EARLY_EXIT: N_("{experiment} runs {count} at once, since more may not be needed."),
    Limit.SANDBOX: N_('{experiment} runs {count} sandboxes at once. max_concurrency="auto" tries more.'),
    Limit.BACKEND: N_(
        '{experiment} calls your own server, so it runs {count} at once. max_concurrency="auto" tries more.'
    ),
    Limit.UNSEEN: N_(
        '{experiment} runs {count} at once, since its load is not seen. max_concurrency="auto" tries more.'
    ),
}


def asked_concurrency(request: StartRunRequest) -> int:
    """The number that the user has set for the run's `max_concurrency`, or 0."""
    options = request.options
    return options.max_concurrency or (0 if options.auto_concurrency else request.settings.max_concurrency)


def fixed_by(planned: Planned, prepared: Prepared) -> Limit | None:
    """What keeps an experiment at the run's first width, as far as that is known before it runs."""
    spec, options = planned.scope.spec, prepared.request.options
    if (
        asked_concurrency(prepared.request)
        or (spec.max_concurrency or MOST_AT_ONCE) <= prepared.max_concurrency
    ):
        return Limit.SETTING
    if _is_auto(planned, prepared):
        return None
    if any(conditions.sandbox for conditions in planned.scope.conditions.values()):
        return Limit.SANDBOX
    if spec.agent.HasField("http"):
        return Limit.BACKEND
    return Limit.UNSEEN if options.HasField("regrade") else None


def _is_auto(planned: Planned, prepared: Prepared) -> bool:
    request = prepared.request
    return any(one.auto_concurrency for one in (request.options, request.settings, planned.scope.spec))


class _Experiment:
    def __init__(self, planned: Planned, prepared: Prepared, on_model: Callable[[str, str], None]) -> None:
        self.planned = planned
        self.is_auto = _is_auto(planned, prepared)
        self.fixed_by = fixed_by(planned, prepared)
        # What its most is set by.
        self.capped_by = Limit.MOST
        self.width = 0
        self.models: list[tuple[str, str]] = []
        concurrency = None if self.fixed_by else self._concurrency(prepared)
        self.pacing = ExperimentPacing(concurrency, on_model, is_auto=self.is_auto)

    @property
    def code(self) -> str:
        return fingerprint(sorted({target.basis.digest for target in self.planned.targets.values()}))

    def _concurrency(self, prepared: Prepared) -> Concurrency:
        scope = self.planned.scope
        has_sandbox = any(conditions.sandbox for conditions in scope.conditions.values())
        bounds = {
            Limit.MOST: MOST_AT_ONCE,
            Limit.FILES: make_room(MOST_AT_ONCE),
            Limit.SETTING: scope.spec.max_concurrency or MOST_AT_ONCE,
        }
        if has_sandbox:
            bounds[Limit.MOST] = min(prepared.images.capacity or MOST_AT_ONCE, MOST_AT_ONCE)
        self.capped_by = min(bounds, key=bounds.__getitem__)
        timeout = min(conditions.time_allowed for conditions in scope.conditions.values())
        # Sandboxes fill a machine, and the user's server gives out, before either is seen to slow down.
        is_costly = has_sandbox or scope.spec.agent.HasField("http")
        return Concurrency(prepared.max_concurrency, bounds[self.capped_by], timeout, is_costly=is_costly)


class Widths:
    def __init__(
        self,
        plans: Sequence[Planned],
        prepared: Prepared,
        scheduler: Scheduler,
        tell: Callable[[m.Event], None],
    ) -> None:
        self._prepared, self._scheduler, self._tell = prepared, scheduler, tell
        self._experiments = {
            planned.scope.spec.id: _Experiment(
                planned, prepared, partial(self._on_model, planned.scope.spec.id)
            )
            for planned in plans
            if planned.to_run
        }
        # For attempts that are in no plan, as a check's are.
        self._unplanned = ExperimentPacing(None, lambda *_: None)
        self._clock = asyncio.get_running_loop().time
        self._unrecalled: list[_Experiment] = []
        self._earlier: list[FoundPace] | None = None
        self._lateness = self._crowding = 0.0
        self._is_host_short = False
        self._looks: Counter[tuple[str, Limit]] = Counter()
        self._messages: dict[tuple[str, Limit], str] = {}

    def start(self, experiment: str) -> AttemptPacing:
        """Counts an attempt as running, until `end`."""
        own = self._experiments.get(experiment)
        return AttemptPacing(own.pacing if own else self._unplanned, self._clock())

    def end(self, pacing: AttemptPacing, attempt: Attempt | None) -> None:
        if attempt is None or not attempt.HasField("error"):
            pacing.close(self._clock(), attempt.duration if attempt else None)
        else:
            error = attempt.error
            pacing.close(
                self._clock(), is_troubled=error.owner == OWNER_INFRASTRUCTURE or error.code == "timeout"
            )

    async def run(self) -> None:
        """Keeps the widths up to date, until it is cancelled."""
        began = last = self._clock()
        ticks = 0
        while True:
            await asyncio.sleep(_TICK)
            now, ticks = self._clock(), ticks + 1
            self._lateness += (min(now - last - _TICK, 4 * _LATEST_TICK) - self._lateness) / 8
            last = now
            if self._unrecalled:
                await self._recall()
            if ticks % _TICKS_A_LOOK == 0:
                self._look_at_host()
            for name, experiment in self._experiments.items():
                self._set_width(name, experiment, now)
                if ticks % _TICKS_A_LOOK == 0 and now - began >= _SHOWN_AFTER:
                    self._show(name, experiment)

    def found(self) -> list[FoundPace]:
        """What a later run may start from."""
        return [
            FoundPace(experiment=name, host=host, model=model, at_once=at_once, code=experiment.code)
            for name, experiment in self._experiments.items()
            if experiment.pacing.concurrency and (at_once := experiment.pacing.concurrency.found)
            for host, model in experiment.models[:4]
        ]

    def held_back(self) -> Diagnostic | None:
        """The limit that held the run back for longest, if that was long."""
        for (name, limit), looks in self._looks.most_common(1):
            if looks * _TICKS_A_LOOK * _TICK + _SHOWN_AFTER >= _RESULT_AFTER:
                return new_warning(limit.value, self._messages[name, limit], key=name)
        return None

    def _set_width(self, name: str, experiment: _Experiment, now: float) -> None:
        # Attempts that only wait for a model do not crowd the processors, so fewer would relieve nobody.
        is_short = self._is_host_short or (experiment.is_auto and self._crowding > 1)
        width = experiment.pacing.width(now, host_is_short=is_short) or 0
        if width <= self._prepared.max_concurrency:
            width = 0
        if width != experiment.width:
            experiment.width = width
            self._tell(m.Widened(name, width))

    def _look_at_host(self) -> None:
        is_wide = any(experiment.width for experiment in self._experiments.values())
        if is_wide or self._is_host_short or self._crowding > 1:
            from proveout_common.host.load import crowding, is_memory_short

            self._crowding += (min(crowding(), 2.0) - self._crowding) / 4
            self._is_host_short = self._lateness > _LATEST_TICK or is_memory_short()

    def _on_model(self, name: str, host: str, model: str) -> None:
        experiment = self._experiments[name]
        experiment.models.append((host, model))
        if len(experiment.models) == 1 and experiment.planned.to_run > self._prepared.max_concurrency:
            self._unrecalled.append(experiment)

    async def _recall(self) -> None:
        if self._earlier is None:
            try:
                runs = await self._prepared.store.query(newest_runs, _RUNS_REMEMBERED)
            except Fault:
                # The claims will meet it too, and they decide what it means for the run.
                runs = []
            recent = (run for run in runs if run.started_at > time.time() - _REMEMBERED_FOR)
            self._earlier = [pace for run in recent for pace in run.paces]
        while self._unrecalled:
            experiment = self._unrecalled.pop()
            wanted = experiment.planned.scope.spec.id, *experiment.models[0]
            last = next(
                (one for one in self._earlier if (one.experiment, one.host, one.model) == wanted), None
            )
            if last and (concurrency := experiment.pacing.concurrency):
                concurrency.remember(last.at_once, is_same_code=last.code == experiment.code)

    def _show(self, name: str, experiment: _Experiment) -> None:
        message, pacing = "", experiment.pacing
        if limit := self._limit(name, experiment):
            message = _MESSAGES[limit].format(experiment=name, count=pacing.running, host=pacing.held_by)
            self._looks[name, limit] += 1
            self._messages[name, limit] = message
        self._prepared.feed.tell(Waiting("pace", name, message))

    def _limit(self, name: str, experiment: _Experiment) -> Limit | None:
        pacing, concurrency = experiment.pacing, experiment.pacing.concurrency
        limit = concurrency.limit if concurrency else Limit.RATE if pacing.held else None
        if limit is Limit.RATE or not (pacing.running and self._scheduler.has_queued(name)):
            return limit if pacing.held else None
        if own := self._scheduler.limit_of(name):
            return own
        if limit is Limit.EVIDENCE and not (experiment.models or experiment.is_auto):
            return Limit.UNSEEN
        return (
            experiment.capped_by if limit is Limit.MOST else limit or experiment.fixed_by or pacing.fixed_by
        )
