import os
import signal
import subprocess
import time

import pytest

from proveout_core import GUEST_BINARY
from proveout_protos import guest_pb2 as pb
from tests.support.guest_process import PATIENCE, Refused, is_alive, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.linux_guest
@pytest.mark.parametrize(
    ("end", "code"),
    [
        (lambda guest: guest.hang_up(), 0),
        (lambda guest: guest.process.terminate(), 0),
        (lambda guest: (guest.send_bytes(b"\0\0\0\x09half"), guest.hang_up()), 0),
        (lambda guest: guest.send_bytes(b"\xff\xff\xff\xff"), 3),
        (lambda guest: guest.send_bytes(b"\0\0\0\x02\xff\xff"), 3),
    ],
    ids=["stream-ends", "sigterm", "half-a-frame", "huge-frame", "not-protobuf"],
)
def test_every_ending_kills_the_children_and_removes_the_folder(launch, tmp_path, end, code):
    guest = launch(tmp_path / "box" / "work")
    guest.start(remove_on_exit=str(tmp_path / "box"))
    server = guest.shell("setsid sh -c 'while :; do mkdir -p $PWD/a; done' & echo $!").stdout
    end(guest)
    assert guest.wait() == code
    assert not is_alive(server)
    assert not (tmp_path / "box").exists()


def test_a_command_that_dies_with_the_guest_is_given_no_exit_code(launch, tmp_path):
    guest = launch(tmp_path / "box" / "work")
    guest.start(remove_on_exit=str(tmp_path / "box"))
    # Removing these holds the guest up after the kill.
    call = guest.begin_shell("seq 3000 | xargs mkdir; echo begun; sleep 999")
    call.next()
    guest.process.terminate()
    assert call.frames.get(timeout=PATIENCE) is None


def test_pings_renew_the_lease_and_silence_ends_it(launch):
    guest = launch()
    guest.start(lease=1.5)
    call = guest.begin_shell("sleep 999 & echo $!; sleep 2")
    server = call.next().output.data
    while call.frames.empty():
        guest.send(pb.HostFrame(ping=pb.Done()))
        time.sleep(0.05)
    assert call.result().exit.code == 0
    assert guest.wait() == 4
    assert not is_alive(server)


def test_time_spent_suspended_is_not_silence(launch):
    guest = launch()
    guest.start(lease=2)
    guest.process.send_signal(signal.SIGSTOP)
    time.sleep(2.2)
    guest.process.send_signal(signal.SIGCONT)
    time.sleep(0.1)
    assert guest.run("true").exit.code == 0


def test_removal_copes_with_locked_and_deep_folders_and_follows_no_symlink(launch, bubblewrap, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "precious").touch()
    guest = launch(tmp_path / "box" / "work", wrapper=bubblewrap)
    guest.start(remove_on_exit=str(tmp_path / "box"))
    script = f"mkdir -p a/b {'d/' * 1500}; touch a/b/c; ln -s {tmp_path}/outside a/link"
    assert guest.shell(f"{script}; chmod 0 a/b; chmod 500 a .").exit.code == 0
    guest.hang_up()
    assert guest.wait() == 0
    assert not (tmp_path / "box").exists()
    assert (tmp_path / "outside" / "precious").exists()


def test_a_kept_guest_outlives_both_ends_of_its_stream_until_sigterm(tmp_path):
    work = tmp_path / "work"
    script = "cat; head -c 5000000 /dev/zero && sleep 0.5 && touch survived"
    frames = [
        pb.HostFrame(id=1, start=pb.Start(workdir=str(work), remove_on_exit=str(work), lease=0.2)),
        pb.HostFrame(id=2, keep=pb.Keep(seconds=600)),
        pb.HostFrame(id=3, exec=pb.Exec(argv=["sh", "-c", script], open_stdin=True)),
    ]
    with subprocess.Popen([GUEST_BINARY, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdin.write(b"".join(f.ByteSize().to_bytes(4) + f.SerializeToString() for f in frames))
            process.stdin.close()
            answers = [process.stdout.read(int.from_bytes(process.stdout.read(4))) for _ in range(2)]
            assert pb.GuestFrame.FromString(answers[1]).HasField("done")
            process.stdout.close()
            process.send_signal(signal.SIGHUP)
            wait_until((work / "survived").exists)
            assert process.poll() is None
        finally:
            process.terminate()
        assert process.wait(PATIENCE) == 0
    assert not work.exists()


def test_a_kept_guest_exits_when_it_expires(guest):
    server = guest.shell("sleep 999 & echo $!").stdout
    began = time.time()
    guest.ask(keep=pb.Keep(seconds=0.5))
    guest.hang_up()
    assert guest.wait() == 0
    assert time.time() - began >= 0.5
    assert not is_alive(server)


def test_requests_out_of_order_are_refused(launch):
    guest = launch()
    with pytest.raises(Refused, match="Start must come first"):
        guest.run("true")
    with pytest.raises(Refused, match="must be absolute"):
        guest.ask(start=pb.Start(workdir="work"))
    with pytest.raises(Refused, match="ends in a name"):
        guest.start(remove_on_exit="relative")
    with pytest.raises(Refused, match="unknown-user"):
        guest.start(user="no-such-user")
    ready = guest.start()
    assert (ready.protocol, ready.workdir, ready.uid) == (1, str(guest.workdir), os.geteuid())
    for request in ({"start": pb.Start()}, {}, {"keep": pb.Keep(seconds=-1)}):
        with pytest.raises(Refused, match="bad-request"):
            guest.ask(**request)


def test_text_mode_carries_the_same_frames(launch):
    guest = launch(flags=["--text"])
    guest.start()
    data = bytes(range(256)) * 2000
    guest.send_bytes(b"\r\n\n")
    assert guest.run("cat", stdin=data).stdout == data
    guest.send_bytes(b"not base64!\n")
    assert guest.wait() == 3
    assert b"not numbered base64" in guest.process.stderr.read()


def test_text_mode_skips_a_repeated_line_and_ends_at_a_gap(launch):
    guest = launch(flags=["--text"])
    guest.start()
    ping = pb.HostFrame(ping=pb.Done()).SerializeToString()
    halves = guest.lines.encode(len(ping).to_bytes(4)), guest.lines.encode(ping)
    guest.send_bytes(halves[0] * 2 + halves[1] + halves[0])
    assert guest.run("echo", "whole").stdout == b"whole\n"
    guest.lines.encode(b"never sent")
    guest.send_bytes(guest.lines.encode(b""))
    assert guest.wait() == 3
    assert b"lines were lost" in guest.process.stderr.read()


def test_wrong_usage_is_explained():
    ran = subprocess.run([GUEST_BINARY, "serve", "--txt"], capture_output=True, stdin=subprocess.DEVNULL)
    assert (ran.returncode, ran.stdout) == (2, b"")
    assert b"Usage:" in ran.stderr
