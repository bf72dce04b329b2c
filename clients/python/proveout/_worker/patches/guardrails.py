"""Hears when a framework blocks a call of a tool.

It then gives the model a text in the place of the tool's result, and no request tells the two apart.
"""

import functools
from typing import Any

from proveout._worker.patches.http_clients import Listener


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


def hear_pydantic_denials(messages: Any, listener: Listener) -> None:
    stock = messages.ToolReturnPart.__init__

    @functools.wraps(stock)
    def init(self: Any, *arguments: Any, **options: Any) -> None:
        stock(self, *arguments, **options)
        if options.get("outcome") in ("denied", "skipped"):
            listener.note_blocked(self.tool_call_id)

    messages.ToolReturnPart.__init__ = init
