"""Reads [environment] and [verifier.environment] into sandbox settings."""

import re
from pathlib import Path
from typing import Any

from proveout._formats.harbor.table import Table
from proveout._formats.harbor.task import Environment, Healthcheck, TaskError
from proveout._formats.harbor.variables import HostVariables
from proveout_common.text.i18n import N_

COMPOSE_FILE = "docker-compose.yaml"
_DEFAULT_BUILD_TIMEOUT = 600.0
_LEAST_MEMORY_MB = 6


def unsupported(what: str) -> TaskError:
    return TaskError(N_("{feature} is not supported.").format(feature=what))


def read_environment(
    table: Table, folder: Path, image: str, network: bool, host: HostVariables
) -> Environment:
    """`folder` holds its Dockerfile, unless there is an `image`."""
    _refuse_extras(table, folder)
    dockerfile = folder / "Dockerfile"
    if not (image or dockerfile.is_file()):
        message = N_("It has neither {folder}/Dockerfile nor a docker_image in task.toml.")
        raise TaskError(message.format(folder=folder.name))
    if (workdir := table.text("workdir")) and not workdir.startswith("/"):
        raise table.wrong("workdir", N_("an absolute path"))
    settings: dict[str, Any] = {
        "image": image or None,
        "dockerfile": None if image else str(dockerfile),
        "env": host.filled(table.variables()),
        "network": None if network else False,
        "cpus": table.positive("cpus"),
        "memory": _memory(table),
        "workdir": workdir or None,
        "image_timeout": table.positive("build_timeout_sec") or _DEFAULT_BUILD_TIMEOUT,
        "verbatim": True,
    }
    return Environment(
        {key: value for key, value in settings.items() if value is not None},
        files=folder if folder.is_dir() and not dockerfile.exists() else None,
        healthcheck=read_healthcheck(table),
    )


def read_network(table: Table) -> bool | None:
    """Whether it is on, if the table says."""
    mode = table.choice("network_mode", "public", "no-network", "allowlist")
    if mode == "allowlist":
        raise unsupported(f'{table.name("network_mode")} = "allowlist"')
    if table.texts("allowed_hosts"):
        raise unsupported(table.name("allowed_hosts"))
    return mode == "public" if mode else None


def read_baseline_network(table: Table) -> bool:
    stated, older = read_network(table), table.boolean("allow_internet")
    return older is not False if stated is None else stated


def read_healthcheck(owner: Table) -> Healthcheck | None:
    if "healthcheck" not in owner:
        return None
    table = owner.table("healthcheck")

    def number(key: str, default: float) -> float:
        return default if (value := table.number(key)) is None else value

    return Healthcheck(
        command=table.text("command", required=True),
        interval=number("interval_sec", 5),
        timeout=table.positive("timeout_sec") or 30,
        start_period=number("start_period_sec", 0),
        start_interval=number("start_interval_sec", 5),
        retries=int(number("retries", 3)),
    )


def _refuse_extras(table: Table, folder: Path) -> None:
    if (system := table.text("os").lower()) not in ("", "linux"):
        raise unsupported(f'{table.name("os")} = "{system}"')
    if table.number("gpus"):
        raise unsupported(table.name("gpus"))
    # With no GPU, their types say nothing.
    table.texts("gpu_types")
    for key in ("tpu", "mcp_servers", "skills_dir"):
        if table.get(key):
            raise unsupported(table.name(key))
    if (folder / COMPOSE_FILE).exists():
        raise unsupported(f"{folder.name}/{COMPOSE_FILE}")


def _memory(table: Table) -> int | None:
    key, megabytes = "memory_mb", table.positive("memory_mb")
    if older := table.text("memory"):
        if not (size := re.fullmatch(r"(\d{1,9}(?:\.\d*)?) *([KMG])", older.strip().upper())):
            raise table.wrong("memory", N_('a size such as "512M" or "2G"'))
        stated = int(float(size[1]) * {"K": 1 / 1024, "M": 1, "G": 1024}[size[2]])
        if megabytes not in (None, stated):
            raise table.wrong("memory_mb", str(stated))
        key, megabytes = "memory", stated
    if megabytes is not None and megabytes < _LEAST_MEMORY_MB:
        raise table.wrong(key, N_("6 MB or more"))
    return None if megabytes is None else int(megabytes) * 2**20
