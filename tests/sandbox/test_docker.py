"""What only the Docker provider has: images, builds, limits and an engine that may be far away."""

import asyncio
import contextlib
import json
import random
import socket
import tempfile
from pathlib import Path

import certifi
import grpc
import pytest

from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, SandboxSettings
from tests.support import docker_images
from tests.support.brokers import broker_process, containers, eventually, fault_of, running_broker, unique
from tests.support.docker_images import busybox_image, engine
from tests.support.engine_proxy import engine_proxy

pytestmark = [pytest.mark.docker, pytest.mark.parametrize("target", ["docker"], indirect=True)]
MIB = 1024 * 1024


def docker(**settings):
    return SandboxSettings(provider="docker", **settings)


def inspect(sandbox):
    return engine().api.inspect_container(f"proveout-{sandbox.id}")


@pytest.fixture
def short_path():
    """A unix socket's path cannot be long."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def built_images():
    image_ids = set()
    yield image_ids
    for image_id in image_ids:
        engine().api.remove_image(image_id, force=True)


@pytest.mark.parametrize(
    ("image", "settings", "ids", "workdir"),
    [
        (docker_images.shell_less_image, {}, "0:0", "/workspace"),
        (docker_images.non_root_image, {}, "4321:4322", "/srv/app"),
        (docker_images.entrypoint_image, {}, "5000:0", "/workspace"),
        (docker_images.non_root_image, {"user": "1000:1001", "workdir": "/a/b"}, "1000:1001", "/a/b"),
    ],
)
async def test_any_image_works_as_its_user(broker, image, settings, ids, workdir):
    async def busybox(*argv, **options):
        return (await sandbox.run("/tools/busybox", *argv, **options)).stdout.decode().split()

    async with broker.sandbox(docker(image=image(), **settings)) as sandbox:
        await sandbox.stub.Snapshot(pb.SnapshotRequest(sandbox=sandbox.id))
        await sandbox.write("uploaded/file", b"data")
        await busybox("touch", "uploaded/made")
        await sandbox.stub.Snapshot(pb.SnapshotRequest(sandbox=sandbox.id, snapshot={"turn": 0}))
        assert await busybox("stat", "-c", "%u:%g", "uploaded", "uploaded/file", "uploaded/made") == [ids] * 3
        assert await busybox("pwd") == [workdir] == [sandbox.info.workdir]
        assert await busybox("id", "-u", root=True) == ["0"]
        responses = [response async for response in sandbox.stub.Diff(pb.DiffRequest(sandbox=sandbox.id))]
        changed = [file.path for response in responses for part in response.parts for file in part.diff.files]
        assert sorted(changed) == ["uploaded/file", "uploaded/made"]


async def test_commands_have_the_images_environment_and_their_users_home(broker):
    async with broker.sandbox(docker(image=docker_images.non_root_image())) as sandbox:
        assert await sandbox.sh("echo $FROM_IMAGE $HOME") == "yes /home/app"


async def test_an_unknown_user_halts_the_experiment(broker):
    fault = await fault_of(broker.open(docker(image=busybox_image(), user="stranger")))
    assert (fault.code, fault.error.failure_class.scope) == ("unknown-user", FAILURE_SCOPE_EXPERIMENT)
    assert "stranger" in str(fault)


async def test_a_container_has_its_limits_and_no_log_network_or_secret_of_its_own(broker):
    settings = docker(image=busybox_image(), cpus=0.5, memory_bytes=64 * MIB, env={"KEY": "sk-secret"})
    async with broker.sandbox(settings) as sandbox:
        container = inspect(sandbox)
        host = container["HostConfig"]
        assert (host["NanoCpus"], host["Memory"], host["PidsLimit"]) == (500_000_000, 64 * MIB, 4096)
        assert host["MemorySwap"] in (64 * MIB, -1)
        assert host["LogConfig"]["Type"] == "none"
        assert list(container["NetworkSettings"]["Networks"]) == ["bridge"]
        assert [(mount["Type"], mount["RW"]) for mount in container["Mounts"]] == [("volume", False)]
        assert "sk-secret" not in json.dumps(container)


async def test_more_cpus_than_the_engine_has_halts_the_experiment(broker):
    fault = await fault_of(broker.open(docker(image=busybox_image(), cpus=9999)))
    assert (fault.code, fault.error.failure_class.scope) == (
        "invalid-sandbox-setting",
        FAILURE_SCOPE_EXPERIMENT,
    )


async def test_running_out_of_memory_is_an_error_and_not_an_exit_code(broker, target):
    async with broker.sandbox(target.settings(memory_bytes=64 * MIB)) as sandbox:
        call = sandbox.start("python3", "-uc", "print('before'); b'x' * 2**30")
        assert (await call.read()).output[0].data.startswith(b"before")

        async def rest():
            while await call.read() is not grpc.aio.EOF:
                pass

        fault = await fault_of(rest())
        assert (fault.status, fault.code) == (grpc.StatusCode.ABORTED, "sandbox-out-of-memory")


async def test_a_guest_killed_for_memory_gives_that_cause(broker):
    sandbox = await broker.open(docker(image=busybox_image(), memory_bytes=16 * MIB))
    # Files in /dev/shm count as memory, and the guest is the only process to blame.
    for call in (sandbox.write("/dev/shm/ballast", bytes(40 * MIB)), sandbox.call.read()):
        assert (await fault_of(call)).code == "sandbox-out-of-memory"


async def test_a_frozen_container_can_be_destroyed(broker, target):
    sandbox = await broker.open(docker(image=busybox_image()))
    engine().api.pause(f"proveout-{sandbox.id}")
    assert await sandbox.destroy()
    assert not target.remains(sandbox.id)


async def test_a_missing_image_halts_the_experiment_and_a_dry_run_pulls_nothing(broker):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        image = f"127.0.0.1:{closed.getsockname()[1]}/missing:1"
        assert (await broker.prepare(docker(image=image), dry_run=True)).image_id == ""
        for name in (image, "not a name", "../containers"):
            for call in (broker.prepare(docker(image=name)), broker.open(docker(image=name))):
                fault = await fault_of(call)
                assert (fault.code, fault.error.failure_class.scope) == (
                    "image-not-found",
                    FAILURE_SCOPE_EXPERIMENT,
                )
                assert name in str(fault)


async def test_an_image_is_pulled_once_however_many_ask(broker, built_images):
    with docker_images.registry() as registry:
        settings = docker(image=f"{registry.host}/served:1")
        image_ids = {
            each.image_id for each in await asyncio.gather(*(broker.prepare(settings) for _ in range(5)))
        }
        built_images |= image_ids
        assert image_ids == {registry.image_id}
        assert sum(path.endswith(registry.image_id) for path in registry.requested) == 1
        denied = await fault_of(broker.prepare(docker(image=f"{registry.host}/private:1")))
        assert (denied.code, denied.error.failure_class.scope) == (
            "provider-unavailable",
            FAILURE_SCOPE_EXPERIMENT,
        )
        assert "docker login" in str(denied)
    async with broker.sandbox(settings) as sandbox:
        assert await sandbox.sh("echo pulled") == "pulled"


async def test_a_dockerfile_is_built_again_only_when_its_context_changes(broker, tmp_path, built_images):
    context = tmp_path / "first"
    context.mkdir()
    (context / "Sandbox.Dockerfile").write_text(f"FROM {busybox_image()}\nCOPY . /copied\n")
    (context / ".dockerignore").write_text("# notes\n*.log\n")
    (context / "data").write_text(content := unique())

    async def image_id(dry_run=False):
        return (
            await broker.prepare(docker(dockerfile=str(context / "Sandbox.Dockerfile")), dry_run)
        ).image_id

    assert await image_id(dry_run=True) == ""
    (context / "ignored.log").write_text("one")
    (first,) = set(await asyncio.gather(image_id(), image_id()))
    built_images.add(first)
    (context / "ignored.log").write_text("two")
    (context / ".proveout").mkdir()
    (context / ".env").write_text("OPENAI_API_KEY=not-for-the-image")
    (context / "data").write_text(content)
    context = context.rename(tmp_path / "moved")
    assert await image_id(dry_run=True) == first

    (context / "data").write_text(unique())
    built_images.add(second := await image_id())
    assert second != first
    async with broker.sandbox(
        docker(dockerfile=str(context / "Sandbox.Dockerfile")), image_id=first
    ) as sandbox:
        assert await sandbox.sh("ls /copied; cat /copied/data") == f"Sandbox.Dockerfile\ndata\n{content}"


async def test_two_folders_with_the_same_content_get_one_image_when_built_at_once(
    broker, tmp_path, built_images
):
    dockerfiles = [tmp_path / name / "Dockerfile" for name in ("one", "two", "three")]
    text = f"FROM {busybox_image()}\nRUN sleep 1; echo {unique()} >/made\n"
    for dockerfile in dockerfiles:
        dockerfile.parent.mkdir()
        dockerfile.write_text(text)

    prepared = await asyncio.gather(*(broker.prepare(docker(dockerfile=str(one))) for one in dockerfiles))
    built_images |= (image_ids := {each.image_id for each in prepared})

    later = await broker.prepare(docker(dockerfile=str(dockerfiles[0])), True)
    assert image_ids == {later.image_id}


async def test_a_failed_build_shows_the_end_of_its_log(broker, tmp_path):
    dockerfile = tmp_path / "Dockerfile"
    assert (await fault_of(broker.prepare(docker(dockerfile=str(dockerfile))))).code == "image-not-found"
    for text, shown in (("RUN seq 5000 >&2; exit 9", "\n4999\n5000"), ("FLY away", "FLY")):
        dockerfile.write_text(f"FROM {busybox_image()}\n{text}\n")
        fault = await fault_of(broker.prepare(docker(dockerfile=str(dockerfile))))
        assert (fault.code, fault.error.failure_class.scope) == (
            "image-build-failed",
            FAILURE_SCOPE_EXPERIMENT,
        )
        assert shown in str(fault)
        assert "\x1b" not in str(fault)
        assert "\n100\n" not in str(fault)


async def test_an_engine_behind_tls_works_and_its_loss_is_reported(target, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certifi.where())
    async with (
        engine_proxy(tmp_path, tls=True) as (proxy, variables),
        running_broker(target.environ | variables) as broker,
    ):
        sandbox = await broker.open(docker(image=busybox_image()))
        data = random.Random(4).randbytes(12 * MIB)
        assert (await sandbox.run("cat", stdin=data)).stdout == data
        proxy.cut()
        assert (await fault_of(sandbox.call.read())).code == "sandbox-lost"
    assert not target.remains(sandbox.id)


async def test_a_container_whose_creation_was_never_confirmed_is_found_and_removed(target, short_path):
    async with (
        engine_proxy(short_path) as (proxy, variables),
        running_broker(target.environ | variables) as broker,
    ):
        proxy.lose_answer = "/containers/create"
        async with broker.sandbox(docker(image=busybox_image())) as sandbox:
            assert [event.WhichOneof("event") for event in sandbox.events] == [
                "creating",
                "retrying",
                "ready",
            ]
            assert [container["State"] for container in target.remains(sandbox.id)] == ["running"]


async def test_a_container_that_never_started_goes_with_its_killed_broker(target, short_path):
    async with (
        engine_proxy(short_path) as (proxy, variables),
        broker_process(target.environ | variables) as (doomed, process),
    ):
        proxy.swallow, mark = "/start", unique()
        doomed_call = doomed.stub.Open(
            pb.OpenRequest(settings=docker(image=busybox_image()), labels={"mark": mark})
        )
        await eventually(lambda: any("/start" in line for line in proxy.requests))
        (info,) = (info for info in (await doomed.listed()).values() if info.labels.get("mark") == mark)
        assert [container["State"] for container in target.remains(info.id)] == ["created"]
        process.kill()
        await eventually(lambda: not target.remains(info.id))
        doomed_call.cancel()


async def test_foreign_containers_are_untouched_even_with_a_dead_runs_labels(broker, target):
    async with broker_process(target.environ) as (doomed, process):
        sandbox = await doomed.open(docker(image=busybox_image()))
        labels = inspect(sandbox)["Config"]["Labels"]
        foreign = engine().containers.run(busybox_image(), ["sleep", "300"], labels=labels, detach=True)
        process.kill()
    try:
        await eventually(lambda: len(containers(f"proveout.sandbox={sandbox.id}")) == 1)
        await broker.prune()
        assert sandbox.id not in await broker.listed()
        assert not await broker.destroy(sandbox.id)
        foreign.reload()
        assert foreign.status == "running"
    finally:
        with contextlib.suppress(Exception):
            foreign.remove(force=True)


async def test_the_guest_is_put_back_if_its_volume_is_pruned(target, monkeypatch):
    volume = f"proveout-guest-{unique()}"
    monkeypatch.setattr("proveout_sandbox.providers.docker.volumes._volume_name", lambda _: volume)

    async def greeting():
        async with broker.sandbox(docker(image=busybox_image())) as sandbox:
            return await sandbox.sh("echo hello")

    async with running_broker(target.environ) as broker:
        for _ in range(2):
            assert await asyncio.gather(greeting(), greeting()) == ["hello"] * 2
            engine().api.remove_volume(volume)
