"""An experiment's choice of sandbox provider, with its settings."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from proveout._project import arguments
from proveout._project.arguments import DeclarationError
from proveout_common.rpc.addresses import is_loopback, parse_address
from proveout_common.text.i18n import N_

SandboxSetup: TypeAlias = str | Sequence[str] | Callable[..., object]
Network: TypeAlias = bool | Sequence[str]

_INTERNET = "*"
_SMALLEST_MEMORY = 6 * 2**20


@dataclass(frozen=True, eq=False)
class SandboxChoice:
    """Where an experiment's commands run. `proveout.sandboxes` makes these."""

    provider: str
    settings: Mapping[str, Any] = field(repr=False)
    # Each is whole: the base settings with its own laid over them.
    environments: Mapping[str, Mapping[str, Any]] = field(repr=False)


def choose(provider: str, environments: object, **given: object) -> SandboxChoice:
    """Checks a provider's settings. An environment may set any of the keys in `given`."""
    base = _checked(given)
    if not isinstance(environments, Mapping | None):
        raise arguments.wrong("environments", "a mapping of names to settings", environments)
    whole = {}
    for name, settings in (environments or {}).items():
        label = f"environments[{arguments.text('The name of an environment', name)!r}]"
        if not isinstance(settings, Mapping):
            raise DeclarationError(f'{label} must be a mapping, such as {{"env": {{}}}}.', "environments")
        for key in settings:
            if key not in given:
                problem = f"{label} has no setting {key!r}."
                raise DeclarationError(arguments.unknown_name(problem, key, given), "environments")
        try:
            whole[name] = _laid_over(base, _checked(settings))
        except DeclarationError as error:
            raise DeclarationError(f"In {label}: {error}", "environments") from None
    return SandboxChoice(provider, base, whole)


def _checked(settings: Mapping[str, object]) -> dict[str, Any]:
    checked: dict[str, Any] = {
        key: _CHECKS[key](key, value) for key, value in settings.items() if value is not None
    }
    if "image" in checked and "dockerfile" in checked:
        raise DeclarationError(N_("Give either image or dockerfile, not both."), "dockerfile")
    if "template" in checked:
        checked["image"] = checked.pop("template")
    if "network" in checked:
        checked["network"], checked["reach"] = checked["network"]
    return checked


def _laid_over(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    replaced = ("image", "dockerfile") if "image" in own or "dockerfile" in own else ()
    kept = {key: value for key, value in base.items() if key not in replaced}
    return {**kept, **own, "env": {**base.get("env", {}), **own.get("env", {})}}


def _setup(name: str, value: object) -> object:
    return value if callable(value) else arguments.texts(name, value)


def _network(name: str, value: object) -> tuple[bool, tuple[str, ...]]:
    """Whether the internet is reached, and the addresses that are named beside it."""
    if isinstance(value, bool):
        return value, ()
    if not isinstance(value, list | tuple):
        raise arguments.wrong(name, 'true or false, or a list such as ["*", "localhost:8000"]', value)
    entries = arguments.texts(name, value)
    named = set()
    for entry in entries:
        if entry == _INTERNET:
            continue
        if not (address := parse_address(entry)):
            raise arguments.wrong(
                name, 'a list of "*" and of hosts with ports, as in "localhost:8000"', entry
            )
        if not (_INTERNET in entries or is_loopback(address.host)):
            problem = N_(
                'A sandbox can reach {address} only with the internet. Add "*" to `network`.'
            ).format(address=repr(entry))
            raise DeclarationError(problem, name)
        named.add(str(address))
    return _INTERNET in entries, tuple(sorted(named))


def _workdir(name: str, value: object) -> str:
    if not (path := arguments.path(name, value)).startswith("/"):
        raise arguments.wrong(name, N_("an absolute path"), value)
    return path


def _user(name: str, value: object) -> str:
    return arguments.text(name, str(value) if type(value) is int and value >= 0 else value)


def _memory(name: str, value: object) -> int:
    """Bytes. Units are powers of 1024, as Docker reads them."""
    size = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(value).strip().lower())
    total = int(float(size[1]) * 1024 ** " kmgt".index(size[2] or " ")) if size else 0
    if not _SMALLEST_MEMORY <= total < 2**63:
        raise arguments.wrong(name, 'a size of 6 MiB or more, such as "512m" or "2g"', value)
    return total


_CHECKS: dict[str, Callable[[str, object], object]] = {
    "image": arguments.text,
    "template": arguments.text,
    "dockerfile": arguments.path,
    "env": arguments.variables,
    "setup": _setup,
    "network": _network,
    "allow_unisolated": arguments.boolean,
    "cpus": arguments.positive,
    "memory": _memory,
    "user": _user,
    "workdir": _workdir,
}
