"""What needs no cluster: the Pod's manifest, the reading of its status, and an API server that refuses."""

import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Mount, SandboxSettings
from proveout_sandbox.provider import NewSandbox
from proveout_sandbox.providers.kubernetes import status
from proveout_sandbox.providers.kubernetes.manifest import manifest
from proveout_sandbox.providers.kubernetes.settings import GUEST_IMAGE, read_settings
from tests.support.brokers import broker_environ, fault_of, running_broker

SETTINGS = SandboxSettings(provider="kubernetes", image="mine:1")


def planned(sandbox_id="7c2mq0xd", pod=None, **settings):
    cluster = read_settings({GUEST_IMAGE: "guest:1", "PROVEOUT_KUBERNETES_POD": json.dumps(pod or {})})
    new = NewSandbox(sandbox_id, "host:1:2", {}, SandboxSettings(**settings), "", lifetime=100)
    return manifest(new, cluster, image="mine:1", workdir="/workspace")


def halts(fault):
    return fault.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT


def test_a_pod_is_limited_and_holds_no_token_or_secret():
    pod = planned(cpus=0.25, env={"API_KEY": "sk-of-the-agent"}, mounts=[Mount(name="tool", source="/tool")])
    spec = pod["spec"]
    (install,), (main, relay) = spec["initContainers"], spec["containers"]
    assert (spec["automountServiceAccountToken"], spec["activeDeadlineSeconds"]) == (False, 300 + 200 + 900)
    assert [one["image"] for one in (install, main, relay)] == ["guest:1", "mine:1", "guest:1"]
    for one in (install, main, relay):
        assert set(one["resources"]["limits"]) == {"cpu", "memory", "ephemeral-storage"}
    assert main["resources"]["limits"]["cpu"] == main["resources"]["requests"]["cpu"] == "250m"
    assert [mount["readOnly"] for mount in main["volumeMounts"]] == [True, True]
    assert "sk-of-the-agent" not in json.dumps(pod)


def test_an_operator_places_pods_and_cannot_relabel_their_network():
    pod = planned(pod={"runtimeClassName": "gvisor", "labels": {"proveout/network": "open"}}, network=False)
    assert pod["spec"]["runtimeClassName"] == "gvisor"
    assert pod["metadata"]["labels"]["proveout/network"] == "none"


def test_an_operators_limit_is_never_below_its_request():
    pod = planned(pod={"resources": {"limits": {"memory": "128Mi", "cpu": 4}, "requests": {"cpu": 3}}})
    resources = pod["spec"]["containers"][0]["resources"]
    # Without a request, a container's is its limit.
    assert "memory" not in resources["requests"] and resources["requests"]["cpu"] == 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GUEST_IMAGE", " "),
        ("POD", "{"),
        ("POD", '{"hostNetwork": true}'),
        ("POD", '{"resources": {"limits": 3}}'),
        ("START_SECONDS", "0"),
        ("NETWORK_PROBE", "host"),
    ],
)
def test_a_wrong_variable_is_named(name, value):
    with pytest.raises(Exception, match=f"PROVEOUT_KUBERNETES_{name}"):
        read_settings({GUEST_IMAGE: "guest:1", f"PROVEOUT_KUBERNETES_{name}": value})


def state(container, **state):
    return {"containerStatuses": [{"name": container, "state": state}]}


def condition(kind, value, **said):
    return {"conditions": [{"type": kind, "status": value, **said}]}


def not_pulled(container, message):
    return state(container, waiting={"reason": "ErrImagePull", "message": message})


@pytest.mark.parametrize(
    ("seen", "at_once", "code", "words"),
    [
        (not_pulled("sandbox", "manifest unknown"), True, "image-not-found", "mine:1: manifest unknown"),
        (not_pulled("sandbox", "i/o timeout"), False, "image-not-found", "i/o timeout"),
        (not_pulled("guest", "access denied"), True, "provider-unavailable", GUEST_IMAGE),
        (state("guest", terminated={"exitCode": 9}), True, "invalid-sandbox-setting", "NetworkPolicy"),
        (condition("PodScheduled", "False", message="No cpu"), False, "sandbox-unschedulable", "No cpu"),
        ({"phase": "Failed", "reason": "OutOfpods"}, True, "sandbox-create-failed", "OutOfpods"),
        (state("sandbox", waiting={"reason": "Slow"}), False, "sandbox-create-failed", "30 s (Slow)"),
    ],
)
def test_a_pod_that_does_not_start_gives_its_cause(seen, at_once, code, words):
    pod = planned() | {"status": seen}
    assert not status.is_running(pod) and bool(status.failure_to_start(pod)) == at_once
    fault = status.failure_to_start(pod) or status.cause_of_delay(pod, 30)
    assert fault.code == code and words in str(fault)


