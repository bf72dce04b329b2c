"""What served services refuse. Every address here is a server of the test's own, on loopback."""

import contextlib
import os
import queue
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from proveout import Client, ClientError
from proveout_common.rpc.faults import Fault
from proveout_protos import judge_pb2, runner_pb2, sandbox_pb2, viewer_pb2, worker_pb2
from proveout_protos.guest_pb2 import Exec
from proveout_protos.judge_pb2_grpc import JudgeStub
from proveout_protos.model_pb2 import JudgeQuery, JudgeSettings, Mount, SandboxSettings, Upstream
from proveout_protos.runner_pb2_grpc import RunnerStub
from proveout_protos.sandbox_pb2_grpc import SandboxStub
from proveout_protos.viewer_pb2_grpc import ViewerStub
from tests.support.bubblewrap import WITHOUT_ISOLATION
from tests.support.judge_server import JudgeServer
from tests.support.served import TOKEN, Served

KEY, OTHER_SECRET = "sk-the-services-own-key", "the-database-password"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    shared, private = folder / "shared", folder / "shared-not"
    for each in (shared, private):
        each.mkdir()
        (each / "Dockerfile").write_text(f"FROM {each.name}")
    (shared / "way-out").symlink_to(private)
    (private / "way-in").symlink_to(shared / "Dockerfile")
    with contextlib.ExitStack() as exits:
        model, stranger = exits.enter_context(JudgeServer()), exits.enter_context(JudgeServer())
        settings = {
            "PROVEOUT_TOKEN": f"{TOKEN},{TOKEN}-old",
            "PROVEOUT_ALLOW_ENDPOINTS": f"{model.url} MODEL_KEY",
            "PROVEOUT_ALLOW_PATHS": shared,
            "PROVEOUT_ALLOW_PROVIDERS": "local",
            "PROVEOUT_ALLOW_IMAGES": "team/*",
            "PROVEOUT_ALLOW_HEADERS": "X-Team",
            "PROVEOUT_MAX_MESSAGE_MB": 1,
            "MODEL_KEY": KEY,
            "DB_PASSWORD": OTHER_SECRET,
        }
        served = {
            name: exits.enter_context(Served(name, folder, **settings))
            for name in ("runner", "sandbox", "judge")
        }
        channels = {
            name: exits.enter_context(contextlib.closing(one.channel())) for name, one in served.items()
        }
        yield SimpleNamespace(
            folder=folder,
            shared=shared,
            private=private,
            model=model,
            stranger=stranger,
            served=served,
            runner=RunnerStub(channels["runner"]),
            viewer=ViewerStub(channels["runner"]),
            broker=SandboxStub(channels["sandbox"]),
            judge=JudgeStub(channels["judge"]),
        )
        assert stranger.requests == []
        for one in served.values():
            assert not any(secret in one.log_text for secret in (TOKEN, KEY, OTHER_SECRET))


def refusal(call):
    with pytest.raises(grpc.RpcError) as failed:
        next(iter(call()))
    return Fault.from_rpc(failed.value, "test")


def assert_not_allowed(call, setting):
    fault = refusal(call)
    assert (fault.code, fault.status) == ("not-allowed", grpc.StatusCode.PERMISSION_DENIED), fault
    assert setting in str(fault)


@pytest.mark.parametrize("token", ["", f"{TOKEN}-wrong", TOKEN[:-1]])
def test_every_method_but_health_needs_the_token(site, token):
    files = {"runner": (runner_pb2, viewer_pb2, worker_pb2), "sandbox": (sandbox_pb2,), "judge": (judge_pb2,)}
    for name, served in site.served.items():
        with contextlib.closing(served.channel(token)) as channel:
            services = [one for file in files[name] for one in file.DESCRIPTOR.services_by_name.values()]
            assert len(services) == len(files[name])
            for path in (f"/{one.full_name}/{method.name}" for one in services for method in one.methods):
                fault = refusal(lambda: channel.stream_stream(path)(iter([b""])))  # noqa: B023
                assert (fault.code, fault.status) == ("unauthenticated", grpc.StatusCode.UNAUTHENTICATED), (
                    path
                )
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING
    assert site.served["judge"].metric("proveout_calls_total", method="Grade", status="UNAUTHENTICATED")


