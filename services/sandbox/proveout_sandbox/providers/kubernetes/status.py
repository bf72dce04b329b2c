"""Reads what Kubernetes reports: whether a Pod has started, why it is late or ended, and refusals."""

import json
import re
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.sandbox_pb2 import SandboxInfo
from proveout_sandbox import faults
from proveout_sandbox.provider import Listed
from proveout_sandbox.providers.kubernetes import manifest
from proveout_sandbox.providers.kubernetes.manifest import INIT, MAIN, RELAY, STILL_ONLINE
from proveout_sandbox.providers.kubernetes.settings import unavailable

_SHELL = 'cd "$0"; if command -v bash >/dev/null; then exec bash; else exec sh; fi'
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_LASTING_PULL_FAILURE = re.compile(
    r"not found|manifest unknown|denied|authoriz|no such host|no match for platform|invalid reference", re.I
)
# Time for its owner to learn why it ended, or to give up on it.
_OWNERS_TURN = 60.0


class Refusal(Fault):
    """An answer other than success, as the Fault that it is when nothing better is known."""

    def __init__(self, http_status: int, said: str, retry_after: float = 0) -> None:
        self.classified = fault = _classified(http_status, said, retry_after)
        super().__init__(fault.code, str(fault), status=fault.status)
        self.error.CopyFrom(fault.error)
        self.http_status = http_status
        self.said = said

    @property
    def is_quota(self) -> bool:
        return self.http_status == 403 and "exceeded quota" in self.said


def may_pass(fault: Fault) -> bool:
    return fault.error.failure_class.retryable


def _classified(status: int, said: str, retry_after: float) -> Fault:
    if status == 401:
        return faults.Unavailable(
            N_("The cluster does not accept these credentials."), N_("Log in to it again.")
        )
    # A new namespace gets its service account a moment later.
    is_early = status == 403 and "error looking up service account" in said
    if status in (408, 409, 410, 429) or status >= 500 or is_early:
        message = N_("The cluster could not do that now ({status}): {said}").format(status=status, said=said)
        fault = faults.create_failed(message)
        fault.error.failure_class.retry_after = retry_after
        return fault
    if status in (400, 413, 422):
        return faults.bad_setting(N_("The cluster refused the sandbox's settings: {said}").format(said=said))
    return unavailable(N_("The cluster refused ({status}): {said}").format(status=status, said=said))


def recognise(pod: Any, kubectl: Sequence[str]) -> Listed | None:
    """A Pod as `sandbox list` shows it. None for one that only has the label, such as a copy."""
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
        abandoned = is_abandoned(pod, info.created_at + details["start_seconds"])
        if manifest.EXPIRY in annotations and not abandoned:
            deadline = info.created_at + pod["spec"]["activeDeadlineSeconds"]
            info.expires_at = min(float(annotations[manifest.EXPIRY]), deadline)
            info.enter_argv.extend(_enter(kubectl, metadata["name"], info.workdir))
        return Listed(info, str(details["owner"]), abandoned)
    except (KeyError, TypeError, ValueError):
        return None


def _enter(kubectl: Sequence[str], name: str, workdir: str) -> list[str]:
    """The command that enters a Pod. kubectl complains if asked for a terminal that is not there."""
    script = "name=$1 shell=$2 workdir=$3; shift 3; if [ -t 0 ]; then tty=--tty; fi; "
    script += 'exec env "$@" exec --stdin $tty "$name" -- sh -c "$shell" "$workdir"'
    return ["/bin/sh", "-c", script, "enter", name, _SHELL, workdir, *kubectl]


def container(pod: Any, name: str) -> Any:
    status = pod.get("status", {})
    every = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    return next((one for one in every if one["name"] == name), {"state": {}})


def is_running(pod: Any) -> bool:
    return not has_ended(pod) and all("running" in container(pod, name)["state"] for name in (MAIN, RELAY))


def is_installing(pod: Any) -> bool:
    return "running" in container(pod, INIT)["state"]


def has_ended(pod: Any) -> bool:
    return not pod or "deletionTimestamp" in pod["metadata"] or _is_finished(pod)


def is_abandoned(pod: Any, start_by: float) -> bool:
    """Whether a Pod has long had no guest. One whose guest runs ends with its broker."""
    state = container(pod, MAIN)["state"]
    if finished_at := state.get("terminated", {}).get("finishedAt"):
        return time.time() > datetime.fromisoformat(finished_at).timestamp() + _OWNERS_TURN
    return ("running" not in state or _is_finished(pod)) and time.time() > start_by + _OWNERS_TURN


