"""Runs a command beside a real one-node cluster: `python -m tests.cluster.running pytest ...`.

The cluster is one container with no network, and cgroups of its own below the container's.
The command joins that container's network, so it needs root, and it reaches nothing but the cluster.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import docker_images
from tests.support.cluster import import_images
from tests.support.proveout_image import CHECKOUT, build, proveout_image

PROGRAMS = CHECKOUT / ".cache/kubernetes"

_NODE_PACKAGES = "containerd runc containernetworking-plugins iptables nftables iproute2 openssl dnsmasq-base"


def derived_image(tag, dockerfile):
    with docker_images.building(tag) as needed, tempfile.TemporaryDirectory() as folder:
        if needed:
            Path(folder, "Dockerfile").write_text(dockerfile)
            build(folder, tag)
    return tag


@contextlib.contextmanager
def cluster():
    """Yields the container's id and the folder that has its kubeconfig and logs."""
    image = docker_images.debian_image("proveout-test/node:1", _NODE_PACKAGES.split())
    with tempfile.TemporaryDirectory(prefix="proveout-cluster-") as shared:
        volumes = [
            f"{PROGRAMS}:/kubernetes:ro",
            f"{Path(__file__).parent}/node:/node:ro",
            f"{shared}:/shared",
        ]
        options = [
            # Far less than --privileged: no device, module or kernel setting of the host's.
            *(f"--cap-add={name}" for name in ("SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE")),
            *(f"--security-opt={name}=unconfined" for name in ("seccomp", "apparmor")),
            "--network=none",
            "--cgroupns=private",
            "--hostname=node",
            "--tmpfs=/run:exec",
            "--memory=8g",
            "--pids-limit=8192",
            "--oom-score-adj=500",
        ]
        options += [f"--volume={volume}" for volume in (*volumes, "/var/lib", "/var/log")]
        run = ["docker", "run", "--detach", *options, image, "/node/isolate", "/node/start"]
        container = subprocess.check_output(run, text=True).strip()
        try:
            _wait_for_node(container, Path(shared))
            yield container, Path(shared)
        finally:
            subprocess.run(["docker", "rm", "--force", "--volumes", container], stdout=subprocess.DEVNULL)


def _wait_for_node(container, shared):
    kubectl = ["docker", "exec", container, "/kubernetes/bin/kubectl", "--kubeconfig=/shared/kubeconfig"]
    deadline = time.monotonic() + 600
    while subprocess.run(
        [*kubectl, "wait", "--for=condition=Ready", "node/node"], capture_output=True
    ).returncode:
        if time.monotonic() > deadline or not _process_of(container):
            subprocess.run(["docker", "logs", container])
            subprocess.run(["tail", "--lines=8", *shared.glob("*.log")])
            sys.exit("The node did not become ready.")
        time.sleep(3)


def _process_of(container):
    return docker_images.engine().api.inspect_container(container)["State"]["Pid"]


def main(command):
    if os.getuid():
        sys.exit("Joining the cluster's network needs root.")
    pause = f'FROM {docker_images.busybox_image()}\nENTRYPOINT ["/bin/sleep", "2147483647"]\n'
    images = [derived_image("proveout-test/pause:1", pause), docker_images.debian_image()]
    images += [
        docker_images.non_root_image(),
        docker_images.shell_less_image(),
        docker_images.entrypoint_image(),
    ]
    with cluster() as (container, shared):
        import_images(container, *images, image := proveout_image())
        environ = os.environ | {
            "PATH": f"{PROGRAMS}/bin{os.pathsep}{os.environ['PATH']}",
            "KUBECONFIG": str(shared / "kubeconfig"),
            "KUBECACHEDIR": str(shared / "kubectl"),
            "PROVEOUT_TEST_NODE": container,
            "PROVEOUT_TEST_IMAGE": image,
        }
        joined = ["nsenter", f"--net=/proc/{_process_of(container)}/ns/net", *command]
        return subprocess.run(joined, env=environ).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
