"""The scheduler's vocabulary: its work and budgets, what it is told (events) and what it orders (actions)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

# Sums of floats fall just short: eight times 0.1 must spend a budget of 0.8.
ROUNDING = 1e-9
# After this many attempts with no cost, and none with one, a budget holds nothing back.
MOST_UNPRICED = 3
# With no estimate, this many may be in flight, and as many more for each that has ended.
_FIRST_WAVE = 2
# The most attempts that a run widens to by itself.
MOST_AT_ONCE = 256


# An experiment and an eval.
PairId = tuple[str, str]


class Ticket(NamedTuple):
    """Names one attempt of a run."""

    experiment: str
    eval: str
    number: int


class Spending(NamedTuple):
    """What the attempts of one experiment that have ended cost."""

    dollars: float = 0.0
    # How many showed what an attempt costs, and how many came to their end with no cost to show.
    priced: int = 0
    unpriced: int = 0

    def plus(self, other: "Spending") -> "Spending":
        return Spending(
            self.dollars + other.dollars, self.priced + other.priced, self.unpriced + other.unpriced
        )


class Budget(NamedTuple):
    """The most that one experiment may spend. It counts the attempts in flight too."""

    dollars: float
    # The cost of one attempt, going by stored ones that were made under the same conditions.
    estimate: float | None = None

    def is_spent(self, dollars: float) -> bool:
        return dollars >= self.dollars - ROUNDING

    def has_room(self, spending: Spending, in_flight: int) -> bool:
        """Whether something will be left once the attempts in flight have cost what is expected."""
        if not spending.priced and spending.unpriced >= MOST_UNPRICED:
            return True
        # Little by little, since the first to end are the quickest, and so often the cheapest.
        ended = spending.priced and spending.priced + spending.unpriced
        if self.estimate is None and in_flight >= _FIRST_WAVE * (1 + ended):
            return False
        mean = spending.dollars / spending.priced if spending.priced else 0.0
        return not self.is_spent(spending.dollars + in_flight * max(mean, self.estimate or 0.0))


@dataclass(frozen=True, slots=True)
class Workload:
    """One experiment's attempts that the store cannot supply, and its rules."""

    experiment: str
    # Attempt numbers by eval, in the order to take them.
    todo: Mapping[str, Sequence[int]]
    max_concurrency: int | None = None
    budget: float | None = None
    early_exit: bool = False
    has_hooks: bool = False
    # As in Budget.
    estimate: float | None = None


class SkipReason(Enum):
    EARLY_EXIT = "early exit"
    FAIL_FAST = "fail-fast"
    BUDGET = "budget"
    HALT = "halt"
    INTERRUPT = "interrupt"
    DECIDED = "decided"


class Limit(Enum):
    """What keeps an experiment from running more attempts at once."""

    RATE = "rate-limit"
    QUEUE = "server-queues"
    ERRORS = "server-errors"
    HOST = "host"
    AGENT = "agent"
    EVIDENCE = "evidence"
    MOST = "most"
    SETTING = "max-concurrency"
    FILES = "open-files"
    BUDGET = "budget"
    EARLY_EXIT = "may-not-be-needed"
    SANDBOX = "sandbox"
    BACKEND = "backend"
    UNSEEN = "unseen"


class Halt(Enum):
    """How much other work an attempt's error stops."""

    EVAL = "eval"
    EXPERIMENT = "experiment"


class Event:
    """What the scheduler is told."""

    __slots__ = ()


class Action:
    """What the scheduler orders.

    The store must see Claim, Spend, Commit, FreeSlot and Release in the order given, and answer so.
    """

    __slots__ = ()


@dataclass(slots=True)
class _OfAttempt:
    ticket: Ticket


@dataclass(slots=True)
class _OfExperiment:
    experiment: str


@dataclass(slots=True)
class Granted(Event):
    """A Claim succeeded."""

    ticket: Ticket
    # The pair's attempts that another run has stored meanwhile: number → whether it passed, or None
    # if its error says nothing of the agent.
    reusable: Mapping[int, bool | None]
    # On the experiment, by the other runs of this one's group.
    spent_by_others: Spending | None = None


