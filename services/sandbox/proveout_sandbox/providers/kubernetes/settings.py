"""What the broker's operator says about the cluster. An experiment can change none of it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_sandbox import faults

GUEST_IMAGE = "PROVEOUT_KUBERNETES_GUEST_IMAGE"

# What PROVEOUT_KUBERNETES_POD may set. Nothing here gives a sandbox the node, or the cluster's API.
_POD_FIELDS = {
    "affinity": dict,
    "annotations": dict,
    "dnsConfig": dict,
    "dnsPolicy": str,
    "hostUsers": bool,
    "imagePullSecrets": list,
    "labels": dict,
    "nodeSelector": dict,
    "priorityClassName": str,
    "resources": dict,
    "runtimeClassName": str,
    "tolerations": list,
    "topologySpreadConstraints": list,
}


@dataclass(frozen=True)
class ClusterSettings:
    guest_image: str
    # Empty means those of the kubeconfig or the service account.
    context: str
    namespace: str
    start_seconds: float
    # What an offline Pod must fail to reach. Empty means the API server, and "off" nothing.
    network_probe: str
    pod: Mapping[str, Any]


def read_settings(environ: Mapping[str, str]) -> ClusterSettings:
    def variable(name: str) -> str:
        return environ.get(f"PROVEOUT_KUBERNETES_{name}", "").strip()

    if not (guest_image := variable("GUEST_IMAGE")):
        remedy = N_(
            "Build deploy/Dockerfile, push the image where the cluster can pull it, "
            "and set PROVEOUT_KUBERNETES_GUEST_IMAGE to its name."
        )
        raise faults.Unavailable(N_("Pod sandboxes are not set up."), remedy)
    probe = variable("NETWORK_PROBE")
    host, _, port = probe.rpartition(":")
    if probe not in ("", "off") and not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise unavailable(N_("Set PROVEOUT_KUBERNETES_NETWORK_PROBE to address:port, or to off."))
    seconds = variable("START_SECONDS") or "300"
    if not (seconds.isdecimal() and len(seconds) < 7 and int(seconds)):
        raise unavailable(N_("Set PROVEOUT_KUBERNETES_START_SECONDS to a whole number of seconds, above 0."))
    return ClusterSettings(
        guest_image, variable("CONTEXT"), variable("NAMESPACE"), int(seconds), probe, _pod(variable("POD"))
    )


def unavailable(message: str, *, retryable: bool = False) -> Fault:
    return faults.halting("provider-unavailable", message, retryable=retryable)


def _pod(text: str) -> dict[str, Any]:
    try:
        given = json.loads(text or "{}")
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise unavailable(N_("Set PROVEOUT_KUBERNETES_POD to a JSON object."))
    for name, value in given.items():
        parts = value.values() if name == "resources" and isinstance(value, dict) else ()
        if type(value) is not _POD_FIELDS.get(name) or not all(isinstance(part, dict) for part in parts):
            raise faults.Unavailable(
                N_("PROVEOUT_KUBERNETES_POD cannot hold that `{name}`.").format(name=name[:100]),
                N_("It takes these, as a Pod has them: {known}.").format(known=", ".join(_POD_FIELDS)),
            )
    return given
