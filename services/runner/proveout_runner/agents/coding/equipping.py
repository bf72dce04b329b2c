"""Readies an experiment's coding agent before planning: its options, its version and its mounts."""

import asyncio
import sys

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Mount
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.agents.coding.adapter import Adapter
from proveout_runner.agents.coding.installation import compile_bytecode, find_installation
from proveout_runner.agents.coding.known import adapter_for, coding_options, source_digest
from proveout_runner.feedback.feed import Feed

# Others would have to be sent the installed package, of hundreds of megabytes, for each attempt.
_NEARBY_PROVIDERS = ("local", "docker")


def skill_mount(number: int) -> str:
    """Skills are numbered in the order of their names."""
    return f"skill-{number}"


async def equip(spec: ExperimentSpec, feed: Feed, *, dry_run: bool) -> None:
    """Fills in `spec`. With no copy on the host it is the image's, whose id stands for its version."""
    agent, provider = spec.agent, spec.sandbox.settings.provider
    adapter = adapter_for(agent)
    _check_options(adapter, spec)
    mounts = [
        Mount(name=skill_mount(n), source=agent.skills[name]) for n, name in enumerate(sorted(agent.skills))
    ]
    found = None
    if agent.binary or provider in _NEARBY_PROVIDERS:
        found = await asyncio.to_thread(find_installation, adapter, agent.binary)
    if found:
        agent.binary, agent.version = str(found.program), found.version
        mounts += found.mounts
        if found.uncompiled and not dry_run:
            with feed.waiting("image", N_("Compiling {agent}, which happens once.").format(agent=agent.name)):
                await asyncio.to_thread(compile_bytecode, found)
    elif provider == "local":
        # What a local sandbox has on its PATH is the host's, which no fingerprint follows.
        raise not_found(adapter, agent.name)
    if agent.HasField("adapter"):
        agent.version = f"{agent.version} adapter {source_digest(adapter)}".strip()
    for sandbox in (spec.sandbox, *spec.environments.values()):
        sandbox.settings.mounts.extend(mounts)


def _check_options(adapter: Adapter, spec: ExperimentSpec) -> None:
    options = coding_options(spec.agent)
    given = {"effort": options.effort, "mcp_servers": options.mcp_servers, "skills": spec.agent.skills}
    for option, value in given.items():
        if value and option not in adapter.options:
            message = N_("The agent {agent} cannot honour {option}. Leave it out.")
            raise _invalid(spec, message.format(agent=spec.agent.name, option=option))
    if adapter.needs_model and not spec.model:
        message = N_("The agent {agent} has no model of its own. Give the experiment one with model=.")
        raise _invalid(spec, message.format(agent=spec.agent.name))


def not_found(adapter: Adapter, name: str) -> Fault:
    if adapter.package and sys.version_info >= adapter.least_python:
        message = N_(
            "The agent {agent} was not found. Install the package {package} beside proveout, "
            "give its path as binary=, or use an image that has {program} on its PATH."
        )
    else:
        message = N_(
            "The agent {agent} was not found. Give its path as binary=, "
            "or use an image that has {program} on its PATH."
        )
    text = message.format(agent=name, package=adapter.package, program=adapter.program)
    status = grpc.StatusCode.INVALID_ARGUMENT
    return Fault("agent-not-found", text, scope=FAILURE_SCOPE_EXPERIMENT, status=status)


def _invalid(spec: ExperimentSpec, message: str) -> Fault:
    fault = Fault("declaration-invalid", message, status=grpc.StatusCode.INVALID_ARGUMENT)
    fault.error.source.CopyFrom(spec.source)
    return fault
