"""The cluster that `make test-cluster` starts, looked at through kubectl and not through the provider."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from proveout_protos.model_pb2 import SandboxSettings
from tests.support.brokers import Target, broker_environ, unique
from tests.support.docker_images import debian_image
from tests.support.proveout_image import CHECKOUT

CHART = CHECKOUT / "deploy/helm/proveout"
NODE = os.environ.get("PROVEOUT_TEST_NODE")
NODE_ADDRESS = "10.200.0.1"
IMAGE = os.environ.get("PROVEOUT_TEST_IMAGE")
# Without that cluster this is not collected, and so not skipped.
KUBERNETES = [pytest.param("kubernetes", marks=pytest.mark.cluster)] if NODE else []


def call(*command, input=None):
    assert NODE, "Any cluster but that of `make test-cluster` is left alone."
    done = subprocess.run(command, input=input or "", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def kubectl(namespace, *words, input=None):
    return call("kubectl", f"--namespace={namespace}", *words, input=input)


def get(namespace, kind, *words):
    return json.loads(kubectl(namespace, "get", kind, "--output=json", *words))["items"]


def import_images(container, *tags):
    with subprocess.Popen(["docker", "save", *tags], stdout=subprocess.PIPE) as saved:
        load = ["docker", "exec", "--interactive", container, "ctr", "--namespace=k8s.io", "images", "import"]
        subprocess.run([*load, "-"], stdin=saved.stdout, stdout=subprocess.DEVNULL, check=True)


def name_image(imported, name):
    """Makes the node take one of its images for another, which it could not pull."""
    call(
        "docker",
        "exec",
        NODE,
        "ctr",
        "--namespace=k8s.io",
        "images",
        "tag",
        "--force",
        f"docker.io/{imported}",
        name,
    )


class KubernetesTarget(Target):
    namespace = ""

    def size(self, full, reduced):
        return full if os.environ.get("PROVEOUT_TEST_FULL_SIZE") else reduced

    def pods(self, sandbox_id=""):
        return get(self.namespace, "pods", f"--selector=proveout/sandbox={sandbox_id}".removesuffix("="))

    def remains(self, sandbox_id):
        """A kept one that has ended is only an entry in a list, until it is pruned."""
        return [
            pod
            for pod in self.pods(sandbox_id)
            if "proveout/expires-at" not in pod["metadata"]["annotations"]
            or pod["status"]["phase"] != "Succeeded"
        ]

    def kill(self, sandbox_id):
        self.kubectl("delete", "pod", f"proveout-{sandbox_id}", "--wait=false")

    def kubectl(self, *words, input=None):
        return kubectl(self.namespace, *words, input=input)

    def through(self, server, path):
        """The environment of a broker that has the same rights, and reaches the cluster at another URL."""
        config = json.loads(Path(self.environ["KUBECONFIG"]).read_text())
        config["clusters"][0]["cluster"] = {"server": server}
        path.write_text(json.dumps(config))
        return self.environ | {"KUBECONFIG": str(path)}


@contextlib.contextmanager
def kubernetes_target(temporary, *, prefix="test", values=()):
    """The sandboxes' namespace is the chart's, and the broker has the rights that the chart gives its own."""
    release = f"{prefix}-{unique()}"
    values = [f"image={IMAGE}", "store.url=postgresql://unused/unused", *values]
    values += [f"{service}.replicas=0" for service in ("broker", "judge", "runner")]
    call("helm", "install", release, CHART, *(f"--set={value}" for value in values))
    try:
        config = json.loads(kubectl("default", "config", "view", "--raw", "--output=json"))
        config["users"][0]["user"]["token"] = kubectl(
            "default", "create", "token", f"{release}-sandbox", "--duration=3h"
        ).strip()
        config["contexts"][0]["context"]["namespace"] = namespace = f"{release}-sandboxes"
        (temporary / "kubeconfig").write_text(json.dumps(config))
        # For `proveout sandbox enter`, which a person types.
        kubectl(namespace, "create", "role", "enter", "--verb=get", "--resource=pods")
        kubectl(
            namespace,
            "create",
            "rolebinding",
            "enter",
            "--role=enter",
            f"--serviceaccount=default:{release}-sandbox",
        )
        environ = broker_environ(
            temporary, KUBECONFIG=str(temporary / "kubeconfig"), PROVEOUT_KUBERNETES_GUEST_IMAGE=IMAGE
        )
        target = KubernetesTarget(
            "kubernetes", environ, SandboxSettings(provider="kubernetes", image=debian_image())
        )
        target.namespace = namespace
        yield target
    finally:
        call("helm", "uninstall", release)
