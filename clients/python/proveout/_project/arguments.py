"""Checks the arguments of declarations and the values of settings, so that a mistake shows early.

Each check takes the name and the value, and returns the value or raises DeclarationError.
"""

import functools
import math
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, ParamSpec, TypeVar

from proveout_common.text.i18n import N_, sentences

_P = ParamSpec("_P")
_T = TypeVar("_T")

LARGEST_COUNT = 1_000_000
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


class DeclarationError(TypeError, ValueError):
    """A wrong argument. `argument` is its name, by which the error can point at its line."""

    def __init__(self, message: str, argument: str = "") -> None:
        super().__init__(message)
        self.argument = argument


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name that is nearest. Empty if none is near."""
    import difflib

    near = difflib.get_close_matches(name, known, n=1)
    return N_("Did you mean {name}?").format(name=repr(near[0])) if near else ""


def unknown_name(problem: str, name: object, known: Iterable[str]) -> str:
    """The problem, followed by the nearest known name or, if none is near, by all of them."""
    names = list(known)
    choices = N_("The choices are: {names}.").format(names=", ".join(names))
    return sentences(problem, nearest(str(name).lower(), names) or choices) if names else problem


def spellchecked(label: str) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """A decorator that answers an unknown keyword with the nearest one. It keeps the exact signature."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        code = function.__code__
        known = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]

        @functools.wraps(function)
        def checked(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            for name in kwargs:
                if name not in known:
                    problem = N_("{callable} has no argument {name}.").format(callable=label, name=repr(name))
                    raise DeclarationError(unknown_name(problem, name, sorted({*known} - {"self"})), name)
            return function(*args, **kwargs)

        return checked

    return decorate


def wrong(name: str, wanted: str, value: object) -> DeclarationError:
    message = N_("{name} must be {wanted_words}, but it is {value}.")
    return DeclarationError(message.format(name=name, wanted_words=wanted, value=reprlib.repr(value)), name)


def text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise wrong(name, N_("a string that is not empty"), value)
    if not _is_clean(value):
        raise wrong(name, "valid Unicode with no NUL", value)
    return value


def texts(name: str, value: object) -> tuple[str, ...]:
    """A list of strings. A lone string is a list of one, and never a list of its characters."""
    if isinstance(value, str):
        return (text(name, value),)
    if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
        raise wrong(name, N_("a list of strings"), value)
    items = tuple(value)
    if not all(isinstance(item, str) and item.strip() and _is_clean(item) for item in items):
        raise wrong(name, "a list of strings that are not empty", value)
    return tuple(sorted(items)) if isinstance(value, set | frozenset) else items


def path(name: str, value: object) -> str:
    return text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong(name, N_("true or false"), value)
    return value


def count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= LARGEST_COUNT:
        raise wrong(name, N_("a whole number from 1 to {most}").format(most=f"{LARGEST_COUNT:,}"), value)
    return value


def concurrency(name: str, value: object) -> int | Literal["auto"]:
    if value == "auto":
        return "auto"
    try:
        return count(name, value)
    except DeclarationError:
        wanted = N_('"auto" or a whole number from 1 to {most}').format(most=f"{LARGEST_COUNT:,}")
        raise wrong(name, wanted, value) from None


def concurrency_fields(value: int | str | None) -> dict[str, Any]:
    """The fields that stand for a `max_concurrency` in the protos."""
    return {"auto_concurrency": True} if value == "auto" else {"max_concurrency": value}


def positive(name: str, value: object) -> float:
    if not (number := _number(value)) > 0:
        raise wrong(name, N_("a number above 0"), value)
    return number


def amount(name: str, value: object) -> float:
    if not (number := _number(value)) >= 0:
        raise wrong(name, N_("a number, 0 or more"), value)
    return number


def function(name: str, value: object) -> Any:
    if not callable(value):
        raise wrong(name, N_("a function"), value)
    return value


def reporters(name: str, value: object) -> tuple[object, ...]:
    if not isinstance(value, list | tuple) or any(isinstance(item, str) for item in value):
        raise wrong(name, "a list of reporter objects", value)
    return tuple(value)


def variables(name: str, value: object) -> dict[str, str]:
    """Environment variables. No message shows a value, since it may be a secret."""
    if not isinstance(value, Mapping):
        raise DeclarationError(f"{name} must be a mapping of variable names to strings.", name)
    for variable, content in value.items():
        if not isinstance(variable, str) or not variable or "=" in variable or not _is_clean(variable):
            raise DeclarationError(f"{name} has a key that cannot be the name of a variable.", name)
        if not isinstance(content, str):
            kind = "None" if content is None else f"of type {type(content).__name__}"
            raise DeclarationError(f"{name}[{variable!r}] must be a string, but it is {kind}.", name)
        if not _is_clean(content):
            raise DeclarationError(f"{name}[{variable!r}] must be valid Unicode with no NUL.", name)
    return dict(value)


def program(name: str, value: object) -> list[str]:
    given = value if isinstance(value, list | tuple) else ()
    words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in given]
    if not words or not words[0] or not all(isinstance(word, str) and _is_clean(word) for word in words):
        raise wrong(name, 'a list of strings, such as ["python3", "agent.py"]', value)
    return words


