"""Several brokers and judges, of which some die or drain."""

import asyncio
import contextlib
import socket
import time

import pytest

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.peer import find_peer
from proveout_common.rpc.replicas import Replicas
from proveout_protos.guest_pb2 import Exec
from proveout_protos.judge_pb2 import GradeRequest
from proveout_protos.judge_pb2_grpc import JudgeStub
from proveout_protos.model_pb2 import JudgeQuery, JudgeSettings, Mount, SandboxSettings
from proveout_protos.sandbox_pb2 import ListSandboxesRequest, OpenRequest, PrepareRequest, PruneRequest
from proveout_protos.sandbox_pb2_grpc import SandboxStub
from proveout_runner.broker.sandbox import Sandbox
from proveout_runner.broker.services import Brokers, Judges
from tests.support.brokers import eventually
from tests.support.docker_images import busybox_image, engine
from tests.support.judge_server import JudgeServer
from tests.support.project import wait_until
from tests.support.served import TOKEN, Link, Served, certificate, port_of

EVALS = """
    import asyncio, os
    from proveout import evaluation
    from proveout.expect import equals

    async def hold(t, stage):
        with open(f"at-{t.eval_id.replace('/', '-')}", "a") as marks:
            print(stage, file=marks)
        while not os.path.exists("go"):
            await asyncio.sleep(0.05)

    @evaluation(cases=[{"n": n} for n in range(4)])
    async def begun(t, case):
        await t.sandbox.write("home", t.eval_id)
        await t.send("x")
        await hold(t, "begun")
        t.check(await t.sandbox.read("home"), equals(t.eval_id))

    @evaluation(cases=[{"n": n} for n in range(2)])
    async def unbegun(t, case):
        await t.sandbox.write("home", t.eval_id)
        await hold(t, "unbegun")
        await t.send("x")
        t.check(await t.sandbox.read("home"), equals(t.eval_id))
"""
EXPERIMENT = """
    from proveout import Experiment
    from proveout.agents import command
    from proveout.sandboxes import local

    experiment = Experiment(agent=command(["cat"]), sandbox=local())
"""


def listed(broker):
    with contextlib.closing(broker.channel()) as channel:
        sandboxes = SandboxStub(channel).ListSandboxes(ListSandboxesRequest()).sandboxes
    return [sandbox for sandbox in sandboxes if sandbox.provider == "local"]


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_broker_that_stops_costs_only_the_attempts_whose_agent_had_begun_on_it(project, tmp_path, ending):
    project.write("evals/e.py", EVALS)
    project.write("experiments/cat.py", EXPERIMENT)
    settings = {"PROVEOUT_ALLOW_PROVIDERS": "local", "PROVEOUT_DRAIN_SECONDS": 0.2}
    with Served("sandbox", tmp_path, **settings) as one, Served("sandbox", tmp_path, **settings) as other:
        env = {"PROVEOUT_TOKEN": TOKEN, "PROVEOUT_SANDBOX_ADDRESS": f"{one.address},{other.address}"}
        process = project.start("run", "--json", env=env)
        wait_until(lambda: len(list(project.root.glob("at-*"))) == 6)
        assert (len(listed(one)), len(listed(other))) == (3, 3)
        # Only two have not begun, so a broker that holds one of those holds both kinds.
        if not any("unbegun" in sandbox.labels["eval"] for sandbox in listed(one)):
            one, other = other, one
        doomed = {sandbox.labels["eval"] for sandbox in listed(one)}
        getattr(one.process, ending)()
        one.process.wait(60)
        wait_until(lambda: not list(one.folder.glob("proveout-*")))
        rerun = [project.root / f"at-{name.replace('/', '-')}" for name in doomed if "unbegun" in name]
        wait_until(lambda: all(len(marks.read_text().split()) == 2 for marks in rerun))
        project.write("go", "")
        finished = project.finish(process)
        assert listed(other) == []
    errored = {name for name in doomed if "/begun" in name}
    assert finished.verdicts == {
        line["eval"]: "errored" if line["eval"] in errored else "passed" for line in finished.attempts
    }
    assert len(finished.attempts) == 6
    assert {finished.attempt(name)["error"]["code"] for name in errored} == {"broker-lost"}
    for name in finished.verdicts:
        tries = (project.root / f"at-{name.replace('/', '-')}").read_text().splitlines()
        assert len(tries) == (2 if name in doomed - errored else 1), name


