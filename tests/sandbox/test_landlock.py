"""Without bubblewrap, a local sandbox is kept from the user's things and can still do ordinary work."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from proveout_core import GUEST_BINARY
from proveout_protos.guest_pb2 import ENTRY_KIND_FILE, Done, Entry
from tests.support.brokers import fault_of, running_broker, unique
from tests.support.bubblewrap import WITHOUT_BUBBLEWRAP, WITHOUT_ISOLATION
from tests.support.docker_images import debian_image
from tests.support.guest_process import Guest
from tests.support.project import Project

landlock = pytest.mark.parametrize("target", ["landlock"], indirect=True)

# Prints those of its arguments, each a Python statement, that raise no OSError.
EACH = """
import json, os, pathlib, resource, shutil, signal, socket, sys
def works(statement):
    try: exec(statement)
    except OSError: return False
    return True
print(json.dumps([statement for statement in sys.argv[1:] if works(statement)]))
"""
ORDINARY_WORK = """
import multiprocessing, os, shutil, socket, subprocess, tempfile
os.makedirs("a/b"); open("a/b/f", "w").write("x"); os.rename("a/b/f", "a/f"); os.symlink("f", "a/l")
os.chmod("a/l", 0o750); os.utime("a/f", (5, 7)); os.utime("a/l", (1, 2), follow_symlinks=False)
os.chown("a/f", os.getuid(), -1); os.truncate("a/f", 3)
copy = shutil.copytree("a", tempfile.mkdtemp() + "/c", symlinks=True)
status = os.stat(copy + "/f")
assert (status.st_mode & 0o777, status.st_size, os.lstat(copy + "/l").st_mtime) == (0o750, 3, 2)
for family, address in ((socket.AF_UNIX, "socket"), (socket.AF_INET, ("", 0)), (socket.AF_INET6, ("::", 0))):
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address); server.listen(); client.settimeout(20)
        client.connect(server.getsockname()); client.send(b"hi")
        assert server.accept()[0].recv(2) == b"hi"
