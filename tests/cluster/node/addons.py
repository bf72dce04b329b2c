"""Stands in for the two add-ons that no package here supplies: cluster DNS, and NetworkPolicy.

Names are served by dnsmasq. Policies become nftables rules, for as much of their language as the chart uses.
"""

import ipaddress
import json
import signal
import ssl
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

NODE, TOKEN = sys.argv[1:]
TLS = ssl.create_default_context(cafile="/shared/server.crt")
KINDS = {
    "pods": "api/v1",
    "services": "api/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
}
# A namespace with this prefix is left open, as by a network plug-in that knows no policies.
UNENFORCED = "unenforced"

known = {kind: {} for kind in KINDS}
changed = threading.Event()


def follow(kind):
    url = f"https://{NODE}:6443/{KINDS[kind]}/{kind}?watch=1&resourceVersion=0&timeoutSeconds=86400"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {TOKEN}"})
    while True:
        with urllib.request.urlopen(request, context=TLS) as events:
            known[kind].clear()
            for event in map(json.loads, events):
                if uid := event["object"]["metadata"].get("uid"):
                    known[kind][uid] = event["object"]
                    if event["type"] == "DELETED":
                        del known[kind][uid]
                    changed.set()


def every(kind):
    return list(known[kind].values())


def hosts():
    for service in every("services"):
        name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
        addresses = [service["spec"]["clusterIP"]]
        if addresses == ["None"]:
            addresses = [
                endpoint["addresses"][0]
                for part in selected("endpointslices", namespace, {"kubernetes.io/service-name": name})
                for endpoint in part["endpoints"] or []
                if endpoint["conditions"].get("ready")
            ]
        yield from (f"{address} {name}.{namespace}.svc.cluster.local\n" for address in addresses)


def selected(kind, namespace, labels):
    return [
        one
        for one in every(kind)
        if one["metadata"]["namespace"] == namespace
        and labels.items() <= one["metadata"].get("labels", {}).items()
    ]


def pod_addresses(namespace, selector):
    assert "matchExpressions" not in selector
    pods = selected("pods", namespace, selector.get("matchLabels", {}))
    live = [pod["status"] for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]
    return [status["podIP"] for status in live if "podIP" in status]


def peer_matches(namespace, peer, side):
    if block := peer.get("ipBlock"):
        if ipaddress.ip_network(block["cidr"]).version == 4:
            yield f"ip {side} {block['cidr']}" + "".join(
                f" ip {side} != {no}" for no in block.get("except", [])
            )
    elif peer.get("namespaceSelector", {}).get("matchLabels") == {
        "kubernetes.io/metadata.name": "kube-system"
    }:
        # Where a cluster's DNS would be.
        yield f"ip {side} {NODE}"
    else:
        yield from (f"ip {side} {address}" for address in pod_addresses(namespace, peer["podSelector"]))


def chain(direction, own_side, other_side, peers):
    allowed, isolated = [], set()
    for policy in every("networkpolicies"):
        namespace, spec = policy["metadata"]["namespace"], policy["spec"]
        if direction.title() not in spec["policyTypes"] or namespace.startswith(UNENFORCED):
            continue
        for address in pod_addresses(namespace, spec["podSelector"]):
            isolated.add(address)
            for rule in spec.get(direction, []):
                ports = [f"{one['protocol'].lower()} dport {one['port']}" for one in rule.get("ports", [])]
                others = [
                    m for peer in rule.get(peers, []) for m in peer_matches(namespace, peer, other_side)
                ]
                allowed += [
                    f"ip {own_side} {address} {other} {port} return"
                    for other in (others if peers in rule else [""])
                    for port in ports or [""]
                ]
    return "\n".join([*allowed, *(f"ip {own_side} {address} drop" for address in sorted(isolated))])


def rules():
    return f"""
        add table ip policies
        delete table ip policies
        table ip policies {{
            chain outward {{\n{chain("egress", "saddr", "daddr", "to")}\n}}
            chain inward {{\n{chain("ingress", "daddr", "saddr", "from")}\n}}
            chain between {{
                type filter hook forward priority 0
                ct state established,related accept; jump outward; jump inward
            }}
            chain to_node {{
                type filter hook input priority 0; ct state established,related accept; jump outward
            }}
        }}"""


def main():
    names = Path("/run/names")
    names.write_text("")
    options = ["--keep-in-foreground", "--no-resolv", "--no-hosts", "--local=/#/", f"--addn-hosts={names}"]
    dnsmasq = subprocess.Popen(["dnsmasq", *options, f"--listen-address={NODE}", "--bind-interfaces"])
    time.sleep(1)
    for kind in KINDS:
        threading.Thread(target=follow, args=[kind], daemon=True).start()
    applied = ""
    while changed.wait():
        changed.clear()
        if (listed := "".join(hosts())) != names.read_text():
            names.write_text(listed)
            dnsmasq.send_signal(signal.SIGHUP)
        if (wanted := rules()) != applied:
            subprocess.run(["nft", "--file", "-"], input=(applied := wanted), text=True, check=True)


if __name__ == "__main__":
    main()
