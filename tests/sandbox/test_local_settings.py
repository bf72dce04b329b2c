"""The few files of /etc that a sandbox under bubblewrap gets."""

from pathlib import Path

import psutil

from proveout_protos.model_pb2 import SandboxSettings
from tests.support.brokers import broker_environ, running_broker
from tests.support.bubblewrap import need_bubblewrap


async def test_they_are_the_hosts_cannot_be_changed_and_stay_open_nowhere(tmp_path):
    need_bubblewrap()
    async with (
        running_broker(broker_environ(tmp_path)) as broker,
        broker.sandbox(SandboxSettings(provider="local")) as sandbox,
    ):
        for path in ("/etc/passwd", "/etc/hosts"):
            assert await sandbox.read(path) == Path(path).read_bytes()
            for change in (f"echo x >> {path}", f"rm -f {path}", f"chmod 600 {path}"):
                assert b"Read-only" in (await sandbox.run("sh", "-c", change)).stderr, change
        assert "/etc/" not in await sandbox.sh("ls -l /proc/self/fd/")
        assert "/etc/passwd" not in [file.path for file in psutil.Process().open_files()]