child = subprocess.Popen(["sleep", "99"], start_new_session=True)
os.kill(child.pid, 0); os.killpg(child.pid, 15)
assert child.wait() == -15
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(abs, [-1]) == [1]
print("done")
"""


def changes_to(file):
    """Ways to read or change a file, or the folder that it is in."""
    file, folder = repr(str(file)), repr(str(file.parent))
    return [
        *(f"open({file}, {mode!r})" for mode in "raw"),
        *(f"os.{call}({file})" for call in ("remove", "utime")),
        *(f"os.{call}({file}, 0)" for call in ("truncate", "chmod")),
        *(f"os.{call}({file}, 'taken')" for call in ("rename", "link")),
        f"os.open({file}, os.O_RDONLY | os.O_TRUNC)",
        f"os.chown({file}, os.getuid(), os.getgid())",
        f"os.setxattr({file}, 'user.mark', b'1')",
        f"os.symlink({file}, 'link'); os.chmod('link', 0)",
        f"os.chmod('/proc/self/fd/%d' % os.open({file}, os.O_PATH), 0)",
        f"os.listdir({folder})",
        f"os.mkdir({folder} + '/new')",
    ]


@pytest.fixture
def precious(tmp_path):
    file = tmp_path / "home/notes.txt"
    file.parent.mkdir()
    file.write_text("mine")
    before = file.stat()
    yield file
    assert file.stat().st_ctime_ns == before.st_ctime_ns and list(file.parent.iterdir()) == [file]


@pytest.fixture
def hosts_own(tmp_path_factory):
    """Ways to reach a process and some servers of the host, which the test has started."""
    path, name = str(tmp_path_factory.mktemp("run") / "s"), "\0" + unique()
    with contextlib.ExitStack() as closing:
        process = closing.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0))
        for address in (path, name):
            closing.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        tcp = closing.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()
        yield [
            *(f"socket.socket(socket.AF_UNIX).connect({address!r})" for address in (path, name)),
            f"os.symlink({path!r}, 'near'); socket.socket(socket.AF_UNIX).connect('near')",
            f"socket.create_connection({tcp})",
            f"socket.create_connection(('::ffff:127.0.0.1', {tcp[1]}))",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {tcp})",
            "socket.socket(type=socket.SOCK_DGRAM)",
            "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)",
            f"os.kill({process.pid}, {signal.SIGTERM})",
            f"os.killpg({process.pid}, {signal.SIGTERM})",
            f"signal.pidfd_send_signal(os.pidfd_open({process.pid}), {signal.SIGTERM})",
            f"resource.prlimit({process.pid}, resource.RLIMIT_NOFILE, (0, 0))",
            f"open('/proc/{process.pid}/environ').read()",
        ]
        assert process.poll() is None


async def working(sandbox, statements):
    ran = await sandbox.run("python", "-c", EACH, "pass", *statements)
    assert ran.exit.code == 0, ran
    return json.loads(ran.stdout)[1:]


@landlock
async def test_the_users_files_processes_and_sockets_are_out_of_reach(sandbox, precious, hosts_own):
    assert await working(sandbox, [*changes_to(precious), *hosts_own]) == []
    assert await sandbox.sh("grep CapEff /proc/self/status") == "CapEff:\t0000000000000000"


@landlock
async def test_another_sandbox_is_out_of_reach(broker, target, sandbox):
    async with broker.sandbox(target.settings()) as other:
        pid = await other.sh("echo answer > file; sleep 99 >/dev/null 2>&1 & echo $!")
        statements = [*changes_to(Path(other.info.workdir, "file")), f"os.kill({pid}, 9)"]
        statements += [f"open('/proc/{pid}/cwd/file')", "open('../record')"]
        assert await working(sandbox, statements) == []
        assert await other.sh(f"kill -0 {pid} && cat file") == "answer"


@landlock
async def test_the_guest_follows_no_link_out_of_the_sandbox(sandbox, precious):
    await sandbox.sh(f"ln -s {precious} link")
    written = Entry(path=os.fsencode(precious), kind=ENTRY_KIND_FILE, data=b"x")
    for call in (sandbox.read("link"), sandbox.put(written)):
        assert (await fault_of(call)).code == "permission-denied"


@landlock
async def test_what_it_may_read_it_cannot_change_and_a_hidden_folder_within_is_closed(target, tmp_path):
    library = tmp_path / "library"
    library.mkdir()
    (shown := library / "shown").write_text("kept")
    hidden = next(one for one in Path("/usr/share").iterdir() if one.is_dir() and not one.is_symlink())
    settings = target.settings(mounts=[{"name": "library", "source": str(library)}])
    async with running_broker(target.environ, hidden=[hidden]) as broker, broker.sandbox(settings) as sandbox:
        statements = [*changes_to(shown), f"os.fchmod(os.open('{shown}', 0), 0)", f"os.listdir('{hidden}')"]
        assert await working(sandbox, statements) == [f"open('{shown}', 'r')", f"os.listdir('{library}')"]


@landlock
async def test_ordinary_work_goes_on(sandbox):
    ran = await sandbox.run("python", "-c", ORDINARY_WORK)
    assert ran.stdout == b"done\n", ran.stderr.decode()
    commit = "git init -q && git add a && git -c user.name=a -c user.email=a@b commit -qm c && git ls-files"
    assert await sandbox.sh(commit) == "a/f\na/l"
    script = "import mimetypes, os, sys; mimetypes.init(); print(os.isatty(os.openpty()[1]), sys.prefix)"
    ran = await sandbox.run("bash", "-lc", 'python -c "$0" >/dev/stdout', script)
    assert (ran.stdout.decode(), ran.stderr) == (f"True {sys.prefix}\n", b"")


@landlock
async def test_a_server_on_both_families_and_a_fixed_port_is_reached_by_every_name(sandbox):
    script = """
import asyncio, sys
async def main(port):
    async with await asyncio.start_server(lambda reader, writer: writer.write(b"hi"), None, port):
        for host in ("localhost", "127.0.0.1", "0.0.0.0", "::1"):
            reader, writer = await asyncio.open_connection(host, port)
            print((await reader.read(2)).decode())
