import subprocess
import sys

import pytest

from proveout_protos import guest_pb2 as pb
from tests.support.guest_process import is_alive, wait_until

ESCAPERS = """
trap '' TERM
echo $$ >> pids
sleep 999 & echo $! >> pids
(setsid env -i sh -c 'echo $$ >> pids; exec sleep 999' >/dev/null 2>&1 &)
(setsid sh -c '(setsid sh -c "echo \\$\\$ >> pids; exec sleep 999" &)' &)
until [ $(wc -l < pids) = 4 ]; do sleep 0.01; done
echo ready
sleep 999
"""


def escapers(guest):
    pids = (guest.workdir / "pids").read_text().split()
    assert len(pids) == 4
    return pids


@pytest.mark.linux_guest
@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_a_whole_tree_dies_and_an_earlier_server_lives(guest, ending):
    server = guest.shell("setsid sleep 999 & echo $!").stdout
    call = guest.begin_shell(ESCAPERS, timeout=3 if ending == "timeout" else None)
    assert call.next().output.data == b"ready\n"
    if ending == "cancel":
        call.send(cancel=pb.Done())
    ended = call.result().exit
    assert (ended.code, ended.timed_out) == (137, ending == "timeout")
    wait_until(lambda: not any(map(is_alive, escapers(guest))))
    assert is_alive(server)


@pytest.mark.linux_guest
@pytest.mark.parametrize("ending", ["cancel", "kill_all"])
def test_a_process_that_keeps_changing_its_id_is_caught(guest, ending):
    script = """
import fcntl, os, time
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork():
    time.sleep(999)
for hop in range(20000):
    if hop == 20:
        print("hopping", flush=True)
    os.setsid()
    if os.fork():
        os._exit(0)
time.sleep(30)
"""
    call = guest.begin(exec=pb.Exec(argv=[sys.executable, "-S", "-c", script]))
    call.next()
    if ending == "cancel":
        call.send(cancel=pb.Done())
    else:
        guest.ask(kill_all=pb.Done())
    call.result()
    assert guest.run("flock", "--nonblock", "lock", "true").exit.code == 0


@pytest.mark.parametrize("ending", ["cancel", "kill_all", "hang_up", "sigterm"])
def test_orphans_that_stay_in_their_session_die_in_a_group_of_their_own(guest, ending):
    # With job control, each job leads a process group.
    orphaning = "bash -c 'set -m; sleep 999 & echo $!'"
    earlier = guest.shell(orphaning).stdout
    call = guest.begin_shell(f"{orphaning}; sleep 999")
    orphan = call.next().output.data
    assert is_alive(earlier) and is_alive(orphan)
    {
        "cancel": lambda: call.send(cancel=pb.Done()),
        "kill_all": lambda: guest.ask(kill_all=pb.Done()),
        "hang_up": guest.hang_up,
        "sigterm": guest.process.terminate,
    }[ending]()
    wait_until(lambda: not is_alive(orphan) and is_alive(earlier) == (ending == "cancel"))


def test_a_background_process_does_not_hold_the_call_and_may_go_on_writing(guest):
    writer = "until [ -e go ]; do sleep 0.01; done; head -c 5000000 /dev/zero && echo e >&2 && touch wrote"
    assert guest.shell(f"({writer}) & echo ok").stdout == b"ok\n"
    guest.write("go")
    wait_until((guest.workdir / "wrote").exists)


def test_orphans_are_reaped_during_and_after_their_command(guest):
    during = guest.begin_shell("(true & echo $!); cat", open_stdin=True).next().output.data
    after = guest.shell("sleep 0.1 & echo $!").stdout
    wait_until(lambda: not is_alive(during) and not is_alive(after))


@pytest.mark.linux_guest
def test_kill_all_kills_every_descendant_and_nothing_else(guest):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        server = guest.shell("setsid sleep 999 & echo $!").stdout
        call = guest.begin_shell(ESCAPERS)
        call.next()
        guest.ask(kill_all=pb.Done())
        assert not any(map(is_alive, [server, *escapers(guest)]))
        assert call.result().exit.code == 137
        assert bystander.poll() is None
    assert guest.run("true").exit.code == 0


def test_kill_all_as_the_first_process(confined):
    confined.shell("setsid sleep 999 &")
    confined.ask(kill_all=pb.Done())
    assert b"sleep" not in confined.shell("cat /proc/[0-9]*/comm").stdout


@pytest.mark.linux_guest
def test_a_command_that_signals_its_group_or_its_parent_harms_only_itself(guest):
    assert guest.shell("kill -TERM 0").exit.code == 143
    for signal in ("TERM", "STOP", "KILL"):
        assert guest.shell(f"kill -{signal} $PPID; sleep 0.05; exit 5").exit.code == 5


@pytest.mark.linux_guest
def test_a_timeout_holds_after_a_command_has_killed_its_parent(guest):
    call = guest.begin_shell("kill -KILL $PPID; (sleep 999 & echo $!); sleep 999")
    orphan = call.next().output.data
    call.send(cancel=pb.Done())
    assert call.result().exit.code == 137
    wait_until(lambda: not is_alive(orphan))


@pytest.mark.parametrize(
    "script", ["kill -9 -1", "kill -STOP -1", "kill -TERM 1", "kill -9 1", "kill -INT 1"]
)
def test_in_its_own_namespace_the_guest_survives_any_signal(confined, script):
    assert confined.shell(f"{script}; sleep 0.05; exit 5").exit.code == 5
    assert confined.run("echo", "alive").stdout == b"alive\n"


@pytest.mark.linux_guest
@pytest.mark.parametrize("path", ["1/fd/0", "1/fd/1", "1/mem", "$PPID/mem"])
def test_commands_cannot_reach_the_guest_through_proc(confined, path):
    assert b"Permission denied" in confined.shell(f": < /proc/{path}").stderr
