"""Whether a namespace's NetworkPolicies cut a Pod off. They add up: what any one allows is allowed."""

from collections.abc import Mapping, Sequence
from typing import Any

from proveout_common.i18n import N_
from proveout_sandbox import faults


def check_cut_off(policies: Sequence[Any], labels: Mapping[str, str], namespace: str) -> None:
    applying = [one for one in policies if _selects(one["spec"].get("podSelector", {}), labels)]
    for direction in ("Egress", "Ingress"):
        ruling = [one for one in applying if direction in one["spec"].get("policyTypes", [])]
        if not ruling:
            message = N_(
                "network=False needs a NetworkPolicy in the namespace {namespace} that denies all traffic "
                "to and from Pods labelled proveout/network=none."
            )
            raise faults.bad_setting(message.format(namespace=namespace))
        for policy in ruling:
            if policy["spec"].get(direction.lower()):
                message = N_(
                    "network=False cannot be honoured: the NetworkPolicy {name} allows traffic of Pods "
                    "labelled proveout/network=none. Make its podSelector leave them out."
                )
                raise faults.bad_setting(message.format(name=policy["metadata"]["name"]))


def _selects(selector: Any, labels: Mapping[str, str]) -> bool:
    wanted = selector.get("matchLabels", {}).items() <= labels.items()
    return wanted and all(_meets(one, labels) for one in selector.get("matchExpressions", []))


def _meets(expression: Any, labels: Mapping[str, str]) -> bool:
    key, operator = expression["key"], expression["operator"]
    found = labels.get(key) in expression["values"] if operator in ("In", "NotIn") else key in labels
    return found == (operator in ("In", "Exists"))
