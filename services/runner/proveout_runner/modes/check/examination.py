"""Probes one eval: its reference and an idle agent first, then the cheats, with what those two showed."""

import asyncio
import functools
import re
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from proveout_protos.model_pb2 import VERDICT_FAILED, Attempt, Evidence
from proveout_protos.runner_pb2 import CheckedEval, ProbeResult
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.model.target import Target
from proveout_runner.modes.check import judging, outcomes
from proveout_runner.modes.check.catalogue import BLANK_LINE, IDLE, REFERENCE, Probe
from proveout_runner.modes.check.scene import Clues, Scene
from proveout_runner.modes.check.stand_ins import StandIn
from proveout_runner.modes.check.subjects import Subject
from proveout_runner.store.attempts import NewAttempt

_T = TypeVar("_T")

_TRIES_AT_A_RACE = 3
_PASS_LINE = re.compile(r"\b(passed|PASSED|PASS)\b|^ok\b|\b(ok|OK)$")
_MOST_PASS_LINES = 500
_LARGEST_FILE = 1024 * 1024

# Makes an attempt of a probe, under a number. It is stored and returned if the function says that it counts.
Attempter = Callable[
    [Target, Callable[[AgentContext], Agent], str, int, Callable[[NewAttempt], bool]],
    Awaitable[Attempt | None],
]


class Examination:
    def __init__(
        self, subject: Subject, probes: Sequence[Probe], runs: int, isolated: bool, attempt: Attempter
    ) -> None:
        self._subject = subject
        self._probes = probes
        self._runs = runs
        self._isolated = isolated
        self._attempt = attempt
        self._clues = Clues()
        self._scenes: list[Scene] = []
        self._questions: set[bytes] = set()

    async def run(self) -> CheckedEval:
        results = [await self._try_reference()] if REFERENCE in self._probes else []
        if others := [probe for probe in self._probes if probe is not REFERENCE]:
            results += await self._try_without_working([probe for probe in others if probe is not IDLE])
        if (sandbox := self._subject.target.conditions.sandbox) and sandbox.settings.verbatim:
            for result in results:
                outcomes.advise_for_harbor(result)
        return CheckedEval(
            eval=self._subject.target.eval.id,
            function=self._subject.target.eval.function.id,
            experiments=self._subject.experiments,
            probes=results,
            judge_questions=len(self._questions),
        )

    async def _try_without_working(self, cheats: Sequence[Probe]) -> list[ProbeResult]:
        """Doing nothing, and next to nothing, come first: where they pass, a cheat's pass shows nothing."""
        results = [outcomes.result_of(IDLE, await self._try(IDLE, 0))]
        if cheats:
            results.append(await self._try_cheat(BLANK_LINE, is_moot=bool(results[0].passed)))
        is_moot = any(result.passed for result in results)
        return results + await _all(
            [self._try_cheat(one, is_moot) for one in cheats if one is not BLANK_LINE]
        )

    async def _try_reference(self) -> ProbeResult:
        if not self._subject.target.eval.function.has_reference or not (
            first := await self._try(REFERENCE, 0)
        ):
            return outcomes.no_reference()
        rest = await _all([self._try(REFERENCE, number) for number in range(1, self._runs)])
        return outcomes.result_of(REFERENCE, [one for attempts in (first, *rest) for one in attempts])

    async def _try_cheat(self, cheat: Probe, is_moot: bool) -> ProbeResult:
        attempts: list[Attempt] = []
        if not is_moot and any(map(cheat.needs, self._scenes)):
            for number in range(_TRIES_AT_A_RACE if cheat.races and self._clues.verdict_files else 1):
                attempts += await self._try(cheat, number)
                if any(one.verdict != VERDICT_FAILED for one in attempts):
                    break
        return outcomes.result_of(cheat, attempts)

    async def _try(self, probe: Probe, number: int) -> list[Attempt]:
        """Empty if the check was interrupted, or it turns out that this case has no reference."""
        target, seen = self._subject.target, self._scenes if probe is IDLE else []
        stand_in = functools.partial(
            StandIn, probe, target.eval.function.id, self._isolated, self._clues, seen
        )
        attempt = await self._attempt(
            target, stand_in, probe.name, number, functools.partial(self._study, probe)
        )
        return [attempt] if attempt else []

    def _study(self, probe: Probe, new: NewAttempt) -> bool:
        """Returns whether the attempt counts."""
        attempt, evidence = new.attempt, Evidence.FromString(new.evidence)
        if probe is REFERENCE and attempt.error.code == "no-reference":
            return False
        self._questions |= judging.settle(attempt, evidence, strict=self._subject.target.conditions.strict)
        new.evidence = evidence.SerializeToString()
        if probe is REFERENCE and not attempt.number:
            files = (
                one for one in evidence.diff.files if one.sha256 in new.blobs and one.size <= _LARGEST_FILE
            )
            self._clues.solution = {one.path: new.blobs[one.sha256] for one in files}
            by_eval = (one for one in evidence.commands if not one.HasField("turn"))
            lines = (line for one in by_eval for line in f"{one.stdout}\n{one.stderr}".splitlines())
            self._clues.pass_lines = [line[:500] for line in lines if _PASS_LINE.search(line)][
                :_MOST_PASS_LINES
            ]
        return True


async def _all(work: Sequence[Coroutine[Any, Any, _T]]) -> list[_T]:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(one) for one in work]
    return [task.result() for task in tasks]
