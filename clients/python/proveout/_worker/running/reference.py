"""An eval's `reference`: the forms that it can take, and how each takes a turn in the agent's place."""

import dataclasses
import inspect
import os
import reprlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from proveout._sdk.agent import FunctionAgent, name_of
from proveout._sdk.agent_context import AgentContext
from proveout._sdk.errors import AttemptError
from proveout._sdk.reply import Reply, Usage
from proveout_common.text.i18n import N_

_SILENT_REPLY = "Done."


@dataclasses.dataclass(frozen=True)
class ReferenceTurn:
    """One turn of a reference. Only `proveout check` gets here, so a wrong one cannot stop a run."""

    message: str
    ctx: AgentContext
    case: Mapping[str, Any] | None
    # From 0, over all sessions.
    number: int
    # Calls a function of the user's, plain or async, with as many of the arguments as it takes.
    call: Callable[..., Awaitable[Any]]

    async def take(self, reference: object) -> Reply:
        if self.case is not None and _parameters(reference) == 1:
            reference = await self.call(reference, self.case)
            if reference is None:
                raise AttemptError("no-reference", N_("The reference gave None for this case."))
        if isinstance(reference, list | tuple):
            if self.number >= len(reference):
                message = N_("The eval sent message {number}, and the reference's list has no entry for it.")
                raise _invalid(message.format(number=self.number + 1))
            reference = reference[self.number]
        if callable(reference):
            function = reference.function if isinstance(reference, FunctionAgent) else reference
            reference = await self.call(function, self.message, self.ctx, self.case)
        return self._free(await self._give(reference))

    async def _give(self, solution: object) -> Reply:
        if isinstance(solution, Reply):
            return solution
        if isinstance(solution, str):
            return Reply(solution)
        if isinstance(solution, os.PathLike):
            await self.ctx.sandbox.upload(solution)
        elif isinstance(solution, Mapping):
            for path, content in solution.items():
                if isinstance(content, os.PathLike):
                    await self.ctx.sandbox.upload(content, to=path)
                else:
                    await self.ctx.sandbox.write(path, content)
        elif solution is not None:
            message = N_(
                "A reference is a reply, a dict of files, a Path, a list of those or a function, "
                "and this one is {value}."
            )
            raise _invalid(message.format(value=reprlib.repr(solution)))
        return Reply(_SILENT_REPLY)

    def _free(self, reply: Reply) -> Reply:
        """Fills in no events, no tokens and no cost, so that checks on tools and spending have an answer."""
        if self.ctx._so_far.ByteSize():
            return reply
        return dataclasses.replace(
            reply,
            events=reply.events or [],
            usage=reply.usage or Usage(input=0, output=0),
            cost=reply.cost or 0.0,
        )


def _parameters(reference: Any) -> int | None:
    """How many arguments a plain function needs. None for an `@agent`, and for what is no function."""
    if not callable(reference) or isinstance(reference, FunctionAgent):
        return None
    try:
        parameters = inspect.signature(reference).parameters
    except (TypeError, ValueError):
        return 1
    if next(iter(parameters), "") == "t":
        message = N_("The reference {name} takes `t`. It stands in for the agent: give it (message, ctx).")
        raise _invalid(message.format(name=name_of(reference)))
    positional = (one for one in parameters.values() if one.kind <= one.POSITIONAL_OR_KEYWORD)
    return sum(one.default is one.empty for one in positional)


def _invalid(message: str) -> AttemptError:
    return AttemptError("reference-invalid", message)
