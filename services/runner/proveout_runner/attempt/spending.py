"""What an attempt's turns cost, and the budget that stops it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from proveout_common.results.owners import owner_of
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error, new_warning
from proveout_protos.model_pb2 import (
    FAILURE_SCOPE_EXPERIMENT,
    OWNER_INFRASTRUCTURE,
    Attempt,
    Error,
    Reply,
    Turn,
    Usage,
)
from proveout_protos.sandbox_pb2 import Exchange
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.evidence.cost import PriceTable, add_usage
from proveout_runner.model.target import price_key


@dataclass
class _Metered:
    """What one turn's exchanges, its model requests through the gateway, add up to."""

    usage: Usage = field(default_factory=Usage)
    cost: float | None = None
    is_partial: bool = False
    usage_is_partial: bool = False
    unpriced_model: str | None = None
    # The cost that was last put in the reply, which tells it from the agent's own figure.
    written: float | None = None

    def fill_in(self, reply: Reply) -> None:
        if self.usage.ListFields():
            reply.usage.CopyFrom(self.usage)
            reply.usage_is_partial = self.usage_is_partial
        if reply.HasField("cost") and reply.cost != self.written:
            return
        if self.cost is not None:
            reply.cost = self.written = self.cost
            reply.cost_is_partial = self.is_partial
        elif self.unpriced_model:
            # Or these tokens would be priced as the experiment's model.
            reply.model = self.unpriced_model


@dataclass(eq=False)
class Spending:
    """Prices an attempt's turns, from the gateway's exchanges or the agent's own figures."""

    recorder: Recorder
    prices: PriceTable
    model: str
    budget: float | None
    # Hears that the budget is spent, or that the upstream will serve no attempt.
    abort: Callable[[Error], None]
    # Why the latest exchange failed, if the infrastructure was at fault.
    outage: Error | None = None
    _metered: dict[int, _Metered] = field(default_factory=dict)
    # The models whose prices were looked up.
    _looked_up: set[str] = field(default_factory=set)
    # The turns that ended, and were priced then. Only a late exchange changes such a one.
    _ended: set[int] = field(default_factory=set)
    _warned: bool = False

    def expect_exchanges(self) -> None:
        """Loads the prices now, so that pricing the first exchange does not keep the agent waiting."""
        self.prices.load()

    def count(self, exchange: Exchange) -> bool:
        """Puts an exchange down to the latest turn. Returns whether further requests may pass."""
        if exchange.HasField("usage") or exchange.usage_is_partial:
            turn = max(0, len(self.recorder.evidence.turns) - 1)
            self._add(self._metered.setdefault(turn, _Metered()), exchange)
        if exchange.error.code != "model-request-abandoned":
            error = Error(phase="agent.run")
            error.MergeFrom(exchange.error)
            self.outage = error if error.code and owner_of(error) == OWNER_INFRASTRUCTURE else None
        if exchange.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT:
            self.abort(exchange.error)
            return False
        return self.check()

    def end_turn(self, turn: Turn) -> None:
        """Gives a turn its usage and cost, and holds the attempt to its budget."""
        self._price(turn)
        self._ended.add(turn.index)
        if self.budget is None:
            return
        if not turn.reply.HasField("cost"):
            self._warn_of_no_cost((turn.reply.model or self.model) if turn.reply.HasField("usage") else "")
        self.check()

    def check(self) -> bool:
        """Ends the attempt if its budget is spent, also by a turn under way. Returns whether it goes on."""
        if self.budget is None:
            return True
        turns = self.recorder.evidence.turns
        spent = sum(self._cost(index, turn.reply) or 0.0 for index, turn in enumerate(turns))
        if not turns and self._metered:
            spent = self._metered[0].cost or 0.0
        if spent < self.budget:
            return True
        message = N_("The attempt was stopped: it had spent ${spent}, and its attempt_budget is ${budget}.")
        figures = {"spent": f"{spent:.6g}", "budget": f"{self.budget:.6g}"}
        self.abort(new_error("attempt-budget-spent", message.format(**figures)))
        return False

    def close(self) -> None:
        """Gives every turn its last figures, those that were cut short too."""
        for turn in self.recorder.evidence.turns:
            if self._metered or turn.index not in self._ended:
                self._price(turn)

    def note_prices(self, attempt: Attempt) -> None:
        """Records the prices that the cost rests on. They are among its reads if its verdict may, too."""
        recorder = self.recorder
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

    def _look_up(self, model: str, usage: Usage) -> float | None:
        self._looked_up.add(model)
        return self.prices.cost(model, usage)

    def _add(self, metered: _Metered, exchange: Exchange) -> None:
        add_usage(metered.usage, exchange.usage)
        # The user's prices go by the name that they ask for, which a server need not repeat.
        cost = self._look_up(exchange.model, exchange.usage)
        if cost is None:
            cost = self._look_up(exchange.served_model, exchange.usage)
        metered.is_partial |= cost is None or exchange.usage_is_partial
        metered.usage_is_partial |= exchange.usage_is_partial
        if cost is not None:
            metered.cost = (metered.cost or 0.0) + cost
        elif exchange.HasField("usage"):
            metered.unpriced_model = exchange.model or exchange.served_model
            self._warn_of_no_cost(metered.unpriced_model)
        elif not exchange.HasField("error"):
            self._warn_of_no_cost("")

    def _price(self, turn: Turn) -> None:
        reply = turn.reply
        if metered := self._metered.get(turn.index):
            metered.fill_in(reply)
        if not reply.HasField("cost") and (cost := self._listed_cost(reply)) is not None:
            reply.cost = cost
            if not (reply.usage.HasField("input") and reply.usage.HasField("output")):
                reply.cost_is_partial = True
            if metered:
                metered.written = cost

    def _cost(self, index: int, reply: Reply) -> float | None:
        metered = self._metered.get(index)
        if metered and metered.usage.ListFields():
            return max(metered.cost or 0.0, reply.cost)
        return reply.cost if reply.HasField("cost") else self._listed_cost(reply)

    def _listed_cost(self, reply: Reply) -> float | None:
        return self._look_up(reply.model or self.model, reply.usage) if reply.HasField("usage") else None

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
