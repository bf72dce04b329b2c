"""How a container says whose sandbox it is. Labels cannot change, so an expiry goes into its name."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from proveout_protos.sandbox_pb2 import SandboxInfo

SANDBOX_LABEL = "proveout.sandbox"

_OWNER_LABEL = "proveout.owner"
_DETAILS_LABEL = "proveout.details"


@dataclass(frozen=True)
class Container:
    """A sandbox's container, as the engine lists it."""

    id: str
    owner: str
    user: str
    has_started: bool
    info: SandboxInfo


def container_name(sandbox_id: str, expires_at: float | None = None) -> str:
    return f"proveout-{sandbox_id}" + ("" if expires_at is None else f"-until-{math.ceil(expires_at)}")


def container_labels(
    sandbox_id: str, owner: str, *, user: str, workdir: str, labels: Mapping[str, str]
) -> dict[str, str]:
    details = {"user": user, "workdir": workdir, "labels": dict(labels), "created_at": time.time()}
    return {SANDBOX_LABEL: sandbox_id, _OWNER_LABEL: owner, _DETAILS_LABEL: json.dumps(details)}


def recognise(listed: Mapping[str, Any]) -> Container | None:
    """Reads a listed container. None for a foreign one, which may have inherited our labels."""
    try:
        labels = listed["Labels"]
        sandbox_id, details = labels[SANDBOX_LABEL], json.loads(labels[_DETAILS_LABEL])
        pattern = rf"/{re.escape(container_name(sandbox_id))}(?:-until-(\d+))?"
        for name in listed["Names"]:
            if match := re.fullmatch(pattern, name):
                info = SandboxInfo(
                    id=sandbox_id,
                    workdir=details["workdir"],
                    labels=details["labels"],
                    created_at=details["created_at"],
                    expires_at=float(match[1]) if match[1] else None,
                )
                has_started = listed.get("State") != "created"
                return Container(listed["Id"], labels[_OWNER_LABEL], details["user"], has_started, info)
    except (KeyError, TypeError, ValueError):
        pass
    return None