def test_either_token_is_taken_and_reflection_lists_one_service(site):
    with contextlib.closing(site.served["judge"].channel(f"{TOKEN}-old")) as channel:
        request = reflection_pb2.ServerReflectionRequest(list_services="")
        (answer,) = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(iter([request]))
    names = [service.name for service in answer.list_services_response.service]
    assert [name for name in names if name.startswith("proveout")] == ["proveout.v1.Judge"]


def test_a_taken_port_is_refused_and_not_shared(site):
    with Served("judge", site.folder, PROVEOUT_LISTEN=site.served["judge"].address) as second:
        assert second.process.wait(60) == 2
        assert "Change PROVEOUT_LISTEN" in second.log_text


def grade(site, text="Yes.", **settings):
    query = JudgeQuery(kind="closed_qa", criteria=["Is it so?"], text=text)
    return site.judge.Grade(
        judge_pb2.GradeRequest(settings=JudgeSettings(model="m", **settings), query=query)
    )


def test_a_message_past_the_limit_is_refused_and_the_service_goes_on(site):
    fault = refusal(lambda: grade(site, "x" * 2**20, base_url=site.model.url))
    assert fault.code == "message-too-large" and "PROVEOUT_MAX_MESSAGE_MB" in str(fault)
    assert grade(site, base_url=site.model.url, api_key_env="MODEL_KEY").judgement.score == 1
    assert site.model.requests[-1].headers["authorization"] == f"Bearer {KEY}"


def forbidden_endpoints(site):
    strangers = [{"base_url": site.stranger.url, "api_key_env": name} for name in ("MODEL_KEY", "")]
    secrets = [{"base_url": site.model.url, "api_key_env": name} for name in ("DB_PASSWORD", "NOT_SET")]
    return [*strangers, *secrets]


def test_the_judge_calls_only_listed_endpoints_with_their_own_keys(site):
    asked = len(site.model.requests)
    for endpoint in forbidden_endpoints(site):
        precheck = judge_pb2.PrecheckRequest(settings=JudgeSettings(model="m", **endpoint))
        assert_not_allowed(lambda: site.judge.Precheck(precheck), "PROVEOUT_ALLOW_ENDPOINTS")  # noqa: B023
        assert_not_allowed(lambda: grade(site, **endpoint), "PROVEOUT_ALLOW_ENDPOINTS")  # noqa: B023
    assert len(site.model.requests) == asked


@contextlib.contextmanager
def opened(broker, **settings):
    call = broker.Open(sandbox_pb2.OpenRequest(settings=SandboxSettings(provider="local", **settings)))
    try:
        yield next(response.ready for response in call if response.HasField("ready"))
    finally:
        call.cancel()


def test_the_gateway_forwards_only_to_listed_endpoints(site):
    with opened(site.broker) as sandbox:
        for upstream in (Upstream(**endpoint) for endpoint in forbidden_endpoints(site)):
            gateway = sandbox_pb2.GatewayRequest(sandbox=sandbox.id, upstream=upstream)
            prepare = sandbox_pb2.PrepareRequest(
                settings=SandboxSettings(provider="local"), upstream=upstream
            )
            assert_not_allowed(lambda: site.broker.Gateway(iter([gateway])), "PROVEOUT_ALLOW_ENDPOINTS")  # noqa: B023
            assert_not_allowed(lambda: site.broker.Prepare(prepare), "PROVEOUT_ALLOW_ENDPOINTS")  # noqa: B023


def test_a_batch_acts_on_open_sandboxes_and_carries_no_call_that_is_vetted(site):
    stranger, asked = Upstream(base_url=site.stranger.url, api_key_env="MODEL_KEY"), queue.Queue()
    unlisted = SandboxSettings(provider="local", mounts=[Mount(name="m", source=str(site.private))])
    with opened(site.broker) as sandbox:
        requests = {
            "Gateway": sandbox_pb2.GatewayRequest(sandbox=sandbox.id, upstream=stranger),
            "Prepare": sandbox_pb2.PrepareRequest(settings=unlisted),
            "Open": sandbox_pb2.OpenRequest(settings=unlisted),
            "KillAll": sandbox_pb2.KillAllRequest(sandbox=sandbox.id),
        }
        parts = [
            sandbox_pb2.CallPart(call=number, method=method, message=request.SerializeToString())
            for number, (method, request) in enumerate(requests.items())
        ]
        asked.put(sandbox_pb2.BatchRequest(parts=parts))
        ends = {}
        for response in site.broker.Batch(iter(asked.get, None)):
            ends |= {part.call: part.error.code for part in response.parts if part.end}
            if len(ends) == len(parts):
                asked.put(None)
    assert ends == {0: "bad-request", 1: "bad-request", 2: "bad-request", 3: ""}