def failure_to_start(pod: Any) -> Fault | None:
    """Why a Pod will never start, or None if it still may."""
    if pod and (pull := _failed_pull(pod)) and _LASTING_PULL_FAILURE.search(pull[1]):
        return _not_pulled(pod, *pull)
    if pod and (ended := _termination(pod, INIT)) and ended["exitCode"] and not _removal(pod):
        return _not_installed(ended)
    if has_ended(pod) or _termination(pod, MAIN) or _termination(pod, RELAY):
        message = N_("The sandbox's Pod ended before its guest was reached. {cause}")
        return faults.create_failed(message.format(cause=cause_of_end(pod)))
    return None


def cause_of_delay(pod: Any, seconds: float) -> Fault:
    if pod and (pull := _failed_pull(pod)):
        return _not_pulled(pod, *pull)
    if pod and (waiting := _condition(pod, "PodScheduled", "False")):
        return unschedulable(waiting.get("message") or waiting.get("reason", ""), seconds)
    states = [container(pod, name)["state"].get("waiting") for name in (INIT, MAIN, RELAY)] if pod else []
    said = next(
        (f"{one.get('reason', '')} {one.get('message', '')}".strip() for one in states if one), "Pending"
    )
    message = N_(
        "The sandbox's Pod did not start within {seconds} s ({state}). If its image is slow to pull, "
        "raise the timeout and PROVEOUT_KUBERNETES_START_SECONDS."
    )
    return faults.create_failed(message.format(seconds=f"{seconds:g}", state=said), retryable=False)


def unschedulable(said: str, seconds: float) -> Fault:
    message = N_(
        "The cluster had no room for the sandbox within {seconds} s. "
        "Lower its `cpus` or `memory`, or the concurrency. The cluster said: {said}"
    )
    return Fault("sandbox-unschedulable", message.format(seconds=f"{seconds:g}", said=said))


def cause_of_end(pod: Any) -> Fault:
    if not pod:
        return faults.lost(N_("The sandbox was killed from outside: its Pod was deleted."))
    ended = _termination(pod, MAIN)
    if removal := _removal(pod):
        return faults.lost(N_("The cluster ended the sandbox's Pod. {reason}").format(reason=removal))
    if "deletionTimestamp" in pod["metadata"]:
        return cause_of_end(None)
    if ended and ended["exitCode"] and ended.get("reason") == "OOMKilled":
        return faults.out_of_memory()
    if ended and ended["exitCode"]:
        return faults.guest_exited(ended["exitCode"], ended.get("message", "")[-1000:])
    return broken_connection()


def broken_connection() -> Fault:
    return faults.lost(N_("The connection to the sandbox broke. Check the API server and the Pod's node."))


def _is_finished(pod: Any) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _termination(pod: Any, name: str) -> Any:
    return container(pod, name)["state"].get("terminated")


def _condition(pod: Any, kind: str, value: str) -> Any:
    conditions = pod.get("status", {}).get("conditions", [])
    return next((one for one in conditions if (one["type"], one["status"]) == (kind, value)), None)


def _removal(pod: Any) -> str:
    """Why the cluster removed a Pod: eviction, preemption, its deadline or a node's refusal."""
    for said in (pod.get("status", {}), _condition(pod, "DisruptionTarget", "True") or {}):
        if said.get("reason"):
            return f"{said['reason']}: {said.get('message', '')}"
    return ""


def _failed_pull(pod: Any) -> tuple[str, str] | None:
    for name in (INIT, MAIN):
        waiting = container(pod, name)["state"].get("waiting", {})
        if waiting.get("reason") in _PULL_FAILURES:
            return name, waiting.get("message") or waiting["reason"]
    return None


def _not_pulled(pod: Any, name: str, said: str) -> Fault:
    if name == INIT:
        message = N_("The cluster cannot pull the image of PROVEOUT_KUBERNETES_GUEST_IMAGE: {said}")
        return unavailable(message.format(said=said))
    message = N_("The cluster cannot pull the image {image}: {said}")
    image = pod["spec"]["containers"][0]["image"]
    return faults.halting("image-not-found", message.format(image=image, said=said))


def _not_installed(ended: Any) -> Fault:
    if ended["exitCode"] == STILL_ONLINE:
        message = N_(
            "A Pod that its policy cuts off still reaches the network, so this cluster does not "
            "enforce NetworkPolicy. Install a network plug-in that does."
        )
        return faults.bad_setting(message)
    message = N_("The guest could not be copied from the image of PROVEOUT_KUBERNETES_GUEST_IMAGE: {said}")
    said = ended.get("message", "").strip()[-1000:] or ended.get("reason", "")
    return unavailable(message.format(said=said), retryable=True)
