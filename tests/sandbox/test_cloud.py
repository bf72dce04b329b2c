"""What E2B and Vercel add to the conformance suite: keys, lifetimes, and a service that fails."""

import asyncio
import base64
import json
import sys
import time

import pytest

from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_sandbox.providers.cloud.service import Record
from proveout_sandbox.providers.cloud.text_stream import Garbled, LineReader, LineWriter
from proveout_sandbox.providers.cloud.vercel import record_in, tags_of
from tests.support.brokers import broker_process, eventually, fault_of, finish, running_broker
from tests.support.clouds.targets import CLOUDS, REAL_CLOUDS

pytestmark = pytest.mark.slow

both = pytest.mark.parametrize("target", CLOUDS, indirect=True)
e2b = pytest.mark.parametrize("target", ["e2b"], indirect=True)
vercel = pytest.mark.parametrize("target", ["vercel"], indirect=True)

KEY_VARIABLES = {"e2b": "E2B_API_KEY", "vercel": "VERCEL_TOKEN"}
GIB = 1 << 30


@pytest.fixture
def cloud(target, monkeypatch):
    for module in ("sandbox", "providers.cloud.provider", "providers.cloud.text_stream"):
        monkeypatch.setattr(f"proveout_sandbox.{module}.backoff", lambda *_, **__: 0.01)
    stand_in = target.stand_in
    limits = stand_in.page_size, stand_in.longest_life
    stand_in.calls.clear()
    stand_in.mend()
    yield stand_in
    stand_in.mend()
    stand_in.page_size, stand_in.longest_life = limits


def halts(fault):
    return fault.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT


def retries(sandbox):
    return [event.retrying.message for event in sandbox.events if event.HasField("retrying")]


async def status_of(broker, target):
    checked = await broker.stub.CheckProviders(pb.CheckProvidersRequest())
    return next(status for status in checked.providers if status.provider == target.name)


@both
async def test_preparing_gives_the_clouds_concurrency_and_makes_nothing(broker, target, cloud):
    prepared = await broker.prepare(target.settings(image="mine"))
    assert prepared.default_concurrency == {"e2b": 20, "vercel": 1}[target.name]
    assert prepared.image_id == (f"mine@{cloud.build_id}" if target.name == "e2b" else "mine")
    assert not cloud.calls["create"]
    status = await status_of(broker, target)
    assert status.usable and status.isolates


@both
async def test_settings_reach_the_cloud_and_no_secret_does(broker, target, cloud):
    settings = target.settings(image="mine", network=False, cpus=2, memory_bytes=4 * GIB, workdir="/srv/a b")
    settings.env["API_KEY"] = "sk-of-the-agent"
    async with broker.sandbox(settings) as sandbox:
        (machine,) = cloud.running
        assert await sandbox.sh("pwd") == "/srv/a b"
        held = await sandbox.sh(
            "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find /tmp /root -type f -exec cat {} +"
        )
    assert "sk-of-the-agent" in held and cloud.key not in held
    assert "sk-of-the-agent" not in str(machine.asked)
    expected = {
        "e2b": {"templateID": "mine", "allow_internet_access": False, "cpuCount": 2, "memoryMB": 4096}
        | {"network": {"allowPublicTraffic": False}},
        "vercel": {"image": "mine", "networkPolicy": {"mode": "deny-all"}, "persistent": False}
        | {"resources": {"vcpus": 2, "memory": 4096}},
    }[target.name]
    assert {name: machine.asked.get(name) for name in expected} == expected
    assert not cloud.machines


@both
async def test_a_setting_that_the_cloud_cannot_honour_is_refused(broker, target, cloud):
    for changes, words in [
        ({"dockerfile": "/Dockerfile"}, "dockerfile"),
        ({"options": {"gpu": "1"}}, "gpu"),
        ({"cpus": 0.5}, "whole number"),
        ({"memory_bytes": 100 << 20}, "multiple of"),
    ]:
        fault = await fault_of(broker.prepare(target.settings(**changes)))
        assert fault.code == "invalid-sandbox-setting" and words in str(fault)
    cloud.refuse("create", 400, "Too many processors for your plan")
    fault = await fault_of(broker.open(target.settings(cpus=64)))
    assert fault.code == "invalid-sandbox-setting" and "Too many processors" in str(fault)


@both
async def test_a_missing_key_or_sdk_is_named_and_nothing_is_sent(target, cloud, monkeypatch):
    variable = KEY_VARIABLES[target.name]
    async with running_broker(target.environ | {variable: " "}) as broker:
        fault, status = await fault_of(broker.prepare(target.settings())), await status_of(broker, target)
        assert fault.code == "provider-unavailable" and halts(fault) and f"Set {variable}" in str(fault)
        assert not status.usable and variable in status.remedy
        assert await broker.listed() == {}
    monkeypatch.setitem(sys.modules, {"e2b": "e2b", "vercel": "vercel.sandbox"}[target.name], None)
    async with running_broker(target.environ) as broker:
        fault = await fault_of(broker.prepare(target.settings()))
        assert halts(fault) and f"pip install 'proveout[{target.name}]'" in str(fault)
    assert not cloud.calls