async def ready(brokers, settings, image_id=""):
    holds = contextlib.ExitStack()
    stub, call, response = await brokers.place(OpenRequest(settings=settings, image_id=image_id), holds)
    call.add_done_callback(lambda _: holds.close())
    while not response.HasField("ready"):
        response = await call.read()
    return stub, call, response.ready


@contextlib.asynccontextmanager
async def replicas_of(service, stub, addresses, **environ):
    replicas = Replicas(find_peer(service, {"PROVEOUT_TOKEN": TOKEN} | environ, addresses), stub)
    try:
        yield replicas
    finally:
        await replicas.close()


async def test_every_run_learns_an_images_id_from_the_same_replica_while_that_answers(tmp_path):
    with (
        Served("sandbox", tmp_path, PROVEOUT_ALLOW_PROVIDERS="local") as one,
        Served("sandbox", tmp_path, PROVEOUT_ALLOW_PROVIDERS="local") as other,
    ):

        async def prepare(number):
            addresses = [one.address, other.address][:: 1 if number % 2 else -1]
            settings = SandboxSettings(provider="local", env={"RUN": str(number)})
            async with replicas_of("sandbox", SandboxStub, ",".join(addresses)) as replicas:
                await Brokers(replicas).Prepare(PrepareRequest(settings=settings, dry_run=number % 3 == 0))

        def asked(broker):
            return broker.metric("proveout_calls_total", method="Prepare")

        await asyncio.gather(*map(prepare, range(16)))
        spared, chosen = sorted((one, other), key=asked)
        assert (asked(spared), asked(chosen)) == (0, 16)
        chosen.process.kill()
        chosen.process.wait()
        await prepare(1)
        assert asked(spared) == 1


async def test_a_call_that_grpc_cancels_is_a_lost_broker_and_no_cancelled_attempt(tmp_path):
    lost, started = [], asyncio.Event()
    with Served("sandbox", tmp_path, PROVEOUT_ALLOW_PROVIDERS="local") as broker:
        async with replicas_of("sandbox", SandboxStub, broker.address) as replicas:
            sandbox = Sandbox(Brokers(replicas), lost.append)
            await sandbox.open(OpenRequest(settings=SandboxSettings(provider="local")), list, print)
            command = Exec(argv=["sh", "-c", "echo; sleep 999"])
            running = asyncio.create_task(sandbox.run(command, lambda _: started.set()))
            await started.wait()
        await asyncio.wait([running])
        # The Open call ends apart from the command's, and hanging up stops watching it.
        await eventually(lambda: lost)
        sandbox.hang_up()
    assert not running.cancelled() and running.exception().code == "broker-lost"
    assert [error.code for error in lost] == ["broker-lost"]


async def test_a_draining_broker_serves_its_sandboxes_while_new_ones_go_to_another_behind_one_address(
    tmp_path,
):
    settings = {"PROVEOUT_ALLOW_PROVIDERS": "local", "PROVEOUT_DRAIN_SECONDS": 200, "TMPDIR": tmp_path}
    local = SandboxSettings(provider="local")
    with (
        Served("sandbox", tmp_path, **settings) as old,
        Served("sandbox", tmp_path, **settings) as new,
        Link(port_of(old)) as balancer,
    ):
        async with replicas_of("sandbox", SandboxStub, f"127.0.0.1:{balancer.own_port}") as replicas:
            old_stub, old_call, held = await ready(Brokers(replicas), local)
            old.process.terminate()
            old.logged("draining")
            balancer.port = port_of(new)
            new_stub, new_call, _ = await ready(Brokers(replicas), local)
            assert (old.metric("proveout_sandboxes"), new.metric("proveout_sandboxes")) == (1, 1)

            # They share a provider, so each sees the other's sandbox, and must leave it alone.
            for stub in (old_stub, new_stub):
                await stub.Prune(PruneRequest())
            assert [sandbox.orphaned for sandbox in listed(new)] == [False, False]
            assert held.id in [sandbox.id for sandbox in listed(old)]
            old_call.cancel()
            assert await asyncio.to_thread(old.process.wait, 60) == 0
            assert len(listed(new)) == 1
            new_call.cancel()


