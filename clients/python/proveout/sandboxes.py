"""Sandbox providers, for `Experiment(sandbox=...)`. Each attempt gets a new sandbox."""

import os
from collections.abc import Mapping

from proveout._project.arguments import DeclarationError, spellchecked
from proveout._sdk.provider import Network, SandboxChoice, SandboxSetup, choose

__all__ = ["docker", "e2b", "kubernetes", "local", "vercel"]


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
    return choose(
        "local", environments, env=env, setup=setup, network=network, allow_unisolated=allow_unisolated
    )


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
    choice = choose(
        "docker",
        environments,
        image=image,
        dockerfile=dockerfile,
        env=env,
        setup=setup,
        network=network,
        cpus=cpus,
        memory=memory,
        user=user,
        workdir=workdir,
    )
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
    """A Pod, on the cluster that the broker's environment names.

    Args:
        image: The image to run. The cluster must be able to pull it.
        env: Its variables, beside the image's. They are not stored in the Pod.
        setup: A shell script, a list of them, or a function of the sandbox. Runs before the eval.
        environments: Names that an eval can ask for, each with settings to lay over these.
        network: As for `local`. The cluster must enforce NetworkPolicy.
        cpus: How many processors are reserved for it, and the most that it may use.
        memory: The same for memory: bytes, or a size such as "2g".
        user: A name, a uid or "uid:gid". By default, the image's user.
        workdir: The absolute path of the work directory.
    """
    choice = choose(
        "kubernetes",
        environments,
        image=image,
        env=env,
        setup=setup,
        network=network,
        cpus=cpus,
        memory=memory,
        user=user,
        workdir=workdir,
    )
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
    """A virtual machine on E2B. It needs the `e2b` extra, and E2B_API_KEY.

    Args:
        template: The name or id of a template. By default, E2B's "base".
        env: Its variables, beside the template's. It inherits none of the host's.
        setup: A shell script, a list of them, or a function of the sandbox. Runs before the eval.
        environments: Names that an eval can ask for, each with settings to lay over these.
        network: As for `local`.
        cpus: How many processors it has.
        memory: Bytes, or a size such as "2g". A multiple of 128 MiB.
        user: A name, a uid or "uid:gid". By default, the template's user.
        workdir: The absolute path of the work directory.
    """
    return choose(
        "e2b",
        environments,
        template=template,
        env=env,
        setup=setup,
        network=network,
        cpus=cpus,
        memory=memory,
        user=user,
        workdir=workdir,
    )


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
    """A virtual machine on Vercel. It needs the `vercel` extra, and Vercel's credentials.

    Args:
        image: An image in Vercel's container registry. By default, Vercel's own.
        env: Its variables, beside the image's. It inherits none of the host's.
        setup: A shell script, a list of them, or a function of the sandbox. Runs before the eval.
        environments: Names that an eval can ask for, each with settings to lay over these.
        network: As for `local`.
        cpus: How many processors it has.
        memory: Bytes, or a size such as "2g". A multiple of 2 GiB.
        user: A name, a uid or "uid:gid". By default, the image's user.
        workdir: The absolute path of the work directory.
    """
    return choose(
        "vercel",
        environments,
        image=image,
        env=env,
        setup=setup,
        network=network,
        cpus=cpus,
        memory=memory,
        user=user,
        workdir=workdir,
    )
