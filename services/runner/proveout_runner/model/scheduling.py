"""What the scheduler is told (events) and what it orders (actions)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from proveout_runner.model.budget import Budget, Spending

# An experiment and an eval.
PairId = tuple[str, str]


class Ticket(NamedTuple):
    """Names one attempt of a run."""

    experiment: str
    eval: str
    number: int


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


class Halt(Enum):
    EVAL = "eval"
    EXPERIMENT = "experiment"


# Events.


@dataclass(slots=True)
class Granted:
    """A Claim succeeded."""

    ticket: Ticket
    # The pair's attempts that another run has stored meanwhile: number → whether it passed, or None
    # if its error says nothing of the agent.
    reusable: Mapping[int, bool | None]
    # On the experiment, by the other runs of this one's group.
    spent_by_others: Spending | None = None


@dataclass(slots=True)
class Denied:
    """A Claim failed: another run has the pair's lease or, if not, the experiment's slots or budget."""

    ticket: Ticket
    leased: bool


@dataclass(slots=True)
class Polled:
    """A look at the store, taken without a lease."""

    # The pairs that other runs hold now.
    leased: Collection[PairId]
    # Of pairs that were awaited and have been let go: as in Granted.
    reusable: Mapping[PairId, Mapping[int, bool | None]]


@dataclass(slots=True)
class SetupEnded:
    experiment: str
    failed: bool


@dataclass(slots=True)
class TeardownEnded:
    experiment: str


@dataclass(slots=True)
class Paused:
    """The attempt is backing off, and needs no slot."""

    ticket: Ticket


@dataclass(slots=True)
class Rested:
    """Its back-off is over. It waits for Resume."""

    ticket: Ticket


@dataclass(slots=True)
class Finished:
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


@dataclass(slots=True)
class Abandoned:
    """The attempt ended on a Cancel, with no verdict."""

    ticket: Ticket
    cost: float | None = None


@dataclass(slots=True)
class Committed:
    ticket: Ticket


@dataclass(slots=True)
class Refused:
    """The store did not take a Commit: the lease was lost, or the store failed."""

    ticket: Ticket


@dataclass(slots=True)
class Interrupted:
    pass


Event = (
    Granted
    | Denied
    | Polled
    | SetupEnded
    | TeardownEnded
    | Paused
    | Rested
    | Finished
    | Abandoned
    | Committed
    | Refused
    | Interrupted
)

# Actions. The store must see Claim, Spend, Commit, FreeSlot and Release in the order given, and answer so.


@dataclass(slots=True)
class Claim:
    """Take or confirm the pair's lease and, under a limit or a group's budget, a slot of the experiment."""

    ticket: Ticket
    slots: int | None
    budget: Budget | None = None


@dataclass(slots=True)
class Spend:
    """All that this run has spent on the experiment, for the other runs of its group."""

    experiment: str
    total: Spending


@dataclass(slots=True)
class FreeSlot:
    ticket: Ticket


@dataclass(slots=True)
class Release:
    experiment: str
    eval: str


@dataclass(slots=True)
class Commit:
    ticket: Ticket


@dataclass(slots=True)
class Start:
    ticket: Ticket


@dataclass(slots=True)
class Resume:
    ticket: Ticket


@dataclass(slots=True)
class Cancel:
    """Answered by Abandoned, or by Finished if the attempt got there first."""

    ticket: Ticket


@dataclass(slots=True)
class RunSetup:
    experiment: str


@dataclass(slots=True)
class RunTeardown:
    experiment: str


@dataclass(slots=True)
class Announce:
    """The attempt is in the store, so its verdict may be told."""

    ticket: Ticket


@dataclass(slots=True)
class Reuse:
    ticket: Ticket


@dataclass(slots=True)
class Requeue:
    """A started attempt left no result, and is queued again."""

    ticket: Ticket


@dataclass(slots=True)
class Skip:
    """This many queued attempts will never start."""

    experiment: str
    count: int
    reason: SkipReason


@dataclass(slots=True)
class Elsewhere:
    """This many queued attempts now wait for another run; if negative, no longer."""

    experiment: str
    count: int


@dataclass(slots=True)
class Starved:
    """Whether the experiment waits for slots, or for a part of its budget, that other runs hold."""

    experiment: str
    waiting: bool


@dataclass(slots=True)
class Warn:
    code: str
    key: str
    message: str


Action = (
    Claim
    | Spend
    | FreeSlot
    | Release
    | Commit
    | Start
    | Resume
    | Cancel
    | RunSetup
    | RunTeardown
    | Announce
    | Reuse
    | Requeue
    | Skip
    | Elsewhere
    | Starved
    | Warn
)