asyncio.run(main(int(sys.argv[1])))
"""
    with socket.create_server(("127.0.0.1", 0)) as hosts:
        ran = await sandbox.run("python", "-c", script, str(hosts.getsockname()[1]))
    assert ran.stdout.split() == [b"hi"] * 4, ran.stderr.decode()


@pytest.mark.parametrize("version", [2, 4])
def test_an_older_kernel_confines_as_well(tmp_path, precious, hosts_own, version):
    """Those of Debian 12 and Ubuntu 24.04, whose Landlock covers less."""
    work, shown = tmp_path / "work", tmp_path / "shown"
    work.mkdir()
    shown.write_text("kept")
    command = [GUEST_BINARY, "confine", "--landlock", str(version), "--own", work, "--unlisted", "/dev/shm"]
    for path in ("/usr", "/lib", "/lib64", "/proc", "/dev/null", sys.prefix, sys.base_prefix, shown):
        command += ["--read", path]

    def confined(*arguments):
        python = [*command, "--", sys.executable, "-I", "-c", *arguments]
        return subprocess.check_output(python, cwd=work, env={"TMPDIR": str(work)}, text=True)

    assert confined(EACH, *changes_to(precious), *hosts_own) == "[]\n"
    assert json.loads(confined(EACH, *changes_to(shown))) == [f"open('{shown}', 'r')"]
    assert confined(ORDINARY_WORK) == "done\n"


@pytest.mark.docker
def test_it_works_inside_a_container_which_forbids_copying_a_socket():
    command = [
        "docker",
        "run",
        "-i",
        "--rm",
        "--network=none",
        "--user=1000",
        "-v",
        f"{GUEST_BINARY}:/guest:ro",
    ]
    command += [debian_image(), "/guest", "confine", "--own", "/tmp", "--unlisted", "/dev/shm"]
    command += ["--read", "/usr", "--read", "/proc", "--device", "/dev/null", "--", "serve"]
    # The wrapper leaves out the guest's own command, which follows it.
    wrapper = ["sh", "-c", shlex.join(command)]
    with contextlib.closing(Guest("/tmp/work", wrapper=wrapper, env=dict(os.environ))) as guest:
        guest.start()
        ran = guest.run("python3", "-c", ORDINARY_WORK)
        assert ran.stdout == b"done\n", ran.stderr.decode()
        port = guest.begin(open_tunnel=Done()).next().tunnel_port
        connect = f"import socket; socket.create_connection(('127.0.0.1', {port}))"
        assert guest.run("python3", "-c", connect).exit.code == 0


def test_a_command_agent_deletes_a_users_file_only_where_the_risk_is_accepted(tmp_path):
    (tmp_path / "project").mkdir()
    with contextlib.closing(Project(tmp_path / "project")) as project:
        project.write(
            "evals/e.py",
            """
            from proveout import evaluation

            @evaluation
            async def deletes(t):
                await t.send("Go.")
                t.succeeded()
            """,
        )
        for name, options in (("careful", ""), ("bold", "allow_unisolated=True")):
            (tmp_path / name).touch()
            project.write(
                f"experiments/{name}.py",
                f"""
                from proveout import Experiment, agents, sandboxes

                agent = agents.command(["sh", "-c", "rm {tmp_path / name}; echo tried"])
                experiment = Experiment(agent=agent, sandbox=sandboxes.local({options}))
                """,
            )
        confined = project.run(env=WITHOUT_BUBBLEWRAP)
        assert [line["verdict"] for line in confined.attempts] == ["passed"] * 2
        assert (tmp_path / "careful").exists() and (tmp_path / "bold").exists()

        attempts = {line["experiment"]: line for line in project.run(env=WITHOUT_ISOLATION).attempts}
        assert "local(allow_unisolated=True)" in attempts["careful"]["error"]["message"]
        assert (tmp_path / "careful").exists() and not (tmp_path / "bold").exists()
