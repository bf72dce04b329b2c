import contextlib

import pytest

from proveout_common.rpc.places import store_place
from proveout_runner.store.postgres import SharedStore
from proveout_runner.store.sqlite import FolderStore
from tests.support.store_servers import S3, NotInstalled, Postgres


def serve(server):
    try:
        with server() as started:
            yield started
    except NotInstalled as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def postgres():
    # The kernel keeps what a crashed server wrote, synced or not.
    yield from serve(lambda: Postgres(fsync="off"))


@pytest.fixture(scope="session")
def s3():
    yield from serve(S3)


@pytest.fixture
def open_store(tmp_path):
    """Opens the store at a URL or in a folder, each time with connections of its own."""
    with contextlib.ExitStack() as exits:

        def open_store(results, environ=None, longest_stall=60):
            place = store_place(results, tmp_path, environ or {})
            store = SharedStore(place, longest_stall) if "://" in results else FolderStore(place)
            return exits.enter_context(contextlib.closing(store))

        yield open_store


@pytest.fixture(params=["sqlite", "postgres"])
def results(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else "results"


@pytest.fixture
def connect(results, open_store):
    return lambda: open_store(results).open(create=True)
