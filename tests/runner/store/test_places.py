import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout_common.host import processes
from proveout_common.rpc.faults import Fault
from proveout_common.rpc.places import store_place, without_password
from proveout_runner.store.bucket import bucket_settings


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("postgresql://me:p%40ss@db:5432/evals", "postgresql://me@db:5432/evals"),
        (" postgres://me:p%40ss@[::1],b:1/e?sslmode=require\n", "postgres://me@[::1],b:1/e?sslmode=require"),
        ("postgresql:///e?host=/run&password=p@ss&user=me@corp", "postgresql:///e?host=/run&user=me@corp"),
    ],
)
def test_a_password_is_kept_apart_from_its_url(written, shown):
    place = store_place(written, Path(), {})

    assert (str(place), place.secrets) == (shown, {"password": "p@ss"})
    assert "p@ss" not in repr(place)
    assert without_password(f"--results={written}") == f"--results={shown}"


@given(
    st.sampled_from(
        [
            "postgresql://me:{}@db/evals",
            "postgresql://me:{}@db:5432/evals?sslmode=require",
            "postgresql+psycopg://me:{}@db",
            "postgres:/me:{}@db",
            "mysql://me:{}@db",
            "host=db password={}",
        ]
    ),
    st.lists(st.sampled_from([*"@/:?#&=% ,[", "QQ"]), max_size=6).map(lambda parts: f"QQ{''.join(parts)}QQ"),
)
def test_no_part_of_a_password_is_shown_however_it_was_written(form, password):
    written = form.format(password)
    try:
        said = repr(store_place(written, Path(), {}))
    except Fault as fault:
        said = str(fault)

    assert "QQ" not in said + without_password(written)


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        ({"PROVEOUT_BLOBS": "bucket"}, "s3://bucket"),
        ({"PROVEOUT_BLOBS": "s3://key:secret@bucket"}, "s3://bucket"),
        ({"PROVEOUT_BLOBS": "s3://bucket/../other"}, "s3://bucket"),
        ({"PROVEOUT_OUTAGE_SECONDS": "nan"}, "PROVEOUT_OUTAGE_SECONDS"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9000"}, "AWS_ENDPOINT_URL"),
        ({"AWS_ACCESS_KEY_ID": "two\nlines"}, "AWS_ACCESS_KEY_ID"),
    ],
)
def test_a_wrong_setting_is_named(environ, cause):
    with pytest.raises(Fault, match=cause):
        store_place("postgresql:///evals", Path(), environ)
        bucket_settings(environ)


def test_a_process_is_known_to_be_gone_only_on_its_own_kernel_and_in_its_own_container():
    code = "from proveout_common.host.processes import own_identity; print(own_identity(across_hosts=True))"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip()
    boot, container = (
        Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        os.stat("/proc/self/ns/pid"),
    )

    assert processes.is_gone(ended)
    assert not processes.is_gone(processes.own_identity(across_hosts=True))
    # A host of the same name has the same number for its first pid namespace.
    assert not processes.is_gone(ended.replace(boot, "another-boot"))
    assert not processes.is_gone(ended.replace(f":{container.st_ino}:", ":1:"))
