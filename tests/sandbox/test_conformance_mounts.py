"""Every provider shows the host's files and folders read-only."""

import os

import pytest

from proveout_protos.model_pb2 import Mount
from tests.support.brokers import fault_of


@pytest.fixture
def program(tmp_path, forget_copies):
    """Only its owner may run it, and it is named through a symlink."""
    (tmp_path / "neighbour").write_text("private")
    (tmp_path / "tool-1.0").write_text(f'#!/bin/sh\n# {tmp_path}\necho "I am ${{0##*/}}"\n')
    (tmp_path / "tool-1.0").chmod(0o700)
    (tmp_path / "my tool").symlink_to("tool-1.0")
    forget_copies(tmp_path / "my tool")
    return tmp_path / "my tool"


@pytest.fixture
def folder(tmp_path, forget_copies):
    (tmp_path / "env/lib").mkdir(parents=True)
    (tmp_path / "env/lib/数据.txt").write_text(str(tmp_path))
    (tmp_path / "env/link").symlink_to("lib/数据.txt")
    os.utime(tmp_path / "env/lib/数据.txt", (1e9, 1e9))
    forget_copies(tmp_path / "env")
    return tmp_path / "env"


async def test_a_file_and_a_folder_appear_where_the_sandbox_says(broker, target, program, folder):
    mounts = [Mount(name="tool", source=str(program)), Mount(name="env", source=str(folder))]
    user = "1234:1234" if target.name in ("docker", "kubernetes") else ""
    async with broker.sandbox(target.settings(mounts=mounts, user=user)) as sandbox:
        tool, env = sandbox.info.mounts["tool"], sandbox.info.mounts["env"]
        assert (await sandbox.run(tool)).stdout == b"I am my tool\n"
        assert await sandbox.sh(f"cat {env}/link") == str(folder.parent)
        # Python trusts compiled files by the times of their sources.
        assert await sandbox.sh(f"stat -c %Y {env}/lib/*") == "1000000000"
        assert await sandbox.sh("ls -A") == ""
    assert program.exists() and (folder / "link").exists()


async def test_a_mount_is_read_only_and_shows_nothing_beside_it(broker, target, program, folder):
    mounts = [Mount(name="tool", source=str(program)), Mount(name="env", source=str(folder), in_place=True)]
    async with broker.sandbox(target.settings(mounts=mounts)) as sandbox:
        assert sandbox.info.mounts["env"] == str(folder)
        assert await sandbox.sh(f"cat {folder}/link") == str(folder.parent)
        if target.name == "landlock":
            for script in ('echo x >"$0"/link', 'touch "$0"/new', 'chmod 777 "$0"', 'cat "$0"/../neighbour'):
                assert b"Permission denied" in (await sandbox.run("sh", "-c", script, str(folder))).stderr
        elif target.name != "bare":
            tool = sandbox.info.mounts["tool"]
            for path in (tool, f"{folder}/link", f"{folder}/new"):
                assert b"Read-only" in (await sandbox.run("sh", "-c", 'echo x >"$0"', path)).stderr
            assert await sandbox.sh(f"ls {folder.parent}; ls {os.path.dirname(tool)}") == "env\nmy tool"


async def test_a_mount_that_cannot_be_had_is_refused(broker, target, program, folder):
    for mounts, words in [
        ([Mount(name="a", source=f"{folder}/missing")], "not the absolute path"),
        ([Mount(name="a", source="tests")], "not the absolute path"),
        ([Mount(name="../a", source=str(folder))], "name of its own"),
        ([Mount(name="a", source=str(folder))] * 2, "name of its own"),
        ([Mount(name="a", source=str(program), in_place=True)], "not a folder"),
        ([Mount(name="a", source=target.environ["HOME"])], "home folder"),
    ]:
        settings = target.settings(mounts=mounts)
        for fault in (
            await fault_of(broker.prepare(settings, dry_run=True)),
            await fault_of(broker.open(settings)),
        ):
            assert fault.code == "invalid-sandbox-setting" and words in str(fault)
