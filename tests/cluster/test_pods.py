"""What Pods add to the conformance suite: their shape, and the causes of their failures."""

import asyncio
import json

import pytest

from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from tests.cluster.faulty_api import faulty_api
from tests.support.brokers import eventually, fault_of, running_broker
from tests.support.cluster import IMAGE, kubernetes_target
from tests.support.docker_images import entrypoint_image, non_root_image, registry, shell_less_image

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

MIB = 1 << 20
PROVIDER = "proveout_sandbox.providers.kubernetes"


def halts(fault):
    return fault.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT


async def status_of(broker):
    checked = await broker.stub.CheckProviders(pb.CheckProvidersRequest())
    return next(status for status in checked.providers if status.provider == "kubernetes")


async def test_a_pod_has_limits_a_deadline_no_token_and_the_guest_of_an_init_container(broker, target):
    settings = target.settings(cpus=0.5, memory_bytes=200 * MIB, env={"API_KEY": "sk-of-the-agent"})
    async with broker.sandbox(settings, lifetime=600) as sandbox:
        (pod,) = target.pods()
        limit = "cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes"
        assert await sandbox.sh(limit) == str(200 * MIB)
        assert "serviceaccount" not in await sandbox.sh("cat /proc/mounts")
        assert (await sandbox.sh("cat /proc/1/cmdline")).startswith("/.proveout/guest\0")
        assert await sandbox.sh("echo $API_KEY") == "sk-of-the-agent"
    spec = pod["spec"]
    assert spec["containers"][0]["resources"]["limits"]["cpu"] == "500m"
    assert spec["activeDeadlineSeconds"] == 300 + 2 * 600 + 900
    assert [container["image"] for container in spec["initContainers"]] == [IMAGE]
    assert "sk-of-the-agent" not in json.dumps(pod)
    assert not target.pods()


async def test_an_image_needs_no_shell_and_keeps_its_user_and_folder(broker, target):
    async with broker.sandbox(target.settings(image=shell_less_image())) as sandbox:
        assert (await sandbox.run("/tools/busybox", "pwd")).stdout == b"/workspace\n"
    async with broker.sandbox(target.settings(image=non_root_image())) as sandbox:
        assert await sandbox.sh("touch mine; echo $(id -u) $(pwd) $FROM_IMAGE") == "4321 /srv/app yes"
    async with broker.sandbox(target.settings(image=entrypoint_image())) as sandbox:
        assert await sandbox.sh("id -u") == "5000"


async def test_a_pulled_image_is_named_by_its_digest_and_a_failed_pull_gives_its_cause(broker, target):
    with registry() as served:
        settings = target.settings(image=f"{served.host}/served:1")
        image_id = (await broker.prepare(settings)).image_id
        async with broker.sandbox(settings, image_id=image_id):
            (pod,) = target.pods()
            assert pod["spec"]["containers"][0]["image"] == f"{served.host}/served@{image_id}"
        private = f"{served.host}/private:1"
        fault = await fault_of(broker.open(target.settings(image=private)))
        assert (fault.code, halts(fault)) == ("image-not-found", True)
        assert private in str(fault) and "401" in str(fault)

        async with running_broker(target.environ | {"PROVEOUT_KUBERNETES_GUEST_IMAGE": private}) as other:
            fault = await fault_of(other.open(target.settings()))
        assert fault.code == "provider-unavailable" and "PROVEOUT_KUBERNETES_GUEST_IMAGE" in str(fault)
    assert not target.pods()


async def test_an_unschedulable_pod_gives_the_schedulers_words(target):
    async with running_broker(target.environ | {"PROVEOUT_KUBERNETES_START_SECONDS": "10"}) as broker:
        fault = await fault_of(broker.open(target.settings(cpus=4096)))
    assert (fault.code, halts(fault)) == ("sandbox-unschedulable", True)
    assert "Insufficient cpu" in str(fault)
    assert not target.pods()


async def test_a_kill_for_memory_is_told_as_that(broker, target):
    async with broker.sandbox(target.settings(memory_bytes=64 * MIB)) as sandbox:
        fault = await fault_of(sandbox.run("python3", "-c", "b'x' * (1 << 30)"))
    assert fault.code == "sandbox-out-of-memory"
    assert not target.pods()


async def test_a_pod_at_its_deadline_says_so(broker, target):
    async with broker.sandbox(target.settings()) as sandbox:
        sooner = json.dumps({"spec": {"activeDeadlineSeconds": 1}})
        target.kubectl("patch", "pod", f"proveout-{sandbox.id}", f"--patch={sooner}")
        fault = await fault_of(sandbox.run("sleep", "999"))
    assert fault.code == "sandbox-lost" and "DeadlineExceeded" in str(fault)


async def test_a_silent_command_outlives_its_lifetime_its_lease_and_every_timeout(
    broker, target, monkeypatch
):
    image_id = (await broker.prepare(target.settings())).image_id
    # A lifetime also bounds the wait for a start, which a busy machine needs.
    monkeypatch.setattr(f"{PROVIDER}.provider._SHARE_FOR_STARTING", 60)
    monkeypatch.setattr("proveout_sandbox.sandbox.LEASE", 10)
    monkeypatch.setattr("proveout_sandbox.channel._PING_INTERVAL", 1)
    async with broker.sandbox(target.settings(), image_id=image_id, lifetime=5) as sandbox:
        assert await sandbox.sh("sleep 65; echo alive") == "alive"


@pytest.mark.parametrize("fate", ["lose", 500])
async def test_a_create_whose_answer_is_lost_leaves_no_second_pod(target, tmp_path, fate):
    async with faulty_api() as api, running_broker(target.through(api.url, tmp_path / "config")) as broker:
        await broker.prepare(target.settings())
        api.requests.clear()
        api.plan = [fate]
        async with broker.sandbox(target.settings()) as sandbox:
            assert len(target.pods()) == 1
            changes = [line.split()[0] for line in api.requests if not line.startswith("GET")]
            assert changes == ["POST", "DELETE", "POST"]
            assert await sandbox.sh("echo usable") == "usable"
    assert not target.pods()


async def test_a_broken_connection_loses_the_sandbox_and_leaves_no_pod(target, tmp_path):
    async with faulty_api() as api, running_broker(target.through(api.url, tmp_path / "config")) as broker:
        sandbox = await broker.open(target.settings())
        api.cut_connections()
        fault = await fault_of(sandbox.call.read())
        assert fault.code == "sandbox-lost" and "connection" in str(fault)
        await eventually(lambda: not target.pods())


async def test_every_page_is_listed_and_a_strangers_pod_is_left_alone(broker, target, monkeypatch):
    monkeypatch.setattr(f"{PROVIDER}.api.PAGE_SIZE", 1)
    nowhere = json.dumps({"spec": {"nodeSelector": {"no": "node"}}})
    labels = "--labels=proveout/sandbox=theirs"
    target.kubectl("run", "a-stranger", f"--image={IMAGE}", labels, f"--overrides={nowhere}")
    async with broker.sandbox(target.settings()) as one, broker.sandbox(target.settings()) as two:
        assert set(await broker.listed()) == {one.id, two.id}
        assert await broker.prune(include_kept=True) == set()
    assert [pod["metadata"]["name"] for pod in target.pods()] == ["a-stranger"]
    target.kubectl("delete", "pod", "a-stranger")


async def test_missing_rights_are_named(broker, target):
    assert (await status_of(broker)).usable
    async with running_broker(target.environ | {"PROVEOUT_KUBERNETES_NAMESPACE": "default"}) as other:
        status, fault = await status_of(other), await fault_of(other.open(target.settings()))
    assert not status.usable and "create pods," in status.remedy
    assert (fault.code, halts(fault)) == ("provider-unavailable", True) and "forbidden" in str(fault)


async def test_a_sandbox_waits_for_room_in_the_quota(tmp_path):
    with kubernetes_target(tmp_path, values=["sandboxes.quota.pods=1"]) as target:
        async with (
            faulty_api() as api,
            running_broker(target.through(api.url, tmp_path / "config")) as broker,
        ):
            first = await broker.open(target.settings())
            api.requests.clear()
            second = asyncio.create_task(broker.open(target.settings()))
            await eventually(lambda: sum(line.startswith("POST") for line in api.requests) > 1)
            assert len(target.pods()) == 1
            await first.destroy()
            assert await (await second).sh("echo in") == "in"
