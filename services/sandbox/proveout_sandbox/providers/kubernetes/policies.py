"""Whether a namespace's NetworkPolicies close a Pod. They add up: what any one allows is allowed."""

from collections.abc import Mapping, Sequence
from typing import Any

from proveout_common.text.i18n import N_
from proveout_sandbox import faults


def check_closed(
    policies: Sequence[Any], labels: Mapping[str, str], namespace: str, *, may_go_out: bool = False
) -> None:
    """Refuses a Pod that the policies leave open.

    Nothing may come in. What may go out is the operator's to say, but a policy must say it.
    """
    applying = [one for one in policies if _selects(one["spec"].get("podSelector", {}), labels)]
    for direction in ("Egress", "Ingress"):
        ruling = [one for one in applying if direction in one["spec"].get("policyTypes", [])]
        if not ruling:
            message = N_(
                "A sandbox needs a NetworkPolicy in the namespace {namespace} that denies all traffic to and "
                "from Pods labelled app.kubernetes.io/name=proveout-sandbox. The Helm chart has one to copy."
            )
            raise faults.bad_setting(message.format(namespace=namespace))
        for policy in ruling:
            if policy["spec"].get(direction.lower()) and not (may_go_out and direction == "Egress"):
                message = N_(
                    "The NetworkPolicy {name} allows traffic of Pods labelled proveout/network={label} "
                    "that a sandbox must not have. Make its podSelector leave them out."
                )
                label = "open" if may_go_out else "none"
                raise faults.bad_setting(message.format(name=policy["metadata"]["name"], label=label))


def _selects(selector: Any, labels: Mapping[str, str]) -> bool:
    wanted = selector.get("matchLabels", {}).items() <= labels.items()
    return wanted and all(_meets(one, labels) for one in selector.get("matchExpressions", []))


def _meets(expression: Any, labels: Mapping[str, str]) -> bool:
    key, operator = expression["key"], expression["operator"]
    found = labels.get(key) in expression["values"] if operator in ("In", "NotIn") else key in labels
    return found == (operator in ("In", "Exists"))
