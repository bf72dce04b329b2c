"""The guest as a container's first process: root itself, and serving another user."""

import os
import shutil

import pytest

from proveout_core import GUEST_BINARY
from proveout_protos import guest_pb2 as pb
from tests.support.docker_images import non_root_image, shell_less_image
from tests.support.guest_process import Refused

pytestmark = pytest.mark.docker


@pytest.fixture
def contain(launch, tmp_path):
    def contain(image, *limits, **start):
        command = [shutil.which("docker") or pytest.skip("the docker command is not installed"), "run"]
        command += ["--rm", "--interactive", "--network=none", "--log-driver=none", "--user=0", *limits]
        command += [f"--volume={GUEST_BINARY}:{GUEST_BINARY}:ro", image]
        guest = launch("/srv/app", wrapper=command, flags=["--watch-memory"], env=dict(os.environ))
        guest.start(**start)
        return guest

    return contain


def test_commands_and_files_belong_to_the_user_unless_root_is_asked_for(contain):
    guest = contain(non_root_image(), user="app")
    who = 'echo "$(id -u) $(id -G) $HOME $USER" > /dev/stdout'
    assert guest.shell(who).stdout == b"4321 4322 /home/app app\n"
    assert guest.shell(who, root=True).stdout.endswith(b" /root root\n")
    guest.write("folder/file")
    guest.write("link", b"folder", kind=pb.ENTRY_KIND_SYMLINK)
    assert set(guest.shell("stat -c %u:%g . folder folder/file link").stdout.split()) == {b"4321:4322"}

    guest.snapshot()
    guest.shell("echo secret > private; chmod 600 private", root=True)
    guest.snapshot(0)
    assert b"secret\n" in guest.diff()[1].values()
    for refused in (lambda: guest.read("private"), lambda: guest.write("/etc/planted")):
        with pytest.raises(Refused, match="permission-denied"):
            refused()
    assert b"Permission denied" in guest.shell(": > /proc/1/fd/1", root=True).stderr


def test_an_image_with_nothing_in_it(contain):
    guest = contain(shell_less_image(), user="1234:99")
    guest.write("file", b"before\n")
    guest.snapshot()
    guest.write("file", b"after\n")
    guest.snapshot(0)
    diff, blobs = guest.diff()
    assert blobs[diff.patch_sha256].endswith(b"-before\n+after\n")
    assert guest.run("/tools/busybox", "stat", "-c", "%u:%g", "file").stdout == b"1234:99\n"
    assert guest.run("sh").exit.code == 127


def test_running_out_of_memory_is_told_from_being_killed(contain):
    guest = contain(non_root_image(), "--memory=32m", "--memory-swap=32m", user="app")
    hungry = guest.shell("dd if=/dev/zero of=/dev/null bs=200M count=1; exit 0").exit
    killed = guest.shell("kill -9 $$").exit
    assert (hungry.code, hungry.out_of_memory) == (0, True)
    assert (killed.code, killed.out_of_memory) == (137, False)


def test_kill_all_works_when_no_process_can_be_started(contain):
    guest = contain(non_root_image(), "--pids-limit=30", user="app")
    guest.begin_shell("(while sleep 999 & do :; done); sleep 999 & echo full; exec sleep 999").next()
    guest.ask(kill_all=pb.Done())
    assert guest.run("true").exit.code == 0
