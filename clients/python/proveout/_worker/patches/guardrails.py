"""Hears when a framework blocks a call of a tool.

It then gives the model a text in the place of the tool's result, and no request tells the two apart.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from proveout._worker.patches.http_clients import Listener

# Around a framework's hooks for one call: holds something once they have let the call through.
_LET_THROUGH: ContextVar[list[bool] | None] = ContextVar("let_through", default=None)


def hear_openai_guardrails(guardrails: Any, listener: Listener) -> None:
    stock = guardrails.ToolInputGuardrail.run

    @functools.wraps(stock)
    async def run(self: Any, data: Any) -> Any:
        output = await stock(self, data)
        if getattr(output, "behavior", {}).get("type") != "allow":
            listener.note_blocked(data.context.tool_call_id)
        return output

    guardrails.ToolInputGuardrail.run = run


def hear_openai_approvals(items: Any, listener: Listener) -> None:
    stock = items.function_rejection_item

    @functools.wraps(stock)
    def function_rejection_item(agent: Any, tool_call: Any, *arguments: Any, **options: Any) -> Any:
        listener.note_blocked(getattr(tool_call, "call_id", ""))
        return stock(agent, tool_call, *arguments, **options)

    items.function_rejection_item = function_rejection_item


def hear_openai_handoffs(turns: Any, listener: Listener) -> None:
    """Of the handoffs in one answer, only the first is made."""

    @contextlib.contextmanager
    def handing_off(*_: Any, run_handoffs: Any = (), **__: Any) -> Iterator[None]:
        for handoff in run_handoffs[1:]:
            listener.note_blocked(handoff.tool_call.call_id)
        yield

    _surround(turns, "execute_handoffs", handing_off)


def hear_pydantic_denials(messages: Any, listener: Listener) -> None:
    stock = messages.ToolReturnPart.__init__

    @functools.wraps(stock)
    def init(self: Any, *arguments: Any, **options: Any) -> None:
        stock(self, *arguments, **options)
        if options.get("outcome") in ("denied", "skipped"):
            listener.note_blocked(self.tool_call_id)

    messages.ToolReturnPart.__init__ = init


def hear_pydantic_hooks(tools: Any, listener: Listener) -> None:
    """A hook or an `args_validator` may answer a call. One that defers it has not decided yet."""
    errors = sys.modules["pydantic_ai.exceptions"]
    undecided = (errors.ApprovalRequired, errors.CallDeferred)

    def executing(manager: Any, validated: Any, *_: Any, **__: Any) -> Any:
        return _guarding(listener, validated.call.tool_call_id, undecided)

    @contextlib.contextmanager
    def validating(manager: Any, call: Any, *_: Any, **__: Any) -> Iterator[None]:
        try:
            yield
        except (errors.ModelRetry, getattr(errors, "ToolFailed", errors.ModelRetry)):
            listener.note_blocked(call.tool_call_id)
            raise

    _surround(tools.ToolManager, "_raw_execute", _letting_through)
    _surround(tools.ToolManager, "_run_execute_hooks", executing)
    _surround(tools.ToolManager, "_run_validate_hooks", validating)


def hear_langgraph_wrappers(tools: Any, listener: Listener) -> None:
    """A `wrap_tool_call` may answer a call. After an interrupt, it is asked again."""

    def running(node: Any, call: Any, *_: Any, **__: Any) -> Any:
        return _guarding(listener, call["id"], (tools.GraphBubbleUp,))

    for name in ("_execute_tool_sync", "_execute_tool_async"):
        _surround(tools.ToolNode, name, _letting_through)
    for name in ("_run_one", "_arun_one"):
        _surround(tools.ToolNode, name, running)


def hear_langgraph_nodes(loops: Any, listener: Listener) -> None:
    """Another node may answer a call that is a `ToolNode`'s to make, as one that asks for approval does."""

    @contextlib.contextmanager
    def ending_a_step(loop: Any) -> Iterator[None]:
        # A graph's state may have any shape.
        with contextlib.suppress(AttributeError, LookupError, TypeError):
            for call_id in _answered_by_other_nodes(loop):
                listener.note_blocked(call_id)
        yield

    _surround(loops.PregelLoop, "after_tick", ending_a_step)


def _answered_by_other_nodes(loop: Any) -> Iterator[str]:
    tools = {name: getattr(node.bound, "tools_by_name", ()) for name, node in loop.nodes.items()}
    for task in loop.tasks.values():
        for key, written in task.writes if any(tools.values()) and not tools.get(task.name) else ():
            answered = _answered_calls(written)
            if answered and key in loop.channels and loop.channels[key].is_available():
                before = loop.channels[key].get()
                answered -= _answered_calls(before)
                for message in before if isinstance(before, list) else ():
                    for call in getattr(message, "tool_calls", ()):
                        if call["id"] in answered and any(call["name"] in own for own in tools.values()):
                            yield call["id"]


def _answered_calls(messages: Any) -> set[str]:
    ids = (
        message.get("tool_call_id") if isinstance(message, dict) else getattr(message, "tool_call_id", None)
        for message in (messages if isinstance(messages, list) else [messages])
    )
    return {call_id for call_id in ids if isinstance(call_id, str)}


@contextlib.contextmanager
def _guarding(listener: Listener, call_id: str, undecided: tuple[type[BaseException], ...]) -> Iterator[None]:
    """Tells of the call as blocked, unless it is let through meanwhile or one of these is raised."""
    token = _LET_THROUGH.set(let_through := list[bool]())
    try:
        yield
    except undecided:
        let_through.append(True)
        raise
    finally:
        # A coroutine that is collected unfinished ends in another context.
        with contextlib.suppress(ValueError):
            _LET_THROUGH.reset(token)
        if not let_through:
            listener.note_blocked(call_id)


def _letting_through(*_: Any, **__: Any) -> contextlib.nullcontext[None]:
    if (let_through := _LET_THROUGH.get()) is not None:
        let_through.append(True)
    return contextlib.nullcontext()


def _surround(owner: Any, name: str, around: Callable[..., contextlib.AbstractContextManager[None]]) -> None:
    """Has a function, sync or async, run inside the context manager that `around` makes of its arguments."""
    stock = getattr(owner, name)

    def call(*arguments: Any, **options: Any) -> Any:
        with around(*arguments, **options):
            return stock(*arguments, **options)

    async def call_async(*arguments: Any, **options: Any) -> Any:
        with around(*arguments, **options):
            return await stock(*arguments, **options)

    setattr(owner, name, functools.wraps(stock)(call_async if inspect.iscoroutinefunction(stock) else call))
