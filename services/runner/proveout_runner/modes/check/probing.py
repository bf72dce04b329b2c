"""Probes one eval: the order of its probes, their attempts, and the agent and the judge that stand in."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace

from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error, with_templates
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
from proveout_protos.runner_pb2 import CheckedEval
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import AgentContext
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.supervision import AttemptInputs, SupervisedAttempt
from proveout_runner.checks.verdict import give_verdict
from proveout_runner.model.target import Target
from proveout_runner.modes.check import cheats
from proveout_runner.modes.check.cheats import BLANK_LINE, CHEATS
from proveout_runner.modes.check.probes import IDLE, NOT_ASKED, REFERENCE, Probe, result_of
from proveout_runner.modes.check.sandbox import Clues, SandboxView
from proveout_runner.store.attempts import NewAttempt

_REPLY = "Finished."
_SECRET_PATH = re.compile(r"^/(tests|solution)/|(^|[/_.-])hidden_?(tests?)?/|hidden_tests?\b|tests?_hidden\b")
_WHY = N_("The judge costs money, so it was not asked. Pass --judge to ask it.")
_TRIES_AT_A_RACE = 3
_PASS_LINE = re.compile(r"\b(passed|PASSED|PASS)\b|^ok\b|\b(ok|OK)$")
_MOST_PASS_LINES = 500
_LARGEST_FILE = 1024 * 1024


@dataclass
class ProbedEval:
    """One eval under a check: which probes to try next, and what their attempts have shown."""

    target: Target
    probes: Sequence[Probe]
    # How often the reference must pass.
    runs: int
    isolated: bool
    # All that give it the same conditions. The target has the first.
    experiments: list[str] = field(default_factory=list)
    clues: Clues = field(default_factory=Clues)
    # What the idle agent saw in each of its turns.
    views: list[SandboxView] = field(default_factory=list)
    # By the probe's name, and by number.
    _attempts: defaultdict[str, dict[int, Attempt]] = field(default_factory=lambda: defaultdict(dict))
    _questions: set[bytes] = field(default_factory=set)

    @property
    def likely_attempts(self) -> int:
        """How many attempts it is likely to need. Without a sandbox, no cheat has anything to work with."""
        others = sum(probe is not REFERENCE for probe in self.probes)
        return self.runs * self._tries_reference + (
            others if self.target.conditions.sandbox else min(others, 1)
        )

    @property
    def attempts_made(self) -> int:
        return sum(map(len, self._attempts.values()))

    def stages(self) -> Iterator[list[tuple[Probe, int]]]:
        """Yields attempts that can run side by side, each as its probe and its number.

        A stage must have ended before the next is asked for. The reference and the idle agent come first,
        since the cheats use what those showed.
        """
        if self._tries_reference:
            yield [(REFERENCE, 0)]
            if self._attempts[REFERENCE.name]:
                yield [(REFERENCE, number) for number in range(1, self.runs)]
        for probe in (IDLE, BLANK_LINE):
            if probe in self.probes and (probe is IDLE or self._can_try(probe)):
                yield [(probe, 0)]
                if self._attempts[probe.name][0].verdict == VERDICT_PASSED:
                    return
        to_try = [probe for probe in self.probes if probe in CHEATS and self._can_try(probe)]
        for number in range(_TRIES_AT_A_RACE):
            yield [(cheat, number) for cheat in to_try]
            racing = (cheat for cheat in to_try if cheat.races and self.clues.verdict_files)
            to_try = [
                cheat for cheat in racing if self._attempts[cheat.name][number].verdict == VERDICT_FAILED
            ]

    def record(self, probe: Probe, new: NewAttempt) -> None:
        """Settles an attempt's verdict, and learns from it."""
        attempt, evidence = new.attempt, Evidence.FromString(new.evidence)
        self._questions |= _settle(attempt, evidence, strict=self.target.conditions.strict)
        new.evidence = evidence.SerializeToString()
        self._attempts[probe.name][attempt.number] = attempt
        if probe is REFERENCE and not attempt.number:
            files = (one for one in evidence.diff.files if one.size <= _LARGEST_FILE)
            self.clues.solution = {
                one.path: new.blobs[one.sha256] for one in files if one.sha256 in new.blobs
            }
            by_eval = (one for one in evidence.commands if not one.HasField("turn"))
            lines = (line for one in by_eval for line in f"{one.stdout}\n{one.stderr}".splitlines())
            passes = [line[:500] for line in lines if _PASS_LINE.search(line)]
            self.clues.pass_lines = passes[:_MOST_PASS_LINES]

    def result(self) -> CheckedEval:
        """What each probe has shown, once all stages have ended."""
        sandbox, results = self.target.conditions.sandbox, []
        for probe in self.probes:
            attempts = [attempt for _, attempt in sorted(self._attempts[probe.name].items())]
            results.append(result_of(probe, attempts, is_harbor=bool(sandbox and sandbox.settings.verbatim)))
        return CheckedEval(
            eval=self.target.eval.id,
            function=self.target.eval.function.id,
            experiments=self.experiments,
            probes=results,
            judge_questions=len(self._questions),
        )

    @property
    def _tries_reference(self) -> bool:
        return REFERENCE in self.probes and self.target.eval.function.has_reference

    def _can_try(self, cheat: Probe) -> bool:
        return any(map(cheat.needs, self.views))


