"""The Helm chart as it is rendered. `make test-cluster` installs it."""

import json
import shutil
import subprocess

import pytest
import yaml

from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.providers.kubernetes.manifest import pod_labels
from proveout_sandbox.providers.kubernetes.policies import check_closed
from proveout_sandbox.providers.kubernetes.settings import read_settings
from tests.support.cluster import CHART, CHECKOUT

LEAST = {"image": "proveout:1", "store": {"url": "postgresql://evals@db/evals", "secret": "store"}}
RUN = {"id": 20270101, "image": "evals:1", "count": 3, "args": ["a: b", "--runs", 1000000]}


def helm(values):
    program = shutil.which("helm", path=CHECKOUT / ".cache/helm/bin") or shutil.which("helm")
    if not program:
        pytest.skip("Helm is not installed; see tools/install_helm")
    command = [program, "template", "mine", CHART, "--namespace=evals", "--values=-"]
    return subprocess.run(command, input=json.dumps(LEAST | values), capture_output=True, text=True, env={})


@pytest.fixture(scope="module")
def objects():
    pod = {"nodeSelector": {"pool": "sandboxes"}}
    done = helm({"run": RUN, "modelKeys": "keys", "sandboxes": {"pod": pod}})
    assert done.returncode == 0, done.stderr
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(done.stdout) if one}


def container(objects, kind, name):
    return objects[kind, name]["spec"]["template"]["spec"]["containers"][0]


def variables(container):
    return {one["name"]: one.get("value") for one in container["env"]}


def test_the_jobs_runs_type_one_command_and_share_a_budget(objects):
    job, run = objects["Job", "mine-20270101"]["spec"], container(objects, "Job", "mine-20270101")
    assert job["parallelism"] == job["completions"] == 3
    assert run["args"] == ["run", "a: b", "--runs", "1000000"]
    assert variables(run)["PROVEOUT_GROUP"] == "20270101"
    assert variables(run)["PROVEOUT_SANDBOX_ADDRESS"] == "grpcs://mine-sandbox:7702"


def test_each_service_has_probes_and_only_its_own_secrets(objects):
    for name, secret in {"sandbox": "keys", "judge": "keys", "runner": "store"}.items():
        service = container(objects, "Deployment", f"mine-{name}")
        assert service["envFrom"] == [{"secretRef": {"name": secret}}]
        paths = [service[f"{probe}Probe"]["httpGet"]["path"] for probe in ("liveness", "readiness")]
        assert paths == ["/healthz", "/readyz"]
        assert objects["ServiceAccount", f"mine-{name}"]["automountServiceAccountToken"] == (
            name == "sandbox"
        )
    assert container(objects, "Job", "mine-20270101")["envFrom"] == [{"secretRef": {"name": "store"}}]
    roles = [(kind, one["metadata"].get("namespace")) for (kind, _), one in objects.items() if "Role" in kind]
    assert roles == [("Role", "mine-sandboxes"), ("RoleBinding", "mine-sandboxes")]


def test_the_broker_reads_the_charts_settings_and_accepts_its_policies(objects):
    cluster = read_settings(variables(container(objects, "Deployment", "mine-sandbox")))
    assert (cluster.namespace, cluster.guest_image) == ("mine-sandboxes", "proveout:1")
    assert cluster.pod == {"nodeSelector": {"pool": "sandboxes"}}
    policies = [objects["NetworkPolicy", name] for name in ("mine-cut-off", "mine-internet")]
    check_closed(policies, pod_labels("", SandboxSettings(network=False), cluster), cluster.namespace)
    check_closed(policies, pod_labels("", SandboxSettings(), cluster), cluster.namespace, may_go_out=True)
    with pytest.raises(Exception, match="mine-internet allows traffic"):
        check_closed(policies, pod_labels("", SandboxSettings(), cluster), cluster.namespace)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": ""}, "Set `image`"),
        ({"store": {"url": "postgresql://evals:hunter2@db/evals"}}, "Take the password out"),
        ({"run": {"id": "first"}}, "Set run.image"),
        ({"run": {"cuont": 2}}, "cuont"),
        ({"sandboxes": {"namespace": "evals"}}, "every Secret"),
    ],
)
def test_wrong_values_are_refused_by_name(values, words):
    done = helm(values)
    assert done.returncode and words in done.stderr and "hunter2" not in done.stderr
