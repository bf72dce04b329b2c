import hashlib
import random
import re
import sys
from pathlib import Path

import pytest

from proveout_protos import guest_pb2 as pb
from tests.support.guest_process import WINDOW, Refused, is_alive, wait_until


def peak_memory(guest):
    status = Path(f"/proc/{guest.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


def test_streams_are_raw_bytes_and_the_code_is_kept(guest):
    ran = guest.shell(r"printf '\377\376\000'; echo oops >&2; exit 7")
    assert (ran.stdout, ran.stderr, ran.exit.code) == (b"\xff\xfe\x00", b"oops\n", 7)
    assert not ran.exit.timed_out


def test_a_signal_gives_128_plus_its_number(guest):
    assert guest.shell("kill -TERM $$").exit.code == 143
    assert guest.shell("yes | head -1").stderr == b""


def test_programs_that_are_missing_or_cannot_run(guest):
    guest.write("plain", b"#!/bin/sh\n")
    guest.write("no-shebang", b"echo hi\n", mode=0o755)
    missing = guest.run("no-such-program")
    assert (missing.exit.code, missing.stderr) == (127, b"no-such-program: command not found\n")
    assert guest.run("./plain").exit.code == 126
    assert b"#!" in guest.run("./no-shebang").stderr
    assert b"too long" in guest.run("true", "x" * 200_000).stderr


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        (pb.Exec(), "bad-request"),
        (pb.Exec(argv=["echo", "a\0b"]), "bad-request"),
        (pb.Exec(argv=["true"], env={"A=B": "c"}), "bad-request"),
        (pb.Exec(argv=["true"], timeout=float("nan")), "bad-request"),
        (pb.Exec(argv=["true"], cwd="missing"), "file-not-found"),
        (pb.Exec(argv=["true"], cwd="/etc/passwd"), "not-a-directory"),
    ],
)
def test_bad_commands_are_refused_and_the_guest_goes_on(guest, request_, code):
    with pytest.raises(Refused, match=code):
        guest.ask(exec=request_)
    assert guest.run("true", timeout=float("inf")).exit.code == 0


def test_environment_layers_and_folder(launch):
    guest = launch(env={"A": "image", "B": "image", "C": "image"})
    guest.start(env={"B": "start", "C": "start"})
    guest.write("bin/tool", b'#!/bin/sh\necho "$A $B $C $PWD"', mode=0o755)
    ran = guest.run("tool", cwd="bin", env={"C": "exec", "PATH": f"{guest.workdir}/bin"})
    assert ran.stdout.decode() == f"image start exec {guest.workdir}/bin\n"
    assert {b"HOME", b"PATH"} <= {line.split(b"=")[0] for line in guest.run("env").stdout.splitlines()}


def test_a_command_inherits_no_descriptor_and_no_signal_setting(guest):
    other = guest.begin_shell("echo up; cat", open_stdin=True)
    other.next()
    assert guest.shell("ls /proc/$$/fd; :").stdout.split() == [b"0", b"1", b"2"]
    masks = guest.run("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").stdout.split()[1::2]
    assert [int(mask, 16) & 0x7FFFFFFF for mask in masks] == [0, 0]


def test_stdin_is_closed_unless_asked_for(guest):
    assert guest.run("cat").exit.code == 0
    assert guest.run("cat", stdin=b"x" * 3_000_000).stdout == b"x" * 3_000_000
    assert guest.run("true", stdin=b"x" * 3_000_000).exit.code == 0


def test_streamed_stdin_arrives_whole_within_its_credit(guest):
    piece, digest, ahead = random.Random(1).randbytes(500_000), hashlib.sha256(), 0
    call = guest.begin(exec=pb.Exec(argv=["sha256sum"], open_stdin=True))
    for _ in range(200):
        while ahead >= WINDOW:
            ahead -= call.next().credit
        call.send(stdin=pb.Stdin(data=piece))
        digest.update(piece)
        ahead += len(piece)
    call.send(stdin=pb.Stdin(end=True))
    assert call.result().stdout.split()[0].decode() == digest.hexdigest()
    assert peak_memory(guest) < 30 << 20


def test_a_host_that_ignores_its_credit_loses_the_call(guest):
    call = guest.begin(exec=pb.Exec(argv=["sleep", "999"], open_stdin=True))
    for _ in range(5):
        call.send(stdin=pb.Stdin(data=bytes(4 << 20)))
    with pytest.raises(Refused, match="bad-request"):
        call.result()


@pytest.mark.parametrize("limit", [1, 10, 588_894, 588_895, 588_896, 100_001])
def test_a_limit_keeps_head_and_tail(guest, limit):
    whole = "".join(f"{number}\n" for number in range(1, 100_001)).encode()
    ran = guest.shell("seq 100000; echo e >&2", output_limit=limit)
    dropped = max(0, len(whole) - limit)
    assert ran.stdout == whole[: limit // 2] + whole[limit // 2 + dropped :]
    position, gaps = 0, []
    for output in (output for output in ran.outputs if not output.is_stderr):
        gaps += [(position, output.dropped)] if output.dropped else []
        position += len(output.data)
    assert gaps == ([(limit // 2, dropped)] if dropped else [])


def test_a_gigabyte_of_output_leaves_memory_flat(guest):
    ran = guest.shell("echo first; head -c 1000000000 /dev/zero; echo last", output_limit=16 << 20)
    assert ran.stdout.startswith(b"first\n") and ran.stdout.endswith(b"last\n")
    assert len(ran.stdout) + sum(output.dropped for output in ran.outputs) == 1_000_000_011
    assert peak_memory(guest) < 40 << 20


def test_without_credit_output_waits_but_the_timeout_and_other_calls_do_not(guest):
    call = guest.begin_shell("echo $$ > pid; exec yes", timeout=2)
    received = 0
    while received < WINDOW:
        received += len(call.next(credit=False).output.data)
    assert guest.run("echo", "other").stdout == b"other\n"
    wait_until(lambda: not is_alive((guest.workdir / "pid").read_text()))
    assert call.frames.empty()
    call.send(credit=received)
    assert call.result().exit.timed_out


def test_a_cancelled_call_ends_though_no_credit_comes(guest):
    call = guest.begin_shell("yes")
    received = 0
    while received < WINDOW:
        received += len(call.next(credit=False).output.data)
    call.send(cancel=pb.Done())
    while not (frame := call.next(credit=False)).last:
        pass
    assert (frame.exit.code, frame.exit.timed_out) == (137, False)


def test_output_left_in_a_large_pipe_is_not_lost(guest):
    script = "import fcntl, os; fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20); os.write(1, bytes(3 << 20))"
    assert len(guest.run(sys.executable, "-c", script).stdout) == 3 << 20


def test_many_commands_at_once_keep_their_own_results(guest):
    calls = [guest.begin_shell(f"echo {number}; exit {number}") for number in range(100)]
    results = [call.result() for call in calls]
    assert [(int(ran.stdout), ran.exit.code) for ran in results] == [(n, n) for n in range(100)]
