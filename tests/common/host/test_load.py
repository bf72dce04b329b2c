"""Reading how much of the machine is left."""

import os

import pytest

from proveout_common.host.load import crowding, is_memory_short

GIB = 2**30


@pytest.mark.parametrize(("free_kib", "is_short"), [(4_000_000, False), (500_000, True)])
def test_the_machines_memory(tmp_path, free_kib, is_short):
    (tmp_path / "meminfo").write_text(f"MemTotal: 16000000 kB\nMemAvailable: {free_kib} kB\n")
    assert is_memory_short(tmp_path, tmp_path) is is_short


@pytest.mark.parametrize(
    ("most", "cached", "is_short"), [(GIB, 0, True), (GIB, GIB // 2, False), ("max", 0, False)]
)
def test_a_containers_memory_counts_without_its_cache(tmp_path, most, cached, is_short):
    for name, text in {"max": most, "current": GIB - 1000, "stat": f"inactive_file {cached}"}.items():
        (tmp_path / f"memory.{name}").write_text(f"{text}\n")
    assert is_memory_short(tmp_path, tmp_path) is is_short


@pytest.mark.parametrize(("each", "is_crowded"), [(1, False), (20, True)])
def test_threads_that_wait_for_each_processor(tmp_path, each, is_crowded):
    (tmp_path / "loadavg").write_text(f"0.1 0.1 0.1 {each * os.cpu_count()}/900 5\n")
    assert (crowding(tmp_path) > 1) is is_crowded
