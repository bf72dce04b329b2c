"""Keeps the fuzzers' targets in step with the parsers, with no fuzzer installed."""

import importlib

import pytest

from fuzz import dictionary, rust_seeds, targets
from proveout_core import SpanPool, decode_spans


@pytest.mark.parametrize("name", targets.NAMES)
def test_a_targets_properties_hold_of_its_seeds(name):
    target = importlib.import_module(f"fuzz.targets.{name}")
    assert target.seeds() and dictionary.python_words(target.PARSERS)
    for seed in target.seeds():
        target.check(seed)


@pytest.mark.parametrize(
    ("seeds", "is_json"), [(rust_seeds.otlp_protobuf, False), (rust_seeds.otlp_json, True)]
)
def test_the_seeds_for_otlp_hold_spans(seeds, is_json):
    pool = SpanPool(2**20)
    pool.add(decode_spans(seeds()[1], json=is_json)[""])
    assert [span["kind"] for span in pool.select()] == ["tool"] * 3
