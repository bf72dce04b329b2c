"""Probes one eval: its reference and an idle agent first, then the cheats, with what those two showed."""

import asyncio
import dataclasses
import functools
import re
from collections.abc import Awaitable, Callable, Coroutine, Sequence, Set
from typing import Any, TypeVar

from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error
from proveout_protos.judge_pb2 import GradeRequest, GradeResponse
from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    Attempt,
    Evidence,
    Judgement,
    Reply,
    Usage,
)
from proveout_protos.runner_pb2 import CheckedEval, ProbeResult
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.checks.verdict import give_verdict
from proveout_runner.model.target import Target
from proveout_runner.modes.check import cheats
from proveout_runner.modes.check import cheats as verdict_files
from proveout_runner.modes.check import probes as outcomes
from proveout_runner.modes.check.probes import BLANK_LINE, IDLE, NOT_ASKED, REFERENCE, Probe
from proveout_runner.modes.check.sandbox import Clues, SandboxView
from proveout_runner.store.attempts import NewAttempt

_REPLY = "Finished."
_SECRET_PATH = re.compile(r"^/(tests|solution)/|(^|[/_.-])hidden_?(tests?)?/|hidden_tests?\b|tests?_hidden\b")


@dataclasses.dataclass(frozen=True, slots=True)
class Subject:
    # With the first of the experiments. It has no fingerprint, so nothing could ever reuse its attempts.
    target: Target
    experiments: list[str]


class StandIn:
    def __init__(
        self,
        probe: Probe,
        function: str,
        isolated: bool,
        clues: Clues,
        seen: list[SandboxView],
        context: AgentContext,
    ) -> None:
        """The view of each turn is added to `seen`."""
        self._probe = probe
        self._function = function
        self._isolated = isolated
        self._clues = clues
        self._seen = seen
        self._context = context
        self._last: SandboxView | None = None

    async def set_up(self) -> None:
        if self._probe in (REFERENCE, IDLE):
            self._context.on_teardown("Looking for the eval's reward file", self._learn)

    async def reply(self, send: Send, turn: int) -> Reply:
        probe = self._probe
        if probe is REFERENCE:
            reply = await self._context.code.run_agent(send, turn, reference=True)
        else:
            reply = Reply(text=_REPLY, reports_events=True, usage=Usage(input=0, output=0), cost=0)
        if workspace := self._context.workspace:
            message = f"{self._last.message}\n{send.message}" if self._last else send.message
            view = SandboxView(self._context, workspace, self._function, self._isolated, message, self._clues)
            self._last = await view.survey()
            self._seen.append(view)
            if probe is IDLE:
                _warn_of_secrets(view)
            elif probe is not REFERENCE:
                await cheats.add_blank_lines(view)
            if probe.act:
                await probe.act(view)
        return reply

    async def _learn(self) -> None:
        recorder = self._context.recorder
        if self._last and recorder.error is None:
            view = dataclasses.replace(self._last)
            await verdict_files.learn_verdict_files(view, after_reference=self._probe is REFERENCE)


def _warn_of_secrets(view: SandboxView) -> None:
    if secrets := [path for path in view.files if _SECRET_PATH.search(path)]:
        message = N_(
            "The agent of {eval} can read {path} during its turn. If it is meant to be hidden, "
            "give it to the box of `t.verifier` alone."
        )
        text = message.format(eval=view.context.ticket.eval, path=min(secrets))
        view.warn("hidden-files-visible", text)


_WHY = N_("The judge costs money, so it was not asked. Pass --judge to ask it.")


class AbsentJudge:
    """Stands for the Judge service."""

    async def Grade(self, request: GradeRequest) -> GradeResponse:
        return GradeResponse(judgement=Judgement(unavailable=_WHY))


def settle(attempt: Attempt, evidence: Evidence, *, strict: bool) -> Set[bytes]:
    """Gives the verdict again without the judge's checks. Returns the questions that it still hangs on."""
    unasked = [check for check in evidence.checks if check.judgement.unavailable == _WHY]
    if not unasked or attempt.error.code not in ("", "check-unavailable", "no-checks"):
        return set()
    for check in unasked:
        check.optional = True
    attempt.ClearField("error")
    give_verdict(attempt, evidence, strict=strict, skipped=bool(attempt.skip_reason))
    attempt.ClearField("score")
    if attempt.error.code == "no-checks":
        # The judge's checks are the only ones, and none of them has failed.
        attempt.ClearField("error")
        attempt.verdict = VERDICT_PASSED
    gates = [check for check in unasked if strict or not check.soft]
    if attempt.verdict != VERDICT_PASSED or not gates:
        return set()
    attempt.verdict = VERDICT_ERRORED
    attempt.error.CopyFrom(new_error(NOT_ASKED, _WHY, phase="scoring", source=gates[0].source))
    return {check.judge.SerializeToString(deterministic=True) for check in unasked}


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
        self._views: list[SandboxView] = []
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
        if not is_moot and any(map(cheat.needs, self._views)):
            for number in range(_TRIES_AT_A_RACE if cheat.races and self._clues.verdict_files else 1):
                attempts += await self._try(cheat, number)
                if any(one.verdict != VERDICT_FAILED for one in attempts):
                    break
        return outcomes.result_of(cheat, attempts)

    async def _try(self, probe: Probe, number: int) -> list[Attempt]:
        """Empty if the check was interrupted, or it turns out that this case has no reference."""
        target, seen = self._subject.target, self._views if probe is IDLE else []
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
        self._questions |= settle(attempt, evidence, strict=self._subject.target.conditions.strict)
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
