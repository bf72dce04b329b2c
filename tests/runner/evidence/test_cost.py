import subprocess
import sys

import genai_prices
import pytest

from proveout_protos.model_pb2 import Price, Usage
from proveout_runner.evidence.cost import PriceTable, add_usage

USAGE = Usage(input=100, cache_read=900, output=200)
MINE = Price(input=1.0, cache_read=0.1, output=5.0)


def test_cached_tokens_are_charged_once_and_reasoning_is_part_of_output():
    table = PriceTable({"mine": MINE})
    assert table.cost("mine", USAGE) == 0.00119
    assert table.cost("mine", Usage(input=100, cache_read=900, output=200, reasoning=150)) == 0.00119


@pytest.mark.parametrize("model", ["gpt-4o", "openai/gpt-4o", "gpt-4o-2024-08-06"])
def test_the_users_price_overrides_the_table(model):
    assert PriceTable({"gpt-4o": MINE}).cost(model, USAGE) == 0.00119


def test_cached_tokens_without_a_price_cost_what_input_does():
    table = PriceTable({"mine": Price(input=2.0, output=0.0)})
    assert table.cost("mine", Usage(cache_read=250_000, cache_write=250_000, output=9)) == 1.0


def test_tokens_without_any_price_make_the_cost_unknown():
    table = PriceTable({"mine": Price(input=2.0)})
    assert table.cost("mine", USAGE) is None
    assert table.cost("mine", Usage(input=500_000, output=0)) == 1.0


def test_free_is_not_unknown():
    table = PriceTable({"free": Price(input=0.0, output=0.0)})
    assert table.cost("free", USAGE) == 0
    assert table.cost("free", Usage()) is None
    assert table.cost("free", Usage(reasoning=5)) is None


@pytest.mark.parametrize(
    ("model", "provider", "listed"),
    [
        ("gpt-4o", "openai", "gpt-4o"),
        ("GPT-5-mini", "openai", "gpt-5-mini"),
        ("openai/gpt-4o", "openai", "gpt-4o"),
        ("openai:gpt-4o-2024-08-06", "openai", "gpt-4o"),
        ("claude-sonnet-4-5-20250929", "anthropic", "claude-sonnet-4-5"),
        ("claude-sonnet-4-20250514", "anthropic", "claude-sonnet-4-0"),
        ("anthropic/claude-3-5-haiku-latest", "anthropic", "claude-3-5-haiku"),
        ("gemini/gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("openrouter/anthropic/claude-sonnet-4.5", "openrouter", "anthropic/claude-sonnet-4.5"),
    ],
)
def test_a_listed_model_costs_what_genai_prices_says(model, provider, listed):
    theirs = genai_prices.Usage(
        input_tokens=1050, cache_read_tokens=900, cache_write_tokens=50, output_tokens=200
    )
    expected = float(genai_prices.calc_price(theirs, listed, provider_id=provider).total_price)
    ours = Usage(input=100, cache_read=900, cache_write=50, output=200)
    assert PriceTable({}).cost(model, ours) == pytest.approx(expected)


@pytest.mark.parametrize(
    "model",
    [
        "",
        "mine",
        "claude-sonnet-4-5-madeup",
        "claude-2000",
        "gpt-4o-mine",
        "ollama/gpt-4o",
        "not-openai/gpt-4o",
    ],
)
def test_a_model_that_only_resembles_a_listed_one_has_no_price(model):
    assert PriceTable({}).cost(model, USAGE) is None


def test_a_long_turn_is_not_charged_as_one_long_request():
    table = PriceTable({})
    small, large = (table.cost("claude-sonnet-4-5", Usage(input=tokens)) for tokens in (1000, 1_000_000))
    assert large == pytest.approx(small * 1000)


def test_the_table_is_not_loaded_until_it_is_needed():
    code = """
import sys
from proveout_protos.model_pb2 import Price, Usage
from proveout_runner.evidence.cost import PriceTable
table = PriceTable({"mine": Price(input=1)})
table.cost("mine", Usage(input=1)), table.cost("gpt-4o", Usage())
print("genai_prices" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_bucket_that_nobody_reported_stays_unknown_in_a_sum():
    total = Usage(input=1)
    add_usage(total, Usage(input=2, output=0))
    assert total == Usage(input=3, output=0)
