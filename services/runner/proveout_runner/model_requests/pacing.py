"""Puts an experiment's requests to the pace of their endpoints, and tells its concurrency what they meet."""

import asyncio
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from proveout_protos.model_pb2 import Usage
from proveout_protos.requests_pb2 import ENDING_BROKEN, ModelRequest, ModelResponse
from proveout_runner.model.scheduling import Limit
from proveout_runner.model_requests.path import Permit
from proveout_runner.schedule.concurrency import Concurrency, Sample

if TYPE_CHECKING:
    from proveout_common.model_apis import pace

# An attempt's first request is late once it takes twice as long as the quickest did, and this much more.
_GRACE = 0.25
_MOST_MODELS = 64


class ExperimentPacing:
    """One experiment's attempts, as users of models."""

    def __init__(
        self, concurrency: Concurrency | None, on_model: Callable[[str, str], None], *, is_auto: bool = False
    ) -> None:
        """`on_model` hears of each host and model when it is first asked. With no `concurrency`, the
        experiment's width is fixed. `is_auto`: it may widen whatever its attempts call."""
        self.concurrency = concurrency
        # What its attempts have shown that fixed its width.
        self.fixed_by: Limit | None = None
        # Attempts: all under way, those that have made a request, and those of them that wait for the pace.
        self.running = self.users = self.held = 0
        # The host of the request that last had to wait.
        self.held_by = ""
        self._is_auto = is_auto
        # When each attempt began that has yet to make a request, and the least time that one took for that.
        self._starting: dict[AttemptPacing, float] = {}
        self._quickest_start = math.inf
        self._on_model = on_model
        self._models: set[tuple[str, str]] = set()
        self._caller: pace.Caller | None = None

    def width(self, now: float, *, host_is_short: bool) -> int | None:
        """How many attempts should run now, unless that is fixed."""
        concurrency, width, most = self.concurrency, None, None
        if concurrency:
            due = now - 2 * self._quickest_start - _GRACE
            late = sum(began < due for began in self._starting.values())
            # The first attempts' imports make every start look slow, so few get the benefit of the doubt.
            late = max(late, len(self._starting) - max(self.users - self.held, concurrency.start // 2))
            width = concurrency.width(now, self.running, self.held, late, host_is_short=host_is_short)
            # Attempts cannot be taken back when the ceiling falls, but their requests can wait off the clock.
            most = concurrency.ceiling if self.running > concurrency.start else None
        if self._caller and self._caller.max_concurrency != most:
            self._caller.max_concurrency = most
            self._caller.wake()
        return width

    def _find(self, request: ModelRequest, model: str) -> "tuple[pace.Pace, pace.Caller]":
        from proveout_common.model_apis.pace import Caller, pace_of

        found = pace_of(request.url, request.key_digest)
        self._caller = self._caller or Caller()
        if (found.host, model) not in self._models and len(self._models) < _MOST_MODELS:
            self._models.add((found.host, model))
            self._on_model(found.host, model)
        return found, self._caller


class AttemptPacing:
    """One attempt's way to the pace, from its start until `close`."""

    __slots__ = ("_began", "_experiment", "_has_asked", "_is_open", "_level", "_waiting")

    def __init__(self, experiment: ExperimentPacing, now: float) -> None:
        experiment.running += 1
        experiment._starting[self] = now
        self._experiment = experiment
        self._began, self._level = now, experiment.running
        self._has_asked = False
        self._is_open = True
        self._waiting = 0

    def fix_width(self, why: Limit) -> None:
        """Takes the experiment back to its first width for good, unless the user has said to widen it."""
        experiment = self._experiment
        if experiment.concurrency and not experiment._is_auto:
            experiment.concurrency, experiment.fixed_by = None, why

    async def admit(self, request: ModelRequest, model: str, earlier: Permit | None) -> Permit:
        experiment, asked_at = self._experiment, asyncio.get_running_loop().time()
        found, caller = experiment._find(request, model)
        if not self._has_asked and self._is_open:
            self._has_asked = True
            experiment.users += 1
            experiment._quickest_start = min(
                experiment._quickest_start, asked_at - experiment._starting.pop(self)
            )
        experiment.held += not self._waiting
        self._waiting += 1
        experiment.held_by = experiment.held_by or found.host
        try:
            permit = await found.admit(
                model,
                len(request.body),
                since=self._began,
                # It keeps other requests from ending, so it must not wait for that.
                caller=None if request.blocks_others else caller,
                earlier=earlier.permit if isinstance(earlier, _Permit) else None,
            )
        finally:
            self._waiting -= 1
            experiment.held -= not self._waiting
        now = asyncio.get_running_loop().time()
        if earlier or now > asked_at + _GRACE:
            experiment.held_by = found.host
        level = max(experiment.users - experiment.held, 1)
        sample = Sample(model, len(request.body), 0, level, now, 0.0)
        return _Permit(permit, found, experiment.concurrency, sample)

    def close(self, now: float, seconds: float | None = None, *, is_troubled: bool = False) -> None:
        """Ends the attempt. `seconds` is its duration, if it ran to its end. `is_troubled`: it met an error
        that load can cause. With "auto", one that made no request that was seen stands for one."""
        experiment, concurrency = self._experiment, self._experiment.concurrency
        self._is_open = False
        experiment.running -= 1
        experiment.users -= self._has_asked
        experiment._starting.pop(self, None)
        if concurrency is None:
            return
        if is_troubled:
            concurrency.failed(now, self._level, self._began)
        elif seconds is not None and (self._has_asked or experiment._is_auto):
            concurrency.attempt_ended(seconds)
            if not self._has_asked:
                concurrency.answered(now, Sample("", 1, 1, self._level, self._began, now - self._began))


class _Permit:
    def __init__(
        self, permit: "pace.Permit", of: "pace.Pace", concurrency: Concurrency | None, sample: Sample
    ) -> None:
        self.permit = permit
        self._pace, self._concurrency, self._sample = of, concurrency, sample

    def end(self, response: ModelResponse, usage: Usage | None) -> bool:
        from proveout_common.model_apis.rejections import classify

        status, headers, sample = response.status, response.headers, self._sample
        rejection = classify(status, headers, response.body) if status >= 400 else None
        if self.permit.end(status, headers, rejection, usage):
            return True
        if concurrency := self._concurrency:
            now = asyncio.get_running_loop().time()
            if status >= 500 or response.ending == ENDING_BROKEN:
                concurrency.failed(now, sample.level, sample.sent_at)
            elif status == 200:
                output = usage.output if usage and usage.output else len(response.body)
                sample = sample._replace(output=output, seconds=response.duration or now - sample.sent_at)
                concurrency.answered(now, sample, states_limits=bool(self._pace.limiter(sample.model).limits))
        return False
