"""Sandbox providers, for `Experiment(sandbox=...)`. Each attempt gets a new sandbox."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from proveout._project import arguments
from proveout._project.arguments import DeclarationError, spellchecked
from proveout._sdk.experiment import SandboxChoice
from proveout_common.rpc.addresses import is_loopback, parse_address
from proveout_common.text.i18n import N_

__all__ = ["docker", "e2b", "kubernetes", "local", "vercel"]


SandboxSetup: TypeAlias = str | Sequence[str] | Callable[..., object]
Network: TypeAlias = bool | Sequence[str]

_INTERNET = "*"
_SMALLEST_MEMORY = 6 * 2**20


@spellchecked("local()")
def local(
    *,
    env: Mapping[str, str] | None = None,
    setup: SandboxSetup | None = None,
    environments: Mapping[str, Mapping[str, object]] | None = None,
    network: Network | None = None,
    allow_unisolated: bool = False,
) -> SandboxChoice:
    """A sandbox on this machine, isolated by bubblewrap, or else by Landlock or macOS's sandbox-exec.

    Args:
        env: Its variables. It inherits none of the host's.
        setup: A shell script, a list of them, or a function of the sandbox. Runs before the eval.
        environments: Names that an eval can ask for, each with settings to lay over these.
        network: By default it reaches the internet, but neither this machine nor another sandbox. False cuts
            it off. A list names all that it reaches: "*" for the internet, and such as "localhost:8000".
        allow_unisolated: Where none of those works, lets it run all the same, with the reach that you have.
    """
    return _choose("local", **locals())


@spellchecked("docker()")
def docker(
    image: str | None = None,
    *,
    dockerfile: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    setup: SandboxSetup | None = None,
    environments: Mapping[str, Mapping[str, object]] | None = None,
    network: Network | None = None,
    cpus: float | None = None,
    memory: str | int | None = None,
    user: str | int | None = None,
    workdir: str | None = None,
) -> SandboxChoice:
    """A Docker container.

    Args:
        image: The image to run. Harbor tasks bring their own, and need none.
        dockerfile: A Dockerfile to build instead, relative to the project's root. Its folder is the context.
        env: Its variables, beside the image's. It inherits none of the host's.
        setup: A shell script, a list of them, or a function of the sandbox. Runs before the eval.
        environments: Names that an eval can ask for, each with settings to lay over these.
        network: As for `local`.
        cpus: How many processors it may use.
        memory: Bytes, or a size such as "2g".
        user: A name, a uid or "uid:gid". By default, the image's user.
        workdir: The absolute path of the work directory.
    """
    choice = _choose("docker", **locals())
    for settings in choice.environments.values():
        if "image" not in settings and "dockerfile" not in settings:
            raise DeclarationError('docker() needs an image or a dockerfile, as in docker(image="debian").')
    return choice


@spellchecked("kubernetes()")
def kubernetes(
    image: str | None = None,
    *,
    env: Mapping[str, str] | None = None,
    setup: SandboxSetup | None = None,
    environments: Mapping[str, Mapping[str, object]] | None = None,
    network: Network | None = None,
    cpus: float | None = None,
    memory: str | int | None = None,
    user: str | int | None = None,
    workdir: str | None = None,
) -> SandboxChoice:
    """A Pod, on the cluster that the broker's environment names. The other arguments are as for `docker`.

    Args:
        image: The image to run. The cluster must be able to pull it.
        env: Its variables, beside the image's. They are not stored in the Pod.
        network: As for `local`. The cluster must enforce NetworkPolicy.
        cpus: How many processors are reserved for it, and the most that it may use.
        memory: The same for memory: bytes, or a size such as "2g".
    """
    choice = _choose("kubernetes", **locals())
    if not all("image" in settings for settings in choice.environments.values() or [choice.settings]):
        raise DeclarationError('kubernetes() needs an image, as in kubernetes(image="debian").')
    return choice


@spellchecked("e2b()")
def e2b(
    template: str | None = None,
    *,
    env: Mapping[str, str] | None = None,
    setup: SandboxSetup | None = None,
    environments: Mapping[str, Mapping[str, object]] | None = None,
    network: Network | None = None,
    cpus: int | None = None,
    memory: str | int | None = None,
    user: str | int | None = None,
    workdir: str | None = None,
) -> SandboxChoice:
    """A virtual machine on E2B. It needs the `e2b` extra, and E2B_API_KEY. The rest is as for `docker`.

    Args:
        template: The name or id of a template, which stands for the image. By default, E2B's "base".
        cpus: How many processors it has.
        memory: Bytes, or a size such as "2g". A multiple of 128 MiB.
    """
    return _choose("e2b", **locals())


@spellchecked("vercel()")
def vercel(
    image: str | None = None,
    *,
    env: Mapping[str, str] | None = None,
    setup: SandboxSetup | None = None,
    environments: Mapping[str, Mapping[str, object]] | None = None,
    network: Network | None = None,
    cpus: int | None = None,
    memory: str | int | None = None,
    user: str | int | None = None,
    workdir: str | None = None,
) -> SandboxChoice:
    """A virtual machine on Vercel. It needs the `vercel` extra and credentials. The rest is as for `docker`.

    Args:
        image: An image in Vercel's container registry. By default, Vercel's own.
        cpus: How many processors it has.
        memory: Bytes, or a size such as "2g". A multiple of 2 GiB.
    """
    return _choose("vercel", **locals())


def _choose(provider: str, environments: object, **given: object) -> SandboxChoice:
    """Checks a provider's arguments. An environment may set any of the keys in `given`."""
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
    """A size in bytes. Units are powers of 1024, as Docker reads them."""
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
