"""What an attempt's turns used and cost, and the budget that stops it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from proveout_common.results.owners import owner_of
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error, new_warning
from proveout_protos.model_pb2 import (
    FAILURE_SCOPE_EXPERIMENT,
    OWNER_INFRASTRUCTURE,
    Attempt,
    Error,
    RecordedRequest,
    Reply,
    Turn,
    Usage,
)
from proveout_protos.requests_pb2 import ModelRequest
from proveout_runner.attempt.limits import Limits
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.masking import Masker
from proveout_runner.evidence.traces.router import AttemptTraces
from proveout_runner.model.agent_spec import OWN_CODE_KINDS
from proveout_runner.model.target import price_key, tokens_in
from proveout_runner.model_requests.path import ABANDONED

if TYPE_CHECKING:
    from proveout_runner.model_requests.metering import Entry, Metering, Totals
    from proveout_runner.model_requests.reading import Reading

# The kinds of agent that hold the key, and may get past its refusal or have a classifier overrule that.
_HOLD_THEIR_KEYS = ("function", "chat")


@dataclass(eq=False)
class Spending:
    """Gives an attempt's turns their usage, cost and events, from the agent's word or else from its requests.

    It is the `Account` of the attempt's `Requests`.
    """

    recorder: Recorder
    prices: PriceTable
    masker: Masker
    # The agent's, and the experiment's model.
    kind: str
    model: str
    budget: float | None
    limits: Limits
    # Hears that the budget is spent, or that the upstream will serve no attempt.
    abort: Callable[[Error], None]
    on_tokens: Callable[[int], None]
    # Why a request failed, if the infrastructure was at fault and none that began since has got further.
    outage: Error | None = None
    _outage_at: float = 0.0
    _metering: "Metering | None" = None
    # The models whose prices were looked up.
    _looked_up: set[str] = field(default_factory=set)
    # By turn: the usage and the cost that the agent gave itself, from when ours were laid over them.
    _own: dict[int, Reply] = field(default_factory=dict)
    _warned: bool = False

    def begin(self, request: ModelRequest) -> "Entry":
        return self._meter().begin(request, self.recorder.now())

    def refusal(self) -> Error | None:
        if (error := self.check()) or not self.limits.names:
            return error
        metering = self._meter()
        return self.limits.refusal(metering.total(), sum(one.under_way for one in metering.turns.values()))

    def end(self, entry: "Entry", reading: "Reading") -> None:
        self._meter().end(entry, reading)
        self._note(entry.recorded, is_free=reading.is_free)

    def outage_since(self, time: float) -> Error | None:
        return self.outage if self._outage_at >= time else None

    def saw(self, turn: Turn) -> bool:
        """Whether any model request of the turn was seen."""
        return self._totals(turn.index) is not None

    def end_turn(self, turn: Turn) -> None:
        """Completes a turn's reply, and holds the attempt to its budget."""
        self._complete(turn)
        if self.budget is None:
            return
        if not turn.reply.HasField("cost"):
            self._warn_of_no_cost((turn.reply.model or self.model) if _has_tokens(turn.reply.usage) else "")
        self.check()

    def check(self) -> Error | None:
        """Ends the attempt if its budget is spent, also by a turn under way, and returns that error."""
        if self.budget is None:
            return None
        replies = [turn.reply for turn in self.recorder.evidence.turns] or [Reply()]
        spent = sum(self._spent(index, reply) for index, reply in enumerate(replies))
        if spent < self.budget:
            return None
        message = N_("The attempt was stopped: it had spent ${spent}, and its attempt_budget is ${budget}.")
        figures = {"spent": f"{spent:.6g}", "budget": f"{self.budget:.6g}"}
        error = new_error("attempt-budget-spent", message.format(**figures))
        self.abort(error)
        return error

    def metered(self) -> Usage:
        """What the requests that were seen add up to."""
        return self._metering.total() if self._metering else Usage()

    def close(self) -> None:
        """Gives every turn its last figures: those that were cut short, or had late requests, too."""
        for turn in self.recorder.evidence.turns:
            if self._metering or not turn.reply.status:
                self._complete(turn)

    def add_spans(self, traces: AttemptTraces) -> None:
        """Gives the turns what their spans show, unless the agent's model requests were seen."""
        if self.recorder.evidence.spans and not self._metering:
            from proveout_runner.evidence.traces.replies import fill_in_replies

            def price(model: str, usage: Usage) -> float | None:
                return self._look_up(model or self.model, usage)

            fill_in_replies(self.recorder.evidence, traces.began, traces.turn_of, price)

    def note_prices(self, attempt: Attempt) -> None:
        """Records the prices that the cost rests on. They are among its reads if its verdict may, too."""
        recorder = self.recorder
        if self._metering:
            self._looked_up |= self._metering.models
        if not (self._looked_up or attempt.HasField("cost")):
            return
        if self.budget is not None or any(
            one.evidence.HasField("max_cost") for one in recorder.evidence.checks
        ):
            recorder.cost_counts = True
        if self._looked_up:
            # A price for the experiment's own name for the model would have come first.
            models = filter(None, {*self._looked_up, self.model})
            attempt.prices.update({price_key(model): self.prices.digest(model) for model in models})
            if recorder.cost_counts:
                recorder.reads |= attempt.prices

    def _meter(self) -> "Metering":
        if self._metering is None:
            from proveout_runner.model_requests.metering import Metering

            mask, is_observed = self.masker.text, self.kind in OWN_CODE_KINDS
            self._metering = Metering(
                self.recorder.evidence, self.prices, lambda text: mask(text) != text, reads_events=is_observed
            )
        return self._metering

    def _totals(self, turn: int) -> "Totals | None":
        return self._metering.turns.get(turn) if self._metering else None

    def _note(self, recorded: RecordedRequest, *, is_free: bool) -> None:
        """Acts on a request that has ended."""
        if (tokens := tokens_in(recorded.usage)) and not recorded.recalled:
            self.on_tokens(tokens)
        if not (is_free or recorded.HasField("cost")):
            if recorded.HasField("usage"):
                self._warn_of_no_cost(recorded.model)
            elif not recorded.HasField("error"):
                self._warn_of_no_cost("")
        error = Error(phase="agent.run")
        error.MergeFrom(recorded.error)
        if error.code and owner_of(error) == OWNER_INFRASTRUCTURE:
            self.outage, self._outage_at = error, self.recorder.now()
        elif error.code != ABANDONED and recorded.start >= self._outage_at:
            self.outage = None
        if error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT and self.kind not in _HOLD_THEIR_KEYS:
            self.abort(recorded.error)
        self.check()

    def _complete(self, turn: Turn) -> None:
        reply = turn.reply
        if doubts := self.recorder.doubts.get(turn.index):
            reply.MergeFrom(doubts)
        if (totals := self._totals(turn.index)) is None or reply.has_shared_sender:
            self._price_as_reported(reply)
            return
        if turn.index not in self._own:
            self._own[turn.index] = _figures(reply)
        own = self._own[turn.index]
        for name in ("usage", "cost", "cost_is_partial", "usage_is_partial", "model"):
            reply.ClearField(name)
        reply.MergeFrom(own)
        self._lay_over(reply, totals)
        if self.kind in OWN_CODE_KINDS and (reply.HasField("observed") or _is_silent(reply)):
            self._meter().give_events(turn)

    def _lay_over(self, reply: Reply, totals: "Totals") -> None:
        """Gives a reply the figures of its requests, where the agent's own do not come first."""
        metered = totals.usage
        # A program's transcript may leave out its subagents, but the gateway sees all that it asks.
        keeps_own = _has_tokens(reply.usage) and (self.kind == "function" or not _has_tokens(metered))
        is_the_same = tokens_in(reply.usage) == tokens_in(metered) and totals.cost is not None
        has_gap = bool(totals.under_way or reply.unseen_requests)
        if keeps_own:
            reply.seen_tokens = tokens_in(metered)
            if not reply.usage.HasField("requests") and not reply.unseen_requests:
                reply.usage.requests = metered.requests
        elif metered.requests:
            reply.usage.CopyFrom(metered)
            reply.usage_is_partial = totals.usage_is_partial or has_gap
        elif reply.limit_reached and not has_gap and not reply.HasField("cost"):
            # It was stopped at its first request.
            reply.usage.CopyFrom(Usage(input=0, output=0, requests=0))
            reply.cost = 0.0
        if reply.HasField("cost"):
            return
        if keeps_own and (reply.model or not is_the_same):
            self._price_as_reported(reply)
        if reply.HasField("cost"):
            return
        if totals.cost is not None:
            reply.cost = totals.cost
            reply.cost_is_partial = totals.cost_is_partial or (not is_the_same if keeps_own else has_gap)
        elif keeps_own:
            self._price_as_reported(reply)
        else:
            reply.model = totals.unpriced_model or reply.model

    def _price_as_reported(self, reply: Reply) -> None:
        if not reply.HasField("cost") and (cost := self._listed_cost(reply)) is not None:
            reply.cost = cost
            if not (reply.usage.HasField("input") and reply.usage.HasField("output")):
                reply.cost_is_partial = True

    def _spent(self, index: int, reply: Reply) -> float:
        """What a turn has cost. While it runs, the agent's own figure may be behind its requests."""
        if "cost" in reply.from_spans:
            # It came too late to stop the live attempt, so it must not stop a replay.
            return 0.0
        if self.kind == "function" and (own_figures := self._own.get(index)) and own_figures.HasField("cost"):
            return own_figures.cost
        totals = self._totals(index)
        if totals and _has_tokens(totals.usage) and (self.kind != "function" or index in self._own):
            return max(totals.cost or 0.0, reply.cost)
        own = reply.cost if reply.HasField("cost") else self._listed_cost(reply)
        return max(own or 0.0, (totals and totals.cost) or 0.0)

    def _look_up(self, model: str, usage: Usage) -> float | None:
        self._looked_up.add(model)
        return self.prices.cost(model, usage)

    def _listed_cost(self, reply: Reply) -> float | None:
        if "usage" in reply.from_spans:
            # Its requests were priced one by one, each as its own model.
            return None
        return self._look_up(reply.model or self.model, reply.usage) if _has_tokens(reply.usage) else None

    def _warn_of_no_cost(self, model: str) -> None:
        if self.budget is None or self._warned:
            return
        self._warned = True
        if model:
            message = N_(
                "attempt_budget cannot count the model {model}, which has no price. "
                "Give it one under [prices] in proveout.toml."
            ).format(model=model)
        else:
            message = N_(
                "attempt_budget cannot count an answer that came with no cost and no usage to price."
            )
        code = "attempt-budget-unenforceable"
        self.recorder.warn(new_warning(code, message, key=f"{code}:{model}"))


def _has_tokens(usage: Usage) -> bool:
    return any(field.name != "requests" for field, _ in usage.ListFields())


def _is_silent(reply: Reply) -> bool:
    return not (reply.reports_events or reply.events)


def _figures(reply: Reply) -> Reply:
    figures = Reply(model=reply.model, cost_is_partial=reply.cost_is_partial)
    if reply.HasField("usage"):
        figures.usage.CopyFrom(reply.usage)
    if reply.HasField("cost"):
        figures.cost = reply.cost
    return figures