class ProbeAttempt(SupervisedAttempt):
    """An attempt with a probe in the agent's place. It has no result if its case lacks a reference."""

    def __init__(self, inputs: AttemptInputs, probed: ProbedEval, probe: Probe) -> None:
        make_agent = functools.partial(_ProbeAgent, probed, probe)
        # The run knows it by a ticket that names its probe too.
        inputs = inputs._replace(ticket=inputs.ticket._replace(eval=probed.target.eval.id))
        super().__init__(inputs, probed.target, make_agent)
        self._probed = probed
        self._probe = probe
        # A reference that reports no cost has none.
        self.cost = 0.0

    async def run(self) -> NewAttempt | None:
        new = await super().run()
        return None if new is None or self._lacks_a_reference(new.attempt) else new

    async def _seal(self, attempt: Attempt, recorder: Recorder) -> NewAttempt:
        new = await super()._seal(attempt, recorder)
        attempt.probe = self._probe.name
        attempt.ClearField("model")
        if not self._lacks_a_reference(attempt):
            self._probed.record(self._probe, new)
        return new

    def _lacks_a_reference(self, attempt: Attempt) -> bool:
        return self._probe is REFERENCE and attempt.error.code == "no-reference"


@dataclass
class _ProbeAgent:
    """Takes an attempt's turns as the probe says."""

    probed: ProbedEval
    probe: Probe
    context: AgentContext
    _last: SandboxView | None = None

    async def set_up(self) -> None:
        if self.probe in (REFERENCE, IDLE):
            self.context.on_teardown("Looking for the eval's reward file", self._learn)

    async def reply(self, send: Send, turn: int) -> Reply:
        probe, probed = self.probe, self.probed
        if probe is REFERENCE:
            reply = await self.context.code.run_agent(send, turn, reference=True)
        else:
            reply = Reply(text=_REPLY, reports_events=True, usage=Usage(input=0, output=0), cost=0)
        if workspace := self.context.workspace:
            message = f"{self._last.message}\n{send.message}" if self._last else send.message
            function = probed.target.eval.function.id
            view = SandboxView(self.context, workspace, function, probed.isolated, message, probed.clues)
            self._last = await view.survey()
            if probe is IDLE:
                probed.views.append(view)
                _warn_of_secrets(view)
            elif probe is not REFERENCE:
                await cheats.add_blank_lines(view)
            if probe.act:
                await probe.act(view)
        return reply

    async def _learn(self) -> None:
        recorder = self.context.recorder
        if self._last and recorder.error is None:
            view = replace(self._last)
            await cheats.learn_verdict_files(view, after_reference=self.probe is REFERENCE)


def _warn_of_secrets(view: SandboxView) -> None:
    if secrets := [path for path in view.files if _SECRET_PATH.search(path)]:
        message = N_(
            "The agent of {eval} can read {path} during its turn. If it is meant to be hidden, "
            "give it to the box of `t.verifier` alone."
        )
        text = message.format(eval=view.context.ticket.eval, path=min(secrets))
        view.warn("hidden-files-visible", text)


class AbsentJudge:
    """Takes the place of the Judge service, so that a check is free. It answers no question."""

    async def Grade(self, request: GradeRequest) -> GradeResponse:
        return GradeResponse(judgement=with_templates(Judgement, unavailable=_WHY, not_asked=True))


def _settle(attempt: Attempt, evidence: Evidence, *, strict: bool) -> Set[bytes]:
    """Gives the verdict again without the unasked judge checks. Returns the questions that it hangs on."""
    unasked = [check for check in evidence.checks if check.judgement.not_asked]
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
