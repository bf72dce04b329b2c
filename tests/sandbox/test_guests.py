"""Which guest goes into a sandbox, in installations for other machines than this one."""

import platform
import shutil

import pytest

from proveout_common.rpc.faults import Fault
from proveout_core import GUEST_BINARY
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_sandbox import guests
from proveout_sandbox.providers.cloud import setup as cloud_guest
from tests.support.brokers import fault_of, running_broker

remote = pytest.mark.parametrize(
    "target", [pytest.param("docker", marks=pytest.mark.docker), "e2b"], indirect=True
)

HERE = platform.machine()
ELSEWHERE = "aarch64" if HERE == "x86_64" else "x86_64"
MACH_O = b"\xcf\xfa\xed\xfe".ljust(64, b"\0")


def elf(processor):
    return b"\x7fELF".ljust(18, b"\0") + {"x86_64": b"\x3e\0", "aarch64": b"\xb7\0"}[processor]


@pytest.fixture
def package(tmp_path, monkeypatch):
    """As on a Mac, with only the other processor's guest for Linux."""
    (tmp_path / "proveout-guest").write_bytes(MACH_O)
    (tmp_path / f"proveout-guest-linux-{ELSEWHERE}").write_bytes(elf(ELSEWHERE))
    monkeypatch.setattr(guests, "GUEST_BINARY", str(tmp_path / "proveout-guest"))
    cloud_guest._pack.cache_clear()
    return tmp_path


def test_a_guest_is_found_by_either_name_of_its_processor(package):
    (package / "proveout-guest").write_bytes(elf(HERE))
    expected = {HERE: "proveout-guest", ELSEWHERE: f"proveout-guest-linux-{ELSEWHERE}"}

    for unames, dockers in [("x86_64", "amd64"), ("aarch64", "arm64")]:
        assert guests.linux_guest(unames) == guests.linux_guest(dockers) == package / expected[unames]
    with pytest.raises(Fault, match="is riscv64, and proveout needs x86_64 or aarch64"):
        guests.linux_guest("riscv64")


@remote
async def test_a_mac_sends_the_linux_guest_for_the_sandboxs_processor(target, package):
    shutil.copy(GUEST_BINARY, package / f"proveout-guest-linux-{HERE}")

    async with running_broker(target.environ) as broker, broker.sandbox(target.settings()) as sandbox:
        assert await sandbox.sh("uname -m") == HERE


@remote
async def test_a_missing_guest_halts_the_experiment(target, package):
    async with running_broker(target.environ) as broker:
        fault = await fault_of(broker.open(target.settings()))

    assert fault.code == "provider-unavailable" and "has no guest for that" in str(fault)
    assert fault.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT
