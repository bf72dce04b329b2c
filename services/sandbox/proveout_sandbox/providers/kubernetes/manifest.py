"""The Pod that is a sandbox.

An init container fills volumes with the guest and the mounts, and the guest is the first process of the
sandbox's container. A node logs what a container prints, so the stream goes through an exec session in a
second container instead. That one ends when the guest does, and the Pod with it.
"""

import json
import math
import time
from typing import Any

from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.mounts import mount_folder
from proveout_sandbox.network_policy import is_online
from proveout_sandbox.provider import NewSandbox
from proveout_sandbox.providers.kubernetes.settings import ClusterSettings

SANDBOX_LABEL = "proveout/sandbox"
DETAILS = "proveout/details"
EXPIRY = "proveout/expires-at"
INIT, MAIN, RELAY = "guest", "sandbox", "relay"
# How the init container says that a Pod which should be offline is not.
STILL_ONLINE = 9

_NETWORK_LABEL = "proveout/network"
_IMAGE_GUEST = "/usr/local/bin/proveout-guest"
_FOLDER, _SOCKET = "/.proveout", "proveout"
RELAY_COMMAND = (_IMAGE_GUEST, "relay", _SOCKET)
# In the init container: the folder that has a numbered one for each mount, and the mark that all are filled.
COPIES, MOUNTED = "/copies", f"{_FOLDER}/mounted"

_INSTALL = f"cp {_IMAGE_GUEST} {_FOLDER}/guest"
# A policy takes hold a moment after a Pod has its address, and never if the network plug-in ignores policies.
_AWAIT_POLICY = f"""
host=${{1:-$KUBERNETES_SERVICE_HOST}} port=${{2:-$KUBERNETES_SERVICE_PORT}}
while timeout 1 bash -c ': <"/dev/tcp/$0/$1"' "$host" "$port" 2>/dev/null; do
  [ "$SECONDS" -lt 20 ] || exit {STILL_ONLINE}
  sleep 0.5
done
"""
_AWAIT_MOUNTS = f"""
until [ -e {MOUNTED} ]; do sleep 0.1; done
"""
_LIMITS = {"cpu": "2", "memory": "2Gi", "ephemeral-storage": "10Gi"}
_REQUESTS = {"cpu": "100m", "memory": "256Mi", "ephemeral-storage": "100Mi"}
_UNKNOWN_LIFETIME = 12 * 3600
_TEARDOWN_SECONDS = 900


def pod_name(sandbox_id: str) -> str:
    return f"proveout-{sandbox_id}"


def pod_labels(sandbox_id: str, settings: SandboxSettings, cluster: ClusterSettings) -> dict[str, str]:
    own = {SANDBOX_LABEL: sandbox_id, _NETWORK_LABEL: "open" if is_online(settings) else "none"}
    return {**cluster.pod.get("labels", {}), "app.kubernetes.io/name": "proveout-sandbox", **own}


def manifest(
    sandbox: NewSandbox, cluster: ClusterSettings, *, image: str, workdir: str, as_root: bool = True
) -> dict[str, Any]:
    """The Pod for a sandbox. The guest is root so that it can be any user. Otherwise it is the image's."""
    details = {
        "owner": sandbox.owner,
        "workdir": workdir,
        "labels": dict(sandbox.labels),
        "created_at": time.time(),
        "start_seconds": cluster.start_seconds,
    }
    placement = {k: v for k, v in cluster.pod.items() if k not in ("labels", "annotations", "resources")}
    main: dict[str, Any] = {
        "name": MAIN,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [f"{_FOLDER}/guest", "serve", "--watch-memory", "--socket", _SOCKET],
        "resources": _resources(sandbox.settings, cluster),
        "securityContext": {"capabilities": {"drop": ["NET_RAW"]}}
        | ({"runAsUser": 0, "runAsGroup": 0} if as_root else {}),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "guest", "mountPath": _FOLDER, "readOnly": True}],
    }
    install = _helper(INIT, _install_command(sandbox.settings, cluster), cluster)
    install["volumeMounts"] = [{"name": "guest", "mountPath": _FOLDER}]
    volumes: list[object] = [{"name": "guest", "emptyDir": {"sizeLimit": "64Mi"}}]
    for number, mount in enumerate(sandbox.settings.mounts):
        volume = {"name": f"mount-{number}"}
        volumes.append(volume | {"emptyDir": {}})
        install["volumeMounts"].append(volume | {"mountPath": f"{COPIES}/{number}"})
        main["volumeMounts"].append(volume | {"mountPath": mount_folder(mount), "readOnly": True})
        # What is not yet on disk counts as memory.
        install["resources"]["limits"]["memory"] = "512Mi"
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(sandbox.id),
            "labels": pod_labels(sandbox.id, sandbox.settings, cluster),
            "annotations": {
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                **cluster.pod.get("annotations", {}),
                "kubectl.kubernetes.io/default-container": MAIN,
                DETAILS: json.dumps(details),
            },
        },
        "spec": {
            **placement,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": _deadline(sandbox, cluster),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": volumes,
            "initContainers": [install],
            "containers": [main, _helper(RELAY, [_IMAGE_GUEST, "wait", _SOCKET], cluster)],
        },
    }


def _deadline(sandbox: NewSandbox, cluster: ClusterSettings) -> int:
    """The Pod's longest life, which allows twice the attempt's time.

    It cannot be put off later, and an attempt's clock stops while others hold it up.
    """
    working = 2 * (sandbox.lifetime or _UNKNOWN_LIFETIME) + _TEARDOWN_SECONDS
    return math.ceil(cluster.start_seconds + working + sandbox.may_keep_for)


def _resources(settings: SandboxSettings, cluster: ClusterSettings) -> dict[str, Any]:
    """The container's requests and limits.

    What an experiment asks for is reserved, so that its verdicts do not depend on its neighbours.
    """
    asked = {}
    if settings.HasField("cpus"):
        asked["cpu"] = f"{round(settings.cpus * 1000)}m"
    if settings.HasField("memory_bytes"):
        asked["memory"] = str(settings.memory_bytes)
    usual = cluster.pod.get("resources", {})
    limits = usual.get("limits", {})
    # An operator's limit may be below ours. With no request, the cluster reserves the limit.
    requests = {name: amount for name, amount in _REQUESTS.items() if name not in limits}
    return {"limits": _LIMITS | limits | asked, "requests": requests | usual.get("requests", {}) | asked}


def _install_command(settings: SandboxSettings, cluster: ClusterSettings) -> list[str]:
    waits = _AWAIT_POLICY if not is_online(settings) and cluster.network_probe != "off" else ""
    waits += _AWAIT_MOUNTS if settings.mounts else ""
    if not waits:
        return _INSTALL.split()
    host, _, port = cluster.network_probe.rpartition(":")
    return ["bash", "-ec", _INSTALL + waits, INIT, host.strip("[]"), port]


def _helper(name: str, command: list[str], cluster: ClusterSettings) -> dict[str, Any]:
    return {
        "name": name,
        "image": cluster.guest_image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "resources": {
            "limits": {"cpu": "1", "memory": "64Mi", "ephemeral-storage": "64Mi"},
            "requests": {"cpu": "10m", "memory": "16Mi", "ephemeral-storage": "8Mi"},
        },
        "securityContext": {
            "runAsUser": 10001,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