@both
@pytest.mark.parametrize("key", ["key-that-is-wrong", "key-that-has\na-line-break"])
async def test_a_bad_key_halts_the_experiment_and_is_not_shown(target, cloud, key):
    async with running_broker(target.environ | {KEY_VARIABLES[target.name]: key}) as broker:
        fault, status = await fault_of(broker.prepare(target.settings())), await status_of(broker, target)
    assert fault.code == "provider-unavailable" and halts(fault) and not fault.error.failure_class.retryable
    assert not status.usable and KEY_VARIABLES[target.name] in status.remedy
    assert "key-that" not in f"{fault} {status}"


@both
async def test_a_key_that_is_revoked_midway_halts_without_another_try(broker, target, cloud):
    cloud.refuse("create", 401, times=9)
    fault = await fault_of(broker.open(target.settings()))
    assert (fault.code, halts(fault), cloud.calls["create"]) == ("provider-unavailable", True, 1)


@vercel
async def test_an_oidc_token_names_its_own_team_and_project(target, cloud, monkeypatch):
    claims = {"owner_id": target.environ["VERCEL_TEAM_ID"], "project_id": target.environ["VERCEL_PROJECT_ID"]}
    token = f"head.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"
    monkeypatch.setattr(cloud, "key", token)
    environ = {name: value for name, value in target.environ.items() if not name.startswith("VERCEL_")}
    async with (
        running_broker(environ | {"VERCEL_OIDC_TOKEN": token}) as broker,
        broker.sandbox(target.settings()) as sandbox,
    ):
        assert await sandbox.sh("echo in") == "in"
    async with running_broker(environ | {"VERCEL_OIDC_TOKEN": "not-a-token"}) as broker:
        assert "names no team" in str(await fault_of(broker.prepare(target.settings())))


@both
async def test_a_missing_template_halts_without_another_try(broker, target, cloud):
    fault = await fault_of(broker.open(target.settings(image="absent")))
    assert (fault.code, halts(fault), cloud.calls["create"]) == ("image-not-found", True, 1)
    assert "'absent'" in str(fault)


@both
async def test_a_rate_limit_is_waited_out_and_one_that_lasts_fails_only_the_attempt(broker, target, cloud):
    # E2B's SDK makes four requests of each try.
    requests = 4 if target.name == "e2b" else 1
    cloud.refuse("create", 429, "Slow down", times=requests)
    async with broker.sandbox(target.settings()) as sandbox:
        (retry,) = retries(sandbox)
        assert "Slow down" in retry
    cloud.refuse("create", 429, "Slow down", times=4 * requests)
    fault = await fault_of(broker.open(target.settings()))
    assert (fault.code, halts(fault)) == ("sandbox-create-failed", False)
    assert "4 tries" in str(fault) and "Slow down" in str(fault)


@both
@pytest.mark.parametrize("answer", ["cut", "500"])
async def test_a_create_whose_answer_is_lost_leaves_no_second_machine(broker, target, cloud, answer):
    if answer == "cut":
        cloud.lose_answer("create")
    else:
        cloud.refuse("create", 500, after_acting=True)
    async with broker.sandbox(target.settings()) as sandbox:
        assert (cloud.calls["create"], len(cloud.machines)) == (2, 1)
        assert await sandbox.sh("echo usable") == "usable"
    assert not cloud.machines


@both
async def test_a_machine_that_could_not_take_the_guest_is_replaced(broker, target, cloud):
    cloud.refuse("upload", 500, "The disk failed")
    async with broker.sandbox(target.settings()) as sandbox:
        assert len(retries(sandbox)) == len(cloud.machines) == 1
        cloud.refuse("destroy", 500)
    assert not cloud.machines


@both
async def test_every_page_is_listed_and_a_strangers_machine_is_left_alone(broker, target, cloud):
    cloud.page_size = 1
    strangers = {"name": "proveout-theirs", "templateID": "base", "metadata": {"proveout": "sandbox"}}
    stranger = cloud.add_machine(strangers)
    async with broker.sandbox(target.settings()) as one, broker.sandbox(target.settings()) as two:
        cloud.refuse("list", 500)
        assert set(await broker.listed()) == {one.id, two.id}
        assert await broker.prune(include_kept=True) == set()
    assert cloud.running == [stranger]
    cloud.remove_machine(stranger)