@dataclass(slots=True)
class Denied(Event):
    """A Claim failed: another run has the pair's lease or, if not, the experiment's slots or budget."""

    ticket: Ticket
    leased: bool


@dataclass(slots=True)
class Polled(Event):
    """A look at the store, taken without a lease."""

    # The pairs that other runs hold now.
    leased: Collection[PairId]
    # Of pairs that were awaited and have been let go: as in Granted.
    reusable: Mapping[PairId, Mapping[int, bool | None]]


@dataclass(slots=True)
class SetupEnded(Event):
    experiment: str
    failed: bool


class TeardownEnded(_OfExperiment, Event):
    """The experiment's teardown has run."""


class Paused(_OfAttempt, Event):
    """The attempt is backing off, and needs no slot."""


class Rested(_OfAttempt, Event):
    """The attempt's back-off is over. It waits for Resume."""


@dataclass(slots=True)
class Finished(Event):
    """The attempt has a verdict, and has been torn down."""

    ticket: Ticket
    passed: bool = False
    cost: float | None = None
    reached_agent: bool = False
    error_code: str = ""
    error_message: str = ""
    halt: Halt | None = None
    skipped: bool = False
    # Its error is, or may be, the agent's doing, and counts like a failure.
    is_outcome: bool = False
    # Its turns were stored ones.
    is_replay: bool = False
    # What its recalled requests once cost, which is not in `cost`.
    recalled_cost: float = 0.0


@dataclass(slots=True)
class Abandoned(Event):
    """The attempt ended on a Cancel, with no verdict."""

    ticket: Ticket
    cost: float | None = None


class Committed(_OfAttempt, Event):
    """The store has taken a Commit."""


class Refused(_OfAttempt, Event):
    """The store did not take a Commit: the lease was lost, or the store failed."""


@dataclass(slots=True)
class Widened(Event):
    """The experiment has this many slots of its own from now on. With 0, it shares the run's again."""

    experiment: str
    slots: int


@dataclass(slots=True)
class Interrupted(Event):
    """The run is cancelled."""


@dataclass(slots=True)
class Claim(Action):
    """Take or confirm the pair's lease and, under a limit or a group's budget, a slot of the experiment."""

    ticket: Ticket
    slots: int | None
    budget: Budget | None = None


@dataclass(slots=True)
class Spend(Action):
    """Tell the other runs of the group all that this run has spent on the experiment."""

    experiment: str
    total: Spending


class FreeSlot(_OfAttempt, Action):
    """Give up the slot that the attempt's Claim took."""


@dataclass(slots=True)
class Release(Action):
    """Give the pair's lease up."""

    experiment: str
    eval: str


class Commit(_OfAttempt, Action):
    """Store the attempt. Answered by Committed or Refused."""


class Start(_OfAttempt, Action):
    """Start the attempt."""


class Resume(_OfAttempt, Action):
    """Let an attempt that has rested go on."""


class Cancel(_OfAttempt, Action):
    """Stop the attempt. Answered by Abandoned, or by Finished if the attempt got there first."""


class RunSetup(_OfExperiment, Action):
    """Run the experiment's setup. Answered by SetupEnded."""


class RunTeardown(_OfExperiment, Action):
    """Run the experiment's teardown. Answered by TeardownEnded."""


class Announce(_OfAttempt, Action):
    """The attempt is in the store, so its verdict may be told."""


class Reuse(_OfAttempt, Action):
    """Count the attempt as done, since another run has stored it."""


class Requeue(_OfAttempt, Action):
    """A started attempt left no result, and is queued again."""


@dataclass(slots=True)
class Skip(Action):
    """This many queued attempts will never start."""

    experiment: str
    count: int
    reason: SkipReason


@dataclass(slots=True)
class Elsewhere(Action):
    """This many queued attempts now wait for another run; if negative, no longer."""

    experiment: str
    count: int


@dataclass(slots=True)
class Starved(Action):
    """Whether the experiment waits for slots, or for a part of its budget, that other runs hold."""

    experiment: str
    waiting: bool


@dataclass(slots=True)
class Warn(Action):
    code: str
    key: str
    message: str
