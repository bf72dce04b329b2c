"""Checks that the user's functions can take what they will be given."""

import inspect
from collections.abc import Callable
from typing import Any

from proveout._project.arguments import DeclarationError
from proveout._sdk.agent import name_of


def check_signature(
    role: str, function: Callable[..., Any] | None, given: tuple[str, ...], least: int = 0
) -> None:
    """It may leave out arguments from the end, down to `least`."""
    if function is None:
        return
    name = name_of(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DeclarationError(
            f"The {role} {name} holds a `yield`, so its code would never run. Remove it.", role
        )
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    for count in range(least, len(given) + 1):
        try:
            signature.bind(*given[:count])
        except TypeError:
            continue
        return
    has = ", ".join(signature.parameters)
    message = f"The {role} {name} is called with ({', '.join(given)}), but it takes ({has})."
    if role == "eval" and len(given) == 1 and len(signature.parameters) == 2:
        message += " To give it rows, write @evaluation(cases=...)."
    raise DeclarationError(message, role)
