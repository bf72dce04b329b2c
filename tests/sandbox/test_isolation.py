"""What a sandbox can and cannot see of its host."""

import asyncio
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.brokers import broker_process, running_broker, unique
from tests.support.cluster import KUBERNETES

DOCKER = pytest.param("docker", marks=pytest.mark.docker)
isolating = pytest.mark.parametrize("target", ["bubblewrap", DOCKER, *KUBERNETES], indirect=True)
bubblewrap = pytest.mark.parametrize("target", ["bubblewrap"], indirect=True)
local = pytest.mark.parametrize("target", ["bubblewrap", "landlock", "bare"], indirect=True)


async def existing(sandbox, *paths):
    found = await sandbox.run(
        "sh", "-c", 'for path; do test -e "$path" && echo "$path"; done', "-", *map(str, paths)
    )
    return [Path(line) for line in found.stdout.decode().splitlines()]


async def test_nothing_of_the_hosts_environment_gets_in(target):
    async with (
        broker_process(target.environ | {"HOST_ONLY": "leaked"}) as (broker, _),
        broker.sandbox(target.settings(env={"GIVEN": "a b\nc"})) as sandbox,
    ):
        assert "leaked" not in await sandbox.sh("env")
        assert await sandbox.sh('echo "$GIVEN"; touch "$HOME/x" "${TMPDIR:-/tmp}/x"') == "a b\nc"


@isolating
async def test_the_hosts_files_and_processes_are_out_of_sight(sandbox, tmp_path):
    assert await existing(sandbox, tmp_path, Path(__file__), "/usr") == [Path("/usr")]
    assert await sandbox.sh("set -- /proc/[0-9]*/comm; sort -u $@") == "guest\nsh"
    name = f"/tmp/{unique()}"
    await sandbox.sh(f"touch {name}")
    assert not os.path.exists(name)


@isolating
async def test_a_command_cannot_end_the_guest_with_a_signal(sandbox):
    assert await sandbox.sh("cat /proc/1/comm") == "guest"
    await sandbox.run("sh", "-c", "kill -9 1; kill 1")
    assert await sandbox.sh("echo alive") == "alive"


@pytest.mark.parametrize("target", ["bubblewrap", DOCKER], indirect=True)
async def test_with_the_network_off_there_is_only_loopback(broker, target):
    async with broker.sandbox(target.settings(network=False)) as sandbox:
        routes = await sandbox.sh("cat /proc/net/route")
        assert len(routes.splitlines()) <= 1
        assert await sandbox.sh("readlink /proc/self/ns/net") != os.readlink("/proc/self/ns/net")


@bubblewrap
async def test_name_servers_and_certificates_are_the_hosts(sandbox):
    script = (
        "import ssl; print(ssl.create_default_context().cert_store_stats(), open('/etc/resolv.conf').read())"
    )
    outside = subprocess.run([sys.executable, "-c", script], env={}, capture_output=True, check=True)
    assert (await sandbox.run("python", "-c", script)).stdout == outside.stdout


@bubblewrap
async def test_it_has_no_capabilities_secrets_or_writable_system(sandbox):
    assert await sandbox.sh("grep CapEff /proc/self/status") == "CapEff:\t0000000000000000"
    assert await existing(sandbox, "/etc/shadow", "/etc/ssl/private", "/etc/ssh", "/run", "/var") == []
    for folder in ("/usr", "/etc", sys.prefix, sys.base_prefix):
        assert (await sandbox.run("test", "-w", folder)).exit.code == 1, folder
    for kind in ("pid", "mnt", "ipc", "uts"):
        assert await sandbox.sh(f"readlink /proc/self/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")


@bubblewrap
async def test_sandboxes_do_not_see_each_other(broker, target, sandbox):
    await sandbox.sh("touch /tmp/mark ~/mark /dev/shm/mark mark")
    async with broker.sandbox(target.settings(workdir="/app/src")) as other:
        assert await other.sh("pwd") == "/app/src"
        marks = ("/tmp/mark", "/home/sandbox/mark", "/dev/shm/mark", "mark", target.environ["TMPDIR"])
        assert await existing(other, *marks) == []


@bubblewrap
async def test_a_hidden_folder_is_covered_even_inside_a_system_one(target):
    hidden = next(
        folder for folder in Path("/usr/share").iterdir() if folder.is_dir() and any(folder.iterdir())
    )
    async with (
        running_broker(target.environ, hidden=[hidden]) as broker,
        broker.sandbox(target.settings()) as box,
    ):
        assert await existing(box, *hidden.iterdir(), "/usr/share") == [Path("/usr/share")]


@local
async def test_python_is_the_one_that_runs_proveout(sandbox):
    script = "import sys, grpc, proveout_common; print(sys.prefix, sys.version)"
    for name in ("python", "python3"):
        assert await sandbox.sh(f"{name} -c '{script}'") == f"{sys.prefix} {sys.version}"


@bubblewrap
async def test_a_venv_in_a_project_in_the_home_folder_shows_neither(target, tmp_path):
    home = tmp_path / "home"
    project, library = home / "project", home / "library"
    secrets = [home / ".netrc", project / ".env", project / "evals/hidden_test.py"]
    for file in (*secrets, library / "installed.py"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("answer = 42")
    venv = project / ".venv"
    await asyncio.to_thread(subprocess.run, [sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    ours = [path for path in sys.path if path.startswith("/") and not path.startswith(sys.base_prefix)]
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
    (packages / "editable.pth").write_text(
        "\n".join([str(project), str(library), *ours, sysconfig.get_path("purelib")])
    )

    environ = target.environ | {"HOME": str(home)}
    async with (
        broker_process(environ, python=venv / "bin/python", cwd=project / "evals") as (broker, _),
        broker.sandbox(target.settings()) as sandbox,
    ):
        script = "import sys, installed; print(sys.prefix, installed.answer)"
        assert await sandbox.sh(f"python -c '{script}'") == f"{venv} 42"
        assert await existing(sandbox, *secrets) == []


@local
async def test_a_python_without_its_usual_names_gets_them(target, tmp_path):
    python = tmp_path / "bin/odd-python"
    python.parent.mkdir()
    python.symlink_to(Path(sys.executable).resolve())
    environ = target.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    async with (
        broker_process(environ, python=python) as (broker, _),
        broker.sandbox(target.settings()) as sandbox,
    ):
        for name in ("python", "python3"):
            assert await sandbox.sh(f"{name} -c 'import sys; print(sys.version)'") == sys.version
