"""A mount is copied to a Docker engine once for each content, whatever happens to whoever copies it."""

import asyncio

import pytest

from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import Mount
from tests.support.brokers import broker_process, eventually, running_broker, unique
from tests.support.docker_images import engine
from tests.support.engine_proxy import engine_proxy

pytestmark = [pytest.mark.docker, pytest.mark.parametrize("target", ["docker"], indirect=True)]


class Source:
    def __init__(self, path, target, forget_copies):
        self.path, self._forget_copies = path, forget_copies
        self.settings = target.settings(mounts=[Mount(name="data", source=str(path))])
        self.change()

    def change(self):
        self.text = unique()
        self.path.write_text(self.text)
        self.seal = self._forget_copies(self.path)

    def volumes(self, kind):
        found = engine().volumes.list(filters={"name": self.seal, "label": f"proveout.mount={kind}"})
        return [volume.name for volume in found]

    async def read_in(self, broker):
        async with broker.sandbox(self.settings) as sandbox:
            return await sandbox.sh(f"cat {sandbox.info.mounts['data']}")


@pytest.fixture
def source(tmp_path, target, forget_copies):
    return Source(tmp_path / "data", target, forget_copies)


async def test_a_remote_engine_gets_one_copy_for_all_runs_and_another_for_new_content(
    target, source, tmp_path
):
    async with engine_proxy(tmp_path, tls=True) as (proxy, variables):

        def uploads():
            return sum(line.startswith("PUT") and "path=%2Fcopy" in line for line in proxy.requests)

        async with running_broker(target.environ | variables) as broker:
            await broker.prepare(source.settings, dry_run=True)
            assert uploads() == 0
            await asyncio.gather(broker.prepare(source.settings), broker.prepare(source.settings))
            assert uploads() == 1
        async with running_broker(target.environ | variables) as broker:
            assert (await source.read_in(broker), uploads()) == (source.text, 1)
            source.change()
            await broker.prepare(source.settings)
            assert (await source.read_in(broker), uploads()) == (source.text, 2)


async def test_brokers_that_copy_at_once_end_with_the_same_copy(target, broker, source):
    async with running_broker(target.environ) as other:
        assert await asyncio.gather(source.read_in(broker), source.read_in(other)) == [source.text] * 2
    assert len(source.volumes("copy")) == 1


async def test_a_copy_whose_broker_was_killed_is_never_used_and_is_cleared_away(
    target, broker, source, tmp_path
):
    async with (
        engine_proxy(tmp_path, tls=True) as (proxy, variables),
        broker_process(target.environ | variables) as (doomed, process),
    ):
        proxy.swallow = "path=%2Fcopy"
        call = doomed.stub.Prepare(pb.PrepareRequest(settings=source.settings))
        await eventually(lambda: any(proxy.swallow in line for line in proxy.requests))
        (half_made,) = source.volumes("copy")
        assert await source.read_in(broker) == source.text
        await broker.prune()
        assert half_made in source.volumes("copy")
        process.kill()
        call.cancel()
    await broker.prune()
    (whole,) = source.volumes("copy")
    assert whole != half_made


async def test_a_copy_that_was_removed_is_made_again(broker, source):
    await broker.prepare(source.settings)
    engine().api.remove_volume(*source.volumes("copy"))
    assert await source.read_in(broker) == source.text
    await broker.prune()
    assert not source.volumes("empty") and len(source.volumes("copy")) == 1


async def test_pruning_removes_a_copy_once_no_sandbox_uses_it(broker, source):
    async with broker.sandbox(source.settings):
        await broker.stub.Prune(pb.PruneRequest(include_mounts=True))
        assert source.volumes("copy") and source.volumes("seal")
    await broker.stub.Prune(pb.PruneRequest(include_mounts=True))
    assert not source.volumes("copy") and not source.volumes("seal")


async def test_the_prune_command_removes_a_copy_that_no_sandbox_uses(broker, source, project):
    await broker.prepare(source.settings)
    assert source.volumes("copy")
    pruned = await asyncio.to_thread(project.cli, "sandbox", "prune")
    assert pruned.code == 0, pruned.stderr
    assert not source.volumes("copy") and not source.volumes("seal")
