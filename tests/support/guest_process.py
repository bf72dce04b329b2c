"""Drives the real guest binary over its stdin and stdout, as a broker would."""

import contextlib
import itertools
import os
import queue
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from proveout_core import GUEST_BINARY
from proveout_protos import guest_pb2 as pb
from proveout_protos import model_pb2
from proveout_sandbox.providers.cloud.text_stream import LineReader, LineWriter

PATIENCE = 60
WINDOW = 1 << 20


class Refused(Exception):
    def __init__(self, error):
        super().__init__(f"{error.code}: {error.message}")
        self.code = error.code


@dataclass
class Ran:
    exit: pb.Exit
    outputs: list

    @property
    def stdout(self):
        return b"".join(output.data for output in self.outputs if not output.is_stderr)

    @property
    def stderr(self):
        return b"".join(output.data for output in self.outputs if output.is_stderr)


class Call:
    def __init__(self, guest, number):
        self.guest, self.id, self.frames = guest, number, queue.Queue()

    def send(self, **body):
        self.guest.send(pb.HostFrame(id=self.id, **body))

    def next(self, *, credit=True):
        frame = self.frames.get(timeout=PATIENCE)
        assert frame is not None, "the guest's stream ended during a call"
        if frame.HasField("error"):
            raise Refused(frame.error)
        size = len(frame.output.data) + len(frame.tunnel.data) + len(frame.diff_part.blob.data)
        if credit and size:
            self.send(credit=size)
        return frame

    def rest(self):
        frames = [self.next()]
        while not frames[-1].last:
            frames.append(self.next())
        return frames

    def result(self):
        frames = self.rest()
        return Ran(frames[-1].exit, [frame.output for frame in frames if frame.HasField("output")])


class Guest:
    def __init__(self, workdir, *, flags=(), wrapper=(), env=None, pass_fds=()):
        self.workdir = Path(workdir)
        self._text = "--text" in flags
        self.lines = LineWriter()
        self._ids = itertools.count(1)
        self._calls = {}
        self._sending = threading.RLock()
        self.process = subprocess.Popen(
            [*wrapper, str(GUEST_BINARY), "serve", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env or {},
            pass_fds=pass_fds,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        stdout, buffer, lines = self.process.stdout, bytearray(), LineReader()
        while chunk := stdout.readline() if self._text else stdout.read1():
            buffer += lines.decode(chunk.decode()) if self._text else chunk
            while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
                frame = pb.GuestFrame.FromString(bytes(buffer[4:end]))
                del buffer[:end]
                self._calls[frame.id].frames.put(frame)
        for call in list(self._calls.values()):
            call.frames.put(None)

    def send(self, frame):
        data = frame.ByteSize().to_bytes(4) + frame.SerializeToString()
        with self._sending:
            self.send_bytes(self.lines.encode(data) if self._text else data)

    def send_bytes(self, data):
        with self._sending:
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def begin(self, **body):
        call = Call(self, next(self._ids))
        self._calls[call.id] = call
        call.send(**body)
        return call

    def ask(self, **body):
        return self.begin(**body).rest()[-1]

    def start(self, **settings):
        return self.ask(start=pb.Start(workdir=str(self.workdir), **settings)).ready

    def begin_shell(self, script, **options):
        return self.begin(exec=pb.Exec(argv=["sh", "-c", script], **options))

    def shell(self, script, **options):
        return self.begin_shell(script, **options).result()

    def run(self, *argv, **options):
        return self.begin(exec=pb.Exec(argv=argv, **options)).result()

    def write(self, path, data=b"", kind=pb.ENTRY_KIND_FILE, **fields):
        entry = pb.Entry(path=os.fsencode(path), kind=kind, data=data, **fields)
        self.ask(write_files=pb.WriteFiles(entries=[entry]))

    def read(self, path, offset=0, length=1 << 20):
        ranges = [pb.FileRange(path=os.fsencode(path), offset=offset, length=length)]
        return self.ask(read_files=pb.ReadFiles(ranges=ranges)).file_contents.contents[0]

    def list(self, path, **options):
        return self.ask(list_files=pb.ListFiles(path=os.fsencode(path), **options)).file_listing

    def snapshot(self, turn=None, **options):
        self.ask(snapshot=pb.Snapshot(turn=turn, **options))

    def diff(self):
        """Returns the Diff and its blobs."""
        diff, blobs = model_pb2.Diff(), {}
        for frame in self.begin(diff=pb.Done()).rest():
            diff.MergeFrom(frame.diff_part.diff)
            if frame.diff_part.HasField("blob"):
                blobs.setdefault(frame.diff_part.blob.sha256, []).append(frame.diff_part.blob.data)
        return diff, {digest: b"".join(pieces) for digest, pieces in blobs.items()}

    def hang_up(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()

    def wait(self):
        return self.process.wait(PATIENCE)

    def close(self):
        self.hang_up()
        try:
            self.wait()
        finally:
            self.process.terminate()
        self._reader.join(PATIENCE)
        assert not self._reader.is_alive(), "something still holds the guest's stdout"
        self.process.stdout.close()
        self.process.stderr.close()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def is_alive(pid):
    """A zombie counts, since the guest is to reap what it kills."""
    return Path(f"/proc/{int(pid)}").exists()