def test_a_sandbox_sees_an_allowed_mount_and_none_of_the_brokers_variables_or_files(site):
    mounts = [Mount(name="tools", source=str(site.shared))]
    with opened(site.broker, mounts=mounts, env={"COPY": "$DB_PASSWORD"}) as sandbox:
        script = f"cd {sandbox.mounts['tools']}; cat Dockerfile way-out/Dockerfile /proc/*/environ; env"
        request = sandbox_pb2.ExecRequest(sandbox=sandbox.id, exec=Exec(argv=["sh", "-c", script]))
        seen = b"".join(
            output.data for answer in site.broker.Exec(iter([request])) for output in answer.output
        )
    assert b"FROM shared" in seen and b"COPY=$DB_PASSWORD" in seen
    assert not any(secret.encode() in seen for secret in ("FROM shared-not", TOKEN, KEY, OTHER_SECRET))


def assert_sandbox_refused(broker, setting, **settings):
    asked = SandboxSettings(**{"provider": "local"} | settings)
    assert_not_allowed(
        lambda: broker.Prepare(sandbox_pb2.PrepareRequest(settings=asked, dry_run=True)), setting
    )
    assert_not_allowed(lambda: broker.Open(sandbox_pb2.OpenRequest(settings=asked, image_id="x")), setting)


@pytest.mark.parametrize(
    "path",
    [
        "shared-not/Dockerfile",
        "shared-not/missing",
        "shared/../shared-not/Dockerfile",
        "shared/way-out/Dockerfile",
        "shared-not/way-in",
    ],
)
def test_the_broker_reads_nothing_outside_its_allowed_folders(site, path):
    path = f"{site.folder}/{path}"
    assert_sandbox_refused(site.broker, "PROVEOUT_ALLOW_PATHS", dockerfile=path)
    assert_sandbox_refused(site.broker, "PROVEOUT_ALLOW_PATHS", dockerfile=path, verbatim=True)
    assert_sandbox_refused(site.broker, "PROVEOUT_ALLOW_PATHS", mounts=[Mount(name="m", source=path)])


def test_the_broker_offers_only_listed_providers_images_and_options(site):
    assert_sandbox_refused(site.broker, "PROVEOUT_ALLOW_PROVIDERS", provider="docker")
    assert_sandbox_refused(site.broker, "PROVEOUT_ALLOW_IMAGES", image="other/image")
    assert_sandbox_refused(site.broker, "PROVEOUT_ALLOW_OPTIONS", options={"privileged": "true"})
    assert_sandbox_refused(site.broker, "PROVEOUT_ALLOW_ADDRESSES", reach=["localhost:5432"])


def test_an_image_id_cannot_stand_in_for_the_image(site):
    request = sandbox_pb2.OpenRequest(settings=SandboxSettings(provider="local"), image_id="sha256:other")
    assert refusal(lambda: site.broker.Open(request)).code == "image-not-found"


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, "PROVEOUT_ALLOW_PROVIDERS"),
        ({"PROVEOUT_ALLOW_PROVIDERS": "local", **WITHOUT_ISOLATION}, "PROVEOUT_ALLOW_UNISOLATED"),
    ],
)
def test_nothing_runs_on_the_brokers_host_unless_its_operator_says_so(site, settings, wanted):
    with (
        Served("sandbox", site.folder, **settings) as broker,
        contextlib.closing(broker.channel()) as channel,
    ):
        assert_sandbox_refused(SandboxStub(channel), wanted)


