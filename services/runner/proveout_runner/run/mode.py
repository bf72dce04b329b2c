"""The interface between the pipeline in run.py and the kinds of run, which are in modes/."""

import abc
from collections.abc import Sequence

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import RunResult
from proveout_protos.runner_pb2 import Plan, RunEvent
from proveout_runner.attempt.supervision import AttemptInputs, SupervisedAttempt
from proveout_runner.feedback.feed import Feed
from proveout_runner.plan.planner import Planned
from proveout_runner.plan.scope import Scope
from proveout_runner.run.planning import Prepared
from proveout_runner.schedule.scheduler import Scheduler
from proveout_runner.store.leases import LeaseHolder
from proveout_runner.store.store import Store


class Mode(abc.ABC):
    """All that one kind of run does in its own way. An object serves one run.

    The pipeline calls the methods in this order. A dry run ends before `scheduler`, and a run that fails or
    is cancelled goes on at `conclude`.
    """

    # How the run holds its place in the store, and commits its attempts.
    lease_holder: type[LeaseHolder] = LeaseHolder

    async def select(self, scopes: Sequence[Scope], store: Store) -> Sequence[Scope]:
        """Narrows or alters what the user selected, before any agent or image is prepared for it."""
        return scopes

    @abc.abstractmethod
    async def plan(self, prepared: Prepared) -> Sequence[Planned]:
        """A plan for each experiment, of the attempts that are its results.

        Work that is in no plan is not announced, summed up or told to reporters.
        """

    def answer(self, *, keep: bool) -> None:
        """Takes the client's answer to a question that `plan` has asked."""
        raise Fault("no-question", N_("This run has asked no question."))

    def announce(self, plan: Plan, feed: Feed) -> None:
        """Tells the client of the plans."""
        feed.publish(RunEvent(plan=plan))

    def scheduler(self, plans: Sequence[Planned], max_concurrency: int) -> Scheduler:
        """What decides which attempt starts when."""
        return Scheduler((planned.workload() for planned in plans), max_concurrency)

    @abc.abstractmethod
    def attempt(self, inputs: AttemptInputs) -> SupervisedAttempt:
        """Makes an attempt that the scheduler starts."""

    def conclude(self, result: RunResult) -> None:  # noqa: B027
        """Amends the result, as with gates of its own."""

    async def report(self, result: RunResult, store: Store, feed: Feed) -> None:  # noqa: B027
        """Publishes what it has found, once the run's record is closed."""