@pytest.mark.parametrize(
    ("seen", "code", "words"),
    [
        (
            state("sandbox", terminated={"exitCode": 137, "reason": "OOMKilled"}),
            "sandbox-out-of-memory",
            "raise",
        ),
        (state("sandbox", terminated={"exitCode": 137, "reason": "Error"}), "sandbox-lost", "signal 9"),
        ({"reason": "Evicted", "message": "Low on disk"}, "sandbox-lost", "Evicted: Low on disk"),
        (condition("DisruptionTarget", "True", reason="Preemption"), "sandbox-lost", "Preemption"),
        (state("sandbox", running={}), "sandbox-lost", "connection"),
    ],
)
def test_a_pod_that_ends_gives_its_cause(seen, code, words):
    fault = status.cause_of_end(planned() | {"status": seen})
    assert fault.code == code and words in str(fault)


def policy(name, network=None, **rules):
    selector = {"matchLabels": {"proveout/network": network}} if network else {}
    spec = {"podSelector": selector, "policyTypes": ["Ingress", "Egress"], **rules}
    return {"metadata": {"name": name}, "spec": spec}


@pytest.fixture
async def api(tmp_path, monkeypatch):
    """It lists its Pods one to a page, and makes none."""
    monkeypatch.setattr("proveout_sandbox.providers.kubernetes.provider.backoff", lambda _: 0)
    api = SimpleNamespace(pods=[], refusal=500, creates=0, policies=[policy("closed")])

    async def answer(request):
        assert request.headers["Authorization"] == "Bearer sesame" and "/namespaces/mine/" in request.path
        if request.method == "POST":
            api.creates += 1
            api.asked_for = await request.json()
            return web.json_response({"message": "The server's words"}, status=api.refusal)
        if request.path.endswith("/networkpolicies"):
            return web.json_response({"items": api.policies, "metadata": {}})
        at = int(request.query.get("continue", 0))
        more = {"continue": str(at + 1)} if at + 1 < len(api.pods) else {}
        return web.json_response({"items": api.pods[at : at + 1], "metadata": more})

    async with RawTestServer(answer) as api.server:
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "mine"}}],
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{api.server.port}"}}],
            "users": [{"name": "it", "user": {"token": "sesame"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        environ = broker_environ(tmp_path, KUBECONFIG=str(tmp_path / "config"), **{GUEST_IMAGE: "guest:1"})
        async with running_broker(environ) as api.broker:
            yield api


@pytest.mark.parametrize(
    ("refusal", "code", "words", "creates"),
    [
        (401, "provider-unavailable", "Log in", 1),
        (403, "provider-unavailable", "The server's words", 1),
        (422, "invalid-sandbox-setting", "The server's words", 1),
        (429, "sandbox-create-failed", "The server's words", 3),
        (503, "sandbox-create-failed", "The server's words", 3),
    ],
)
async def test_only_a_refusal_that_may_pass_is_tried_again(api, refusal, code, words, creates):
    api.refusal = refusal
    fault = await fault_of(api.broker.prepare(SETTINGS))
    assert (fault.code, halts(fault), api.creates) == (code, True, creates)
    assert words in str(fault) and "sesame" not in str(fault)


async def test_every_page_is_listed_without_a_pod_that_only_has_the_label(api):
    api.pods = [planned("one"), planned("copied"), planned("two")]
    api.pods[1]["metadata"]["name"] = "a-copy"
    assert set(await api.broker.listed()) == {"one", "two"}


async def test_what_a_pod_cannot_honour_is_refused_before_one_is_made(api):
    for changes, words in [
        ({"memory_bytes": 1024}, "16 MiB"),
        ({"cpus": 0.001}, "0.01"),
        ({"options": {"gpu": "1"}}, "gpu"),
        ({"reach": ["db.test:5432"]}, "only ports of localhost"),
    ]:
        fault = await fault_of(
            api.broker.prepare(SandboxSettings(provider="kubernetes", image="a", **changes))
        )
        assert fault.code == "invalid-sandbox-setting" and words in str(fault)
    assert not api.creates


async def test_a_pod_is_refused_unless_policies_close_it_and_are_seen_to_be_enforced(api):
    for api.policies, words in [
        ([], "needs a NetworkPolicy in the namespace mine"),
        ([policy("offline", "none")], "needs a NetworkPolicy in the namespace mine"),
        ([policy("closed"), policy("visits", "open", ingress=[{}])], "visits allows traffic"),
        ([policy("everywhere", egress=[{}])], "everywhere allows traffic"),
    ]:
        fault = await fault_of(api.broker.prepare(SETTINGS))
        assert fault.code == "invalid-sandbox-setting" and words in str(fault)
    assert not api.creates

    api.policies = [policy("closed"), policy("internet", "open", egress=[{}])]
    await fault_of(api.broker.prepare(SETTINGS))
    assert api.asked_for["metadata"]["labels"]["proveout/network"] == "none"
