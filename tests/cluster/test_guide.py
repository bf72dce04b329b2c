"""Follows docs/operations/kubernetes.md, command by command, to HumanEval's results."""

import gzip
import json
import os
import re
import shutil
import subprocess
from collections import Counter

import pytest

from tests.support.cluster import IMAGE, NODE, call, get, import_images, kubectl, name_image
from tests.support.docker_images import debian_image
from tests.support.proveout_image import CHECKOUT
from tests.support.store_images import postgres_image

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(3600)]

REGISTRY = "registry.example.com/evals"
TASKS = int(os.environ.get("PROVEOUT_TEST_TASKS", 164))
# There is no registry, and no image to compile in.
DOCKER = """
docker() {
    case "$1 $2" in
    "build --file") command docker tag "$PROVEOUT_TEST_IMAGE" "$5" ;;
    push*/proveout:1) ;;
    push*) command docker save "$2" |
        command docker exec --interactive "$PROVEOUT_TEST_NODE" ctr --namespace=k8s.io images import - ;;
    *) command docker "$@" ;;
    esac
}
"""


def commands_of_the_guide():
    guide = (CHECKOUT / "docs/operations/kubernetes.md").read_text().split("\n## ")[1]
    return "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    root = tmp_path_factory.mktemp("guide")
    (root / "deploy").symlink_to(CHECKOUT / "deploy")
    shutil.copytree(CHECKOUT / "examples/humaneval", root / "examples/humaneval")
    data = root / "examples/humaneval/data/HumanEval.jsonl.gz"
    data.write_bytes(gzip.compress(b"".join(gzip.decompress(data.read_bytes()).splitlines(True)[:TASKS])))
    import_images(NODE, postgres_image())
    name_image(IMAGE, f"{REGISTRY}/proveout:1")
    name_image(postgres_image(), "docker.io/library/postgres:15")
    name_image(debian_image(), "docker.io/library/python:3.12-slim")
    environ = os.environ | {"KUBECONFIG": str(shutil.copy(os.environ["KUBECONFIG"], root))}
    try:
        with (root / "printed").open("w") as output:
            script = ["bash", "-euo", "pipefail", "-c", DOCKER + commands_of_the_guide()]
            done = subprocess.run(script, cwd=root, env=environ, stdout=output, stderr=output)
        assert done.returncode == 0, (root / "printed").read_text()[-5000:]
        yield (root / "printed").read_text()
    finally:
        call("helm", "uninstall", "proveout", "--namespace=evals", "--ignore-not-found")
        kubectl("default", "delete", "namespace", "evals", "proveout-sandboxes", "--ignore-not-found")
        tags = [f"{REGISTRY}/{name}:1" for name in ("my-evals", "proveout")]
        subprocess.run(["docker", "rmi", *tags], capture_output=True)


def query(sql):
    psql = ["psql", "--host=127.0.0.1", "--username=proveout", "-Atc", sql]
    return [line.split("|") for line in kubectl("evals", "exec", "deployment/postgres", "--", *psql).split()]


def test_the_runs_divide_humaneval_and_store_each_attempt_once(printed):
    assert re.search(
        rf"^pods +100% +\S+ +0 +{TASKS} +0 +{TASKS} ", printed.rpartition("condition met")[2], re.M
    )
    rows = query("SELECT eval, run FROM attempts")
    assert Counter(name for name, _ in rows) == {f"humaneval/solve/HumanEval/{n}": 1 for n in range(TASKS)}
    assert len({run for _, run in rows}) > 1
    runs = get("evals", "pods", "--selector=app.kubernetes.io/component=run")
    assert [pod["status"]["phase"] for pod in runs] == ["Succeeded"] * 3


def test_no_sandbox_is_left_and_no_service_restarted(printed):
    assert get("proveout-sandboxes", "pods") == []
    services = get("evals", "pods", "--selector=app.kubernetes.io/component in (sandbox, judge, runner)")
    states = [pod["status"]["containerStatuses"][0] for pod in services]
    assert [(state["ready"], state["restartCount"]) for state in states] == [(True, 0)] * 4


def test_only_the_broker_has_rights_and_only_on_sandboxes(printed):
    def rights(service, namespace):
        account = f"--as=system:serviceaccount:evals:proveout-{service}"
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
        review["spec"] = {"namespace": namespace}
        words = ["create", account, "--validate=false", "--filename=-", "--output=json"]
        rules = json.loads(kubectl(namespace, *words, input=json.dumps(review)))["status"]["resourceRules"]
        return {name for rule in rules for name in rule["resources"] if not name.startswith("selfsubject")}

    assert rights("sandbox", "proveout-sandboxes") == {"pods", "pods/exec", "networkpolicies"}
    assert rights("sandbox", "evals") == set()
    for service in ("runner", "judge"):
        assert rights(service, "proveout-sandboxes") == rights(service, "evals") == set()
