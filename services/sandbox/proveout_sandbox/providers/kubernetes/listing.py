"""A Pod as `proveout sandbox list` shows it."""

import json
from collections.abc import Sequence
from typing import Any

from proveout_protos.sandbox_pb2 import SandboxInfo
from proveout_sandbox.provider import Listed
from proveout_sandbox.providers.kubernetes import manifest, status

_SHELL = 'cd "$0"; if command -v bash >/dev/null; then exec bash; else exec sh; fi'


def recognise(pod: Any, kubectl: Sequence[str]) -> Listed | None:
    """None for a Pod that only has the label, such as a copy that somebody made."""
    try:
        metadata = pod["metadata"]
        sandbox_id, annotations = metadata["labels"][manifest.SANDBOX_LABEL], metadata["annotations"]
        details = json.loads(annotations[manifest.DETAILS])
        if metadata["name"] != manifest.pod_name(sandbox_id):
            return None
        info = SandboxInfo(
            id=sandbox_id,
            workdir=details["workdir"],
            labels=details["labels"],
            created_at=details["created_at"],
        )
        abandoned = status.is_abandoned(pod, info.created_at + details["start_seconds"])
        if manifest.EXPIRY in annotations and not abandoned:
            deadline = info.created_at + pod["spec"]["activeDeadlineSeconds"]
            info.expires_at = min(float(annotations[manifest.EXPIRY]), deadline)
            info.enter_argv.extend(_enter(kubectl, metadata["name"], info.workdir))
        return Listed(info, str(details["owner"]), abandoned)
    except (KeyError, TypeError, ValueError):
        return None


def _enter(kubectl: Sequence[str], name: str, workdir: str) -> list[str]:
    """kubectl complains when it is asked for a terminal and its input is not one."""
    script = "name=$1 shell=$2 workdir=$3; shift 3; if [ -t 0 ]; then tty=--tty; fi; "
    script += 'exec env "$@" exec --stdin $tty "$name" -- sh -c "$shell" "$workdir"'
    return ["/bin/sh", "-c", script, "enter", name, _SHELL, workdir, *kubectl]