async def test_each_address_of_a_name_is_a_judge_and_one_question_stays_with_one(tmp_path, monkeypatch):
    tls = certificate(tmp_path, "judges.test")
    ips = ["127.0.0.1", "127.0.0.2"]

    async def headless(host, *args, **options):
        hosts = ips if host == "judges.test" else [host]
        return [entry for each in hosts for entry in socket.getaddrinfo(each, *args, **options)]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", headless)
    with contextlib.ExitStack() as exits:
        model = exits.enter_context(JudgeServer())
        settings = tls | {"PROVEOUT_ALLOW_ENDPOINTS": model.url, "PROVEOUT_JUDGE_CACHE": "cache"}
        one = exits.enter_context(Served("judge", tmp_path, **settings))
        other = exits.enter_context(
            Served("judge", tmp_path, PROVEOUT_LISTEN=f"127.0.0.2:{port_of(one)}", **settings)
        )
        environ = {"PROVEOUT_TLS_CA": tls["PROVEOUT_TLS_CERT"], "PROVEOUT_SERVICE_WAIT_SECONDS": "1"}
        async with replicas_of(
            "judge", JudgeStub, f"grpcs://judges.test:{port_of(other)}", **environ
        ) as replicas:

            async def grade(number):
                query = JudgeQuery(kind="closed_qa", criteria=["So?"], text=str(number))
                request = GradeRequest(settings=JudgeSettings(model="m", base_url=model.url), query=query)
                return (await Judges(replicas).Grade(request)).judgement

            await asyncio.gather(*map(grade, range(30)))
            assert all(judge.metric("proveout_calls_total", method="Grade") for judge in (one, other))
            assert all(judgement.cached for judgement in await asyncio.gather(*map(grade, range(30))))

            one.process.kill()
            assert [judgement.score for judgement in await asyncio.gather(*map(grade, range(30)))] == [1] * 30
            other.process.kill()
            other.process.wait()
            with pytest.raises(Fault, match=r"judges\.test.* does not answer"):
                await grade(0)


@pytest.mark.docker
async def test_a_broker_builds_an_allowed_dockerfile_and_clears_what_a_dead_replica_never_started(tmp_path):
    from proveout_sandbox.providers.docker import names
    from proveout_sandbox.sandbox import new_id

    def never_started(age):
        sandbox_id, then = new_id(), time.time() - age
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: then)
            labels = names.container_labels(sandbox_id, "other-host/1/1", user="", workdir="/", labels={})
        return engine().containers.create(
            busybox_image(), ["true"], name=names.container_name(sandbox_id), labels=labels
        )

    (tmp_path / "Dockerfile").write_text(f"FROM {busybox_image()}\nWORKDIR /served\n")
    settings = SandboxSettings(provider="docker", dockerfile=str(tmp_path / "Dockerfile"))
    young, old = never_started(-600), never_started(600)
    try:
        with Served(
            "sandbox", tmp_path.parent, PROVEOUT_ALLOW_PROVIDERS="docker", PROVEOUT_ALLOW_PATHS=tmp_path
        ) as broker:
            async with replicas_of("sandbox", SandboxStub, broker.address) as replicas:
                assert (await Brokers(replicas).Prepare(PrepareRequest(settings=settings))).image_id
                _, call, sandbox = await ready(Brokers(replicas), settings, "sha256:of-another-engine")
                assert sandbox.workdir == "/served"
                call.cancel()
            wait_until(lambda: not engine().containers.list(all=True, filters={"id": old.id}))
        young.reload()
    finally:
        young.remove()


@pytest.mark.docker
async def test_a_replica_that_a_run_did_not_prepare_still_mounts_the_files_as_they_are_now(tmp_path):
    from proveout_sandbox.providers.docker.volumes import seal_name

    (skill := tmp_path / "skill").mkdir()
    settings = SandboxSettings(provider="docker", image=busybox_image())
    settings.mounts.append(Mount(name="skill", source=str(skill)))
    image_id, seen, seals = engine().images.get(busybox_image()).id, [], []
    try:
        with Served("sandbox", tmp_path, PROVEOUT_ALLOW_PATHS=skill) as broker:
            async with replicas_of("sandbox", SandboxStub, broker.address) as replicas:
                for run in ("first", "second"):
                    (skill / "SKILL.md").write_text(f"{run} in {tmp_path}")
                    seals.append(seal_name(str(skill)))
                    sandbox = Sandbox(Brokers(replicas), lambda _: None)
                    request = OpenRequest(settings=settings, image_id=image_id, labels={"run": run})
                    await sandbox.open(request, list, print)
                    await sandbox.run(Exec(argv=["cat", f"{sandbox.mounts['skill']}/SKILL.md"]), seen.append)
                    await sandbox.destroy()
                    sandbox.hang_up()
    finally:
        for volume in (one for seal in seals for one in engine().volumes.list(filters={"name": seal})):
            volume.remove()
    assert [output.data.split()[0] for output in seen] == [b"first", b"second"]