def optional(check: Callable[[str, Any], _T], name: str, value: object) -> _T | None:
    return None if value is None else check(name, value)


def _url(name: str, value: object) -> str:
    url = text(name, value)
    if not re.fullmatch(r"https?://[^\s/]\S*", url, re.IGNORECASE):
        raise wrong(name, "a URL that starts with http:// or https://", value)
    return url


def key_variable(name: str, value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", value):
        # The value is not shown: the usual mistake is to put the key itself here.
        message = f'{name} must be the name of a variable, such as "OPENAI_API_KEY", and not the key.'
        raise DeclarationError(message, name)
    return value


def api(name: str, value: object) -> str:
    from proveout_common.model_apis.upstream import APIS

    return _one_of(name, value, list(APIS))


def vendor(name: str, value: object) -> str:
    from proveout_common.model_apis.upstream import VENDORS

    return _one_of(name, value, list(VENDORS))


def _one_of(name: str, value: object, known: list[str]) -> str:
    if value not in known:
        raise wrong(name, ", ".join(f'"{one}"' for one in known[:-1]) + f' or "{known[-1]}"', value)
    return str(value)


def header_name(name: str, value: object) -> str:
    is_name = isinstance(value, str) and _HEADER_NAME.fullmatch(value)
    if not is_name or str(value).lower() in _FRAMING_HEADERS:
        raise DeclarationError(N_("{name} names a header that cannot be sent.").format(name=name), name)
    return str(value)


def headers(name: str, value: object) -> dict[str, str]:
    """Checks HTTP headers. No message shows a value, since it may be a secret."""
    if not isinstance(value, Mapping):
        message = N_("{name} must be a mapping of header names to strings.")
        raise DeclarationError(message.format(name=name), name)
    for header, content in value.items():
        header_name(name, header)
        if not (isinstance(content, str) and content.isascii() and content.strip().isprintable()):
            message = N_("{name}[{header}] must be one line of ASCII text.")
            raise DeclarationError(message.format(name=name, header=repr(header)), name)
    return {header: content.strip() for header, content in value.items()}


# The keys that choose a judge, in [judge] and in an eval's `judge` argument.
JUDGE_KEYS: dict[str, Callable[[str, object], Any]] = {
    "model": text,
    "base_url": _url,
    "api_key_env": key_variable,
    "api": api,
    "headers": headers,
    "max_concurrency": count,
    "requests_per_minute": positive,
    "timeout": positive,
}


def judge_settings(name: str, value: object) -> dict[str, Any]:
    """The fields of a JudgeSettings, from a model's name or a mapping."""
    if isinstance(value, str):
        return {"model": text(name, value)}
    if not isinstance(value, Mapping):
        raise wrong(name, "a model's name or a mapping of [judge] keys", value)
    for key in value:
        if key not in JUDGE_KEYS:
            raise DeclarationError(unknown_name(f"{name} has no key {key!r}.", key, JUDGE_KEYS), name)
    return {key: JUDGE_KEYS[key](f"{name}[{key!r}]", item) for key, item in value.items()}


def _number(value: object) -> float:
    """The value as a float or, if it is not a finite number, NaN, which is in no range."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e15:
        return math.nan
    return float(value)


def _is_clean(value: str) -> bool:
    return "\0" not in value and (value.isascii() or not any("\ud800" <= c <= "\udfff" for c in value))
