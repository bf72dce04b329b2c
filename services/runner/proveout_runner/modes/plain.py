"""`proveout run`: reuses the attempts that the store can supply, and has the agents make the rest."""

import asyncio
from collections.abc import Callable, Sequence

from proveout_protos.runner_pb2 import RunEvent
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.attempt.supervision import AttemptInputs, SupervisedAttempt
from proveout_runner.plan.acceptance import Records
from proveout_runner.plan.originals import files_of
from proveout_runner.plan.planner import (
    Planned,
    estimate,
    forecast,
    keep_ungraded_turns,
    note_regradable,
    plan_experiment,
)
from proveout_runner.plan.reuse import reuse_is_off
from proveout_runner.plan.servers import unvouched
from proveout_runner.run.mode import Mode
from proveout_runner.run.planning import Prepared, find_question
from proveout_runner.store.answers import Answers, has_answers


class PlainMode(Mode):
    def __init__(self, make_agent: Callable[[AgentContext], Agent]) -> None:
        self._make_agent = make_agent
        # By experiment id. Empty until it has planned.
        self._plans: dict[str, Planned] = {}
        # The answer to its question, once it has asked one.
        self._keeps: asyncio.Future[bool] | None = None
        # As FinishGrading takes it.
        self._replayed: dict[tuple[str, str], bool] = {}
        self._answers: Answers | None = None
        # The experiments whose stored answers this run replaces.
        self._drawn_anew: set[str] = set()

    async def plan(self, prepared: Prepared) -> Sequence[Planned]:
        records = await prepared.read_records()
        plans = await _plan(prepared, records)
        if kept := await self._ask(prepared, records, plans):
            plans = await _plan(prepared, kept)
        self._plans = {planned.scope.spec.id: planned for planned in plans}
        options = prepared.request.options
        for name in self._plans if options.force or options.rerun else ():
            if await prepared.store.query(has_answers, name):
                self._drawn_anew.add(name)
        return plans

    def answer(self, *, keep: bool) -> None:
        if self._keeps is None:
            super().answer(keep=keep)
        elif not self._keeps.done():
            self._keeps.set_result(keep)

    def attempt(self, inputs: AttemptInputs) -> SupervisedAttempt:
        ticket = inputs.ticket
        planned, place = self._plans[ticket.experiment], ticket[1:]
        target = planned.targets[ticket.eval]
        if original := planned.originals.get(place):
            from proveout_runner.run.replay.attempts import FinishGrading

            attempt: SupervisedAttempt = FinishGrading(
                inputs, target, original, self._make_agent, self._replayed
            )
        else:
            attempt = SupervisedAttempt(inputs, target, self._make_agent)
            attempt.redraws = planned.redraws.get(place, 0)
        attempt.answers = self._answers = self._answers or Answers(inputs.store, inputs.run_context.run)
        if ticket.experiment in self._drawn_anew and not original:
            self._answers.forget(ticket)
        return attempt

    async def _ask(
        self, prepared: Prepared, records: Sequence[Records], plans: Sequence[Planned]
    ) -> list[Records] | None:
        """Asks whether to keep results across an upgrade or a new limit. If so, returns the new records."""
        options = prepared.request.options
        if not options.ask or options.dry_run or reuse_is_off(options):
            return None
        if not (found := await find_question(records, plans, prepared)):
            return None
        question, pending = found
        self._keeps = asyncio.get_running_loop().create_future()
        prepared.feed.publish(RunEvent(question=question))
        if not await self._keeps:
            return None
        return [await each.accept(question.changes, prepared.store, prepared.workers) for each in pending]


async def _plan(prepared: Prepared, experiments: Sequence[Records]) -> list[Planned]:
    options, workers, plans = prepared.request.options, prepared.workers, []
    for scope, records in zip(prepared.scopes, experiments, strict=True):
        servers = await prepared.store.query(unvouched, scope.spec.id, scope.spec.agent, records.history)
        rule = records.rule(rerun=options.rerun, unvouched=servers)
        plans.append(planned := plan_experiment(scope, rule, options))
        if records.history and not reuse_is_off(options):
            await workers.digest(files_of(planned.rule, planned.todo))
            keep_ungraded_turns(planned)
            note_regradable(planned)
        forecast(planned)
        if scope.budget is not None and planned.todo:
            await workers.digest(key for _, stored in records.selected() for key in stored.attempt.prices)
            planned.estimate = estimate(planned)
    return plans