def test_the_runner_opens_no_port_and_writes_no_folder_for_a_client(site):
    settings = runner_pb2.ProjectSettings(otlp_listen="127.0.0.1:0")
    start = runner_pb2.StartRunRequest(pool="p", settings=settings)
    assert_not_allowed(lambda: site.runner.StartRun(start), "PROVEOUT_ALLOW_OTLP_LISTEN")
    start.options.check.SetInParent()
    in_mode = runner_pb2.StartRunInModeRequest(request=start)
    assert_not_allowed(lambda: site.runner.StartRunInMode(in_mode), "PROVEOUT_ALLOW_OTLP_LISTEN")
    assert_not_allowed(lambda: site.viewer.ServePages(viewer_pb2.ServePagesRequest(port=0)), "GetPage")
    write = viewer_pb2.WritePagesRequest(folder=os.fsencode(site.folder / "pages"))
    assert_not_allowed(lambda: site.viewer.WritePages(write), "ReadPages")
    assert not (site.folder / "pages").exists()
    blob = runner_pb2.ReadBlobRequest(sha256=f"..{site.private}/Dockerfile")
    assert refusal(lambda: site.runner.ReadBlob(blob)).code == "blob-not-found"


def test_the_runner_vets_each_agent_before_it_reads_or_posts_anything(site, project):
    model, stranger = site.model.url, site.stranger.url
    project.write("skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.")
    project.write("codex", "#!/bin/sh\n").chmod(0o755)
    refused = {
        f"chat(base_url={stranger!r}, api_key_env='MODEL_KEY')": "PROVEOUT_ALLOW_ENDPOINTS",
        f"http({stranger!r})": "PROVEOUT_ALLOW_ENDPOINTS",
        f"http({model!r}, api_key_env='DB_PASSWORD')": "PROVEOUT_ALLOW_ENDPOINTS",
        f"http({model!r}, api_key_env='MODEL_KEY', headers={{'X-Route': 'x'}})": "PROVEOUT_ALLOW_HEADERS",
        "codex(binary='codex'), sandbox=local()": "PROVEOUT_ALLOW_PATHS",
        "codex(skills=['skills/tidy']), sandbox=local()": "PROVEOUT_ALLOW_PATHS",
    }
    allowed = f"chat(base_url={model!r}, api_key_env='MODEL_KEY', headers={{'x-team': 'a'}})"
    head = "from proveout import *\nfrom proveout.agents import *\nfrom proveout.sandboxes import *\n"
    for number, agent in enumerate([*refused, allowed]):
        project.write(f"experiments/e{number}.py", f"{head}experiment = Experiment(model='m', agent={agent})")
    project.write(
        "evals/a.py", f"{head}@evaluation\nasync def a(t):\n    await t.send('Hi')\n    t.succeeded()"
    )
    project.write(".env", f"PROVEOUT_TOKEN={TOKEN}\nPROVEOUT_RUNNER_ADDRESS={site.served['runner'].address}")
    asked = len(site.model.requests)
    with Client(project.root) as client:
        for number, setting in enumerate(refused.values()):
            error = client.wait(client.start(f"e{number}"))["error"]
            assert error["code"] == "not-allowed" and setting in error["message"], error
        for sides in (("e0", f"e{len(refused)}"), (f"e{len(refused)}", "e0")):
            with pytest.raises(ClientError, match="PROVEOUT_ALLOW_ENDPOINTS"):
                client.compare_by_running(*sides)
        checked = project.cli("check", "e0", "--json")
        assert [(line["probe"], line["verdict"]) for line in checked.attempts] == [("idle", "passed")], (
            checked
        )
        assert len(site.model.requests) == asked
        assert client.wait(client.start(f"e{len(refused)}"))["counts"]["passed"] == 1
    headers = site.model.requests[-1].headers
    assert (headers["authorization"], headers["x-team"]) == (f"Bearer {KEY}", "a")


def test_a_served_broker_opens_no_sandbox_in_a_batch(site):
    request = sandbox_pb2.OpenRequest(settings=SandboxSettings(provider="local"))
    opening = sandbox_pb2.CallPart(call=1, method="Open", message=request.SerializeToString())
    frames = queue.SimpleQueue()
    frames.put(sandbox_pb2.BatchRequest(parts=[opening]))
    try:
        answer = next(site.broker.Batch(iter(frames.get, None), timeout=30)).parts[0]
    finally:
        frames.put(None)
    assert (answer.end, answer.status, answer.error.code) == (True, "INVALID_ARGUMENT", "bad-request")
    assert "cannot carry 'Open'" in answer.error.message
