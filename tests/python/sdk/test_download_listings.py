"""A download's listing comes from the sandbox, which may lie."""

from types import SimpleNamespace

import pytest

from proveout import AttemptError
from proveout._sdk.runtime import Caller
from proveout._sdk.transfers import download
from proveout_protos.guest_pb2 import (
    ENTRY_KIND_DIRECTORY,
    ENTRY_KIND_FILE,
    ENTRY_KIND_SYMLINK,
    Entry,
    FileContent,
    FileContents,
    FileListing,
)
from proveout_protos.model_pb2 import SourceLine
from proveout_protos.worker_pb2 import Answer


async def download_listing(root, entries):
    """The real guest never lists such things, so its answers are scripted."""

    async def request(message):
        if message.HasField("list_files"):
            return Answer(file_listing=FileListing(entries=[Entry(kind=ENTRY_KIND_DIRECTORY), *entries]))
        contents = [FileContent(data=b"x", end=True) for _ in message.read_files.ranges]
        return Answer(file_contents=FileContents(contents=contents))

    runtime = SimpleNamespace(request=request, root=root, log=[].append)
    await download(Caller(runtime, SourceLine()), b"tree", "target")


@pytest.mark.parametrize("path", ["../x", "a/../../x", "{root}/x", "..", "", "a\0b"])
async def test_a_path_out_of_the_target_is_refused(tmp_path, path):
    entry = Entry(path=path.format(root=tmp_path).encode(), kind=ENTRY_KIND_FILE, size=1)
    with pytest.raises(AttemptError) as raised:
        await download_listing(tmp_path, [entry])
    assert raised.value.code == "unsafe-download"
    assert list(tmp_path.rglob("*")) == [tmp_path / "target"]


async def test_nothing_is_made_through_a_listed_link(tmp_path):
    await download_listing(
        tmp_path,
        [
            Entry(path=b"here", kind=ENTRY_KIND_SYMLINK, data=b"."),
            Entry(path=b"here/up", kind=ENTRY_KIND_SYMLINK, data=b".."),
            Entry(path=b"here/up/x", kind=ENTRY_KIND_FILE, size=1),
        ],
    )
    assert list(tmp_path.iterdir()) == [tmp_path / "target"]
    assert (tmp_path / "target/here/up/x").resolve() == tmp_path / "target/here/up/x"
