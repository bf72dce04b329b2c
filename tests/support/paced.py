"""Runs attempts through the real pace and concurrency against a model of a vendor, on a virtual clock."""

import asyncio
import math
import random
import selectors
from collections.abc import Callable
from dataclasses import dataclass, field

from proveout_common.model_apis.pace import Caller, GaveUp, pace_of
from proveout_common.model_apis.rejections import classify
from proveout_protos.model_pb2 import Usage
from proveout_protos.requests_pb2 import ENDING_WHOLE, ModelRequest, ModelResponse
from proveout_runner.model.scheduling import MOST_AT_ONCE
from proveout_runner.model_requests.pacing import AttemptPacing, ExperimentPacing
from proveout_runner.schedule.concurrency import Concurrency

URL = "https://vendor.test/v1/chat/completions"
START = 10
TICK = 0.1


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop whose clock jumps to its next timer."""

    def __init__(self):
        self.now = 0.0
        loop = self

        class Jumping(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "everything waits, and no timer is set"
                loop.now += timeout
                assert loop.now < 100_000, "it does not end"
                return []

        super().__init__(Jumping())

    def time(self):
        return self.now


def virtually(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)


def now():
    return asyncio.get_running_loop().time()


@dataclass
class Allowance:
    """`limit` for each `per` seconds: a bucket that holds `burst` seconds of that, or a fixed window."""

    limit: float
    per: float = 60.0
    burst: float | None = None
    window: bool = False
    unit: str = "requests"
    # The time at which the limit is multiplied, and by what.
    change: tuple[float, float] = (math.inf, 1.0)

    def __post_init__(self):
        self.left, self.at = self.room, 0.0

    @property
    def room(self):
        return self.limit * (self.burst or self.per) / self.per

    def wait(self, time, cost):
        """Seconds until it has that much."""
        if time >= self.change[0]:
            self.limit, self.change = self.limit * self.change[1], (math.inf, 1.0)
        if not self.window:
            self.left = min(self.room, self.left + (time - self.at) * self.limit / self.per)
        elif time // self.per != self.at // self.per:
            self.left = self.room
        self.at = time
        return 0.0 if self.left >= cost - 1e-9 else self._until(cost)

    def _until(self, level):
        return self.per - self.at % self.per if self.window else (level - self.left) * self.per / self.limit

    def headers(self):
        figures = {"limit": int(self.limit), "remaining": int(max(self.left, 0))}
        figures["reset"] = f"{self._until(self.room):.3f}s"
        return {f"x-ratelimit-{part}-{self.unit}": str(value) for part, value in figures.items()}


@dataclass
class Vendor:
    """`says` is "limits" (all of OpenAI's headers), "wait" (Retry-After in whole seconds) or "nothing"."""

    allowances: list[Allowance] = field(default_factory=list)
    says: str = "limits"
    # It works on this many at once. The rest queue or, with `shares`, all go slower.
    slots: int | None = None
    shares: bool = False
    # It refuses what is beyond this many at once, and this share of all by chance.
    most_at_once: float = math.inf
    sheds: float = 0.0
    # One way.
    network: float = 0.02

    def __post_init__(self):
        self.random = random.Random(0)
        self.accepted = self.refused = self.at_once = self.peak = 0
        self.longest = self.worked = 0.0
        self._slots = asyncio.Semaphore(10**6 if self.shares else self.slots or 10**6)

    async def answer(self, size, seconds, output):
        """A response, and its usage."""
        began = now()
        await asyncio.sleep(self.network * self.random.uniform(0.7, 1.3))
        costs = [(one, 1 if one.unit == "requests" else size // 4) for one in self.allowances]
        wait = max((one.wait(now(), cost) for one, cost in costs), default=0.0)
        is_refused = bool(wait) or self.at_once >= self.most_at_once or self.random.random() < self.sheds
        headers = {}
        for one, cost in costs:
            one.left -= 0 if is_refused else cost + output * (one.unit == "tokens")
            headers |= one.headers() if self.says == "limits" else {}
        if is_refused:
            self.refused += 1
            if self.says != "nothing":
                headers["retry-after"] = str(max(1, math.ceil(wait)))
            if self.says == "limits" and wait:
                headers["retry-after-ms"] = str(math.ceil(wait * 1000))
        else:
            self.accepted += 1
            await self._work(seconds)
        await asyncio.sleep(self.network)
        self.longest = max(self.longest, now() - began)
        status = 429 if is_refused else 200
        response = ModelResponse(status=status, headers=headers, ending=ENDING_WHOLE, duration=now() - began)
        return response, None if is_refused else Usage(input=size // 4, output=output)

    async def _work(self, seconds):
        self.at_once += 1
        self.worked += seconds
        self.peak = max(self.peak, self.at_once)
        async with self._slots:
            while self.shares and seconds > 1e-9:
                await asyncio.sleep(0.25)
                seconds -= 0.25 * min(1, self.slots / self.at_once)
            await asyncio.sleep(max(seconds, 0))
        self.at_once -= 1


@dataclass
class Work:
    attempts: int
    # Given a source of chance and the attempt's index: a request's bytes, seconds and output tokens.
    request: Callable[[random.Random, int], tuple[int, float, int]]
    steps: int = 1
    judged: bool = False
    # With another key, the judge stands for another process that shares the allowance.
    judge_key: str = ""
    timeout: float = 600.0
    remembered: int = 0
    # The agent's own semaphore, and the seconds before its first attempts can ask anything.
    own_limit: int = 10**6
    imports: float = 0.0


@dataclass
class Outcome:
    seconds: float
    widest: int
    errors: list[GaveUp]
    concurrency: Concurrency


def simulate(vendor, work, seed=0):
    vendor.random.seed(seed)
    return virtually(_run(vendor, work, random.Random(seed)))


async def _run(vendor, work, chance):
    concurrency = Concurrency(START, MOST_AT_ONCE, work.timeout)
    concurrency.remember(work.remembered, is_same_code=True)
    experiment = ExperimentPacing(concurrency, lambda *_: None)
    outcome, judge = Outcome(0.0, 0, [], concurrency), Caller()
    todo = [[work.request(chance, n) for _ in range(work.steps)] for n in range(work.attempts)][::-1]
    width, own_limit = START, asyncio.Semaphore(work.own_limit)

    async def attempt(pacing, steps):
        began = now()
        await asyncio.sleep(max(0.01, work.imports - began))
        await own_limit.acquire()
        try:
            for step in steps:
                request, permit = ModelRequest(url=URL, body=bytes(step[0])), None
                while True:
                    permit = await pacing.admit(request, "model", permit)
                    if not permit.end(*await vendor.answer(*step)):
                        break
            if work.judged:
                await ask(vendor, *steps[0], model="judge", key=work.judge_key, caller=judge)
        except GaveUp as error:
            outcome.errors.append(error)
        own_limit.release()
        pacing.close(now(), now() - began)
        outcome.seconds = now()
        fill()

    def fill():
        while todo and experiment.running < width:
            tasks.create_task(attempt(AttemptPacing(experiment, now()), todo.pop()))
        outcome.widest = max(outcome.widest, experiment.running)

    async with asyncio.TaskGroup() as tasks:
        while todo or experiment.running:
            width = experiment.width(now(), host_is_short=False)
            fill()
            await asyncio.sleep(TICK)
    return outcome


async def ask(vendor, size=400, seconds=1.0, output=10, *, model="model", key="", **options):
    """Gets one answer as the judge does."""
    permit = None
    while True:
        permit = await pace_of(URL, key).admit(model, size, earlier=permit, **options)
        response, usage = await vendor.answer(size, seconds, output)
        rejection = None if usage else classify(response.status, response.headers, b"")
        if not permit.end(response.status, response.headers, rejection, usage):
            return