@both
async def test_input_whose_answer_is_lost_arrives_once(sandbox, cloud):
    cloud.lose_answer("input", times=2)
    assert await sandbox.sh("echo once >> file; cat file -", stdin=b"input") == "once\ninput"
    assert await sandbox.sh("cat file") == await sandbox.sh("cat file") == "once"
    assert cloud.calls["input"] > 2


@both
async def test_a_command_lives_through_a_cut_stream(sandbox, cloud):
    call = sandbox.start("sh", "-c", "echo before; until [ -e go ]; do sleep 0.05; done; echo after")
    assert (await call.read()).output[0].data == b"before\n"
    cloud.calls.clear()
    cloud.cut_streams()
    await eventually(lambda: cloud.calls["output"])
    await sandbox.write("go", b"")
    responses = [await call.read()]
    while not responses[-1].HasField("exit"):
        responses.append(await call.read())
    assert [piece.data for response in responses for piece in response.output] == [b"after\n"]


@e2b
async def test_output_that_was_lost_is_an_error_even_if_nothing_follows_it(
    broker, target, cloud, monkeypatch
):
    monkeypatch.setattr("proveout_sandbox.providers.cloud.text_stream._QUIET", 1)
    async with broker.sandbox(target.settings()) as sandbox:
        cloud.pieces_to_drop = 1
        fault = await fault_of(finish(sandbox.start("true")))
    assert fault.code == "sandbox-lost" and "output was lost" in str(fault)


@both
async def test_a_kill_for_memory_is_told_as_that(sandbox, cloud):
    fault = await fault_of(sandbox.run("sh", "-c", "echo oom_kill 1 > /etc/vmstat; kill -9 $$"))
    assert fault.code == "sandbox-out-of-memory"


@pytest.mark.parametrize("target", [*CLOUDS, *REAL_CLOUDS], indirect=True)
async def test_a_silent_command_outlives_the_lifetime_that_its_sandbox_began_with(sandbox, target):
    term = int(target.environ["PROVEOUT_CLOUD_TERM_SECONDS"])
    assert await sandbox.sh(f"sleep {term + 2}; echo alive") == "alive"


@both
async def test_a_failed_renewal_is_repeated_and_the_plans_limit_is_told(target, cloud):
    term = 4
    cloud.refuse("extend", 500)
    async with (
        running_broker(target.environ | {"PROVEOUT_CLOUD_TERM_SECONDS": str(term)}) as broker,
        broker.sandbox(target.settings()) as sandbox,
    ):
        (machine,) = cloud.running
        await eventually(lambda: machine.ends_at > machine.started_at + term + 0.5)
        assert machine.ends_at < time.time() + 2 * term
        cloud.longest_life = 1
        fault = await fault_of(sandbox.run("sleep", "999"))
    assert fault.code == "sandbox-lost" and "did not extend its life" in str(fault) and "plan" in str(fault)


@both
async def test_a_sandbox_is_kept_for_as_long_as_the_plan_allows(sandbox, cloud):
    kept = await sandbox.keep(24 * 3600)
    (machine,) = cloud.running
    assert time.time() + cloud.longest_life / 2 < kept.expires_at <= machine.ends_at + 0.001


@both
async def test_what_a_killed_broker_left_is_pruned_before_its_term_is_up(broker, target, cloud):
    async with broker_process(target.environ | {"PROVEOUT_CLOUD_TERM_SECONDS": "600"}) as (doomed, process):
        sandbox = await doomed.open(target.settings())
        (machine,) = cloud.running
        process.kill()
        await asyncio.wait_for(process.wait(), 60)
    assert (await broker.listed())[sandbox.id].orphaned
    assert await broker.prune() == {sandbox.id}
    assert machine.id not in cloud.machines


def test_lines_survive_any_split_and_repetition_and_show_a_gap():
    writer, data = LineWriter(), bytes(range(256)) * 500
    first, second, _, fourth = (writer.encode(piece).decode() for piece in (data, b"two", b"lost", b""))
    reader, text = LineReader(), first + first + second
    assert b"".join(reader.decode(text[at : at + 1001]) for at in range(0, len(text), 1001)) == data + b"two"
    with pytest.raises(Garbled):
        reader.decode(fourth)


def test_labels_too_long_for_vercels_tags_are_cut_and_the_owner_is_kept():
    labels = dict.fromkeys(("run", "experiment", "eval", "locator"), "文" * 1000)
    tags = tags_of(Record("7c2mq0xd", "host:1:2", "/workspace", "", labels, 1e9, 45))
    record = record_in(tags)
    assert len(tags) < 5 and max(map(len, tags.values())) <= 256
    assert (record.owner, record.labels["eval"][:20]) == ("host:1:2", "文" * 20)
