"""An attempt's `max_requests` and `max_tokens`, at which the agent's turn ends and its work is graded."""

from collections.abc import Callable
from dataclasses import dataclass

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error, new_warning
from proveout_protos.model_pb2 import Error, Reply, Turn, Usage
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.model.target import tokens_in

_UNENFORCEABLE = "limit-unenforceable"


@dataclass(eq=False, slots=True)
class Limits:
    """Decides whether one more request may begin. 0 means no limit."""

    max_requests: int
    max_tokens: int
    # While a turn is running: ends it, given the limit's name and the words for that.
    end_turn: Callable[[str, str], None] | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in ("max_requests", "max_tokens") if getattr(self, name)]

    def refusal(self, used: Usage, under_way: int) -> Error | None:
        """Ends the turn unless there is room for the requests under way, the new one included."""
        if 0 < self.max_requests < used.requests + under_way:
            name = "max_requests"
        elif 0 < self.max_tokens <= tokens_in(used):
            name = "max_tokens"
        else:
            return None
        message = N_("The agent was stopped at {name}={limit}.").format(name=name, limit=getattr(self, name))
        if self.end_turn:
            self.end_turn(name, message)
        return new_error("limit-reached", message)

    def vouch(self, turn: Turn, recorder: Recorder, seen: Usage, *, saw_the_turn: bool) -> None:
        """Says so if a turn may have gone past a limit unseen. Raises a Fault if it surely has."""
        replies = [each.reply for each in recorder.evidence.turns]
        for name in self.names:
            count = tokens_in if name == "max_tokens" else lambda usage: usage.requests
            if count(seen) < getattr(self, name) < sum(count(reply.usage) for reply in replies):
                message = N_(
                    "The agent reports more than {name} allows, in model requests that could not be seen "
                    "or stopped. Leave {name} out, or have the agent keep to it."
                )
                raise Fault(_UNENFORCEABLE, message.format(name=name))
            if turn.reply.limit_reached == name and turn.reply.has_shared_sender:
                message = N_(
                    "The agent was stopped at {name}, but some requests may have been another attempt's. "
                    "Send each from the turn's own task, and not from one that attempts share."
                )
                raise Fault(_UNENFORCEABLE, message.format(name=name))
            if message := _gap(name, turn.reply, saw_the_turn=saw_the_turn):
                recorder.warn(new_warning(_UNENFORCEABLE, message, key=message))


def _gap(name: str, reply: Reply, *, saw_the_turn: bool) -> str:
    if reply.unseen_requests:
        message = N_("{name} may not have held, since some model requests may not have been seen: {reason}")
        return message.format(name=name, reason=reply.unseen_requests)
    if not saw_the_turn:
        return N_("{name} may not have held: in one of the agent's turns, no model request was seen.").format(
            name=name
        )
    if name == "max_tokens" and reply.usage_is_partial and not reply.limit_reached:
        return N_("max_tokens may not have held: an answer came without its usage.")
    return ""
