"""One request costs what its seller would bill, or its cost is marked as partial."""

import genai_prices
import pytest

from proveout_common.model_apis.formats.reading import read_response
from proveout_protos.model_pb2 import Bill, Price, Usage
from proveout_runner.evidence.cost import PriceTable

SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-6"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse"
AZURE = "https://mine.openai.azure.com/openai/deployments/prod/chat/completions"
MILLION = 1_000_000


def chat(model, usage=None, **more):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100} | (usage or {})
    return read_response("chat", {"model": model, "choices": [{"message": {}}], "usage": usage} | more)


def messages(model, **usage):
    usage = {"input_tokens": 1000, "output_tokens": 100} | usage
    return read_response("messages", {"model": model, "content": [], "usage": usage})


def listed(model, provider=None, **counts):
    usage = genai_prices.Usage(**{"input_tokens": 1000, "output_tokens": 100} | counts)
    return float(genai_prices.calc_price(usage, model, provider_id=provider).total_price)


def charge(answer, url="", asked=None, **own):
    dollars, is_partial, _ = PriceTable(own).charge(asked or answer.model, answer, url)
    return None if dollars is None else pytest.approx(dollars), is_partial


def test_a_request_past_the_long_context_step_is_dearer_throughout():
    assert charge(messages(SONNET, input_tokens=200_000)) == ((200_000 * 3 + 100 * 15) / MILLION, False)
    longer = messages(SONNET, input_tokens=1, cache_read_input_tokens=200_000)
    assert charge(longer) == ((6 + 200_000 * 0.6 + 100 * 22.5) / MILLION, False)


@pytest.mark.parametrize(("requests", "dollars"), [(1, 1.8), (2, 0.9)])
def test_tries_of_one_prompt_take_the_step_of_that_prompt(requests, dollars):
    bill = Bill(usage=Usage(input=300_000 // requests), usage_is_final=True)
    assert PriceTable({}).charge_bills(SONNET, [bill] * requests)[:2] == (pytest.approx(dollars), False)


def test_a_cache_write_for_an_hour_has_its_own_price():
    answer = messages(
        SONNET, cache_creation_input_tokens=5000, cache_creation={"ephemeral_1h_input_tokens": 4000}
    )
    assert charge(answer) == ((1000 * 3 + 1000 * 3.75 + 4000 * 6 + 100 * 15) / MILLION, False)


@pytest.mark.parametrize(("tier", "factor"), [("default", 1), ("priority", 2), ("flex", 0.5)])
def test_a_service_tier_has_its_own_price(tier, factor):
    assert charge(chat("gpt-5", service_tier=tier)) == (listed("gpt-5") * factor, False)


def test_terms_with_no_listed_price_give_a_part_of_the_bill_or_nothing():
    assert charge(messages(SONNET, service_tier="priority")) == (listed(SONNET), True)
    assert charge(messages(SONNET, inference_geo="us")) == (listed(SONNET), True)
    assert charge(chat("gpt-5", service_tier="priority"), AZURE) == (listed("gpt-5"), True)
    assert charge(chat("gpt-5", service_tier="scale")) == (None, True)


def test_each_of_anthropics_iterations_is_counted_and_priced_for_its_own_model():
    iterations = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500},
        {"type": "advisor_message", "model": OPUS, "input_tokens": 30_000, "output_tokens": 50},
        {"type": "message", "input_tokens": 1000, "output_tokens": 100},
    ]
    answer = messages(SONNET, iterations=iterations, server_tool_use={"web_search_requests": 2})
    assert (answer.usage.input, answer.usage.output) == (211_000, 3650)
    tokens = 181_000 * 3 + 3600 * 15 + 30_000 * 5 + 50 * 25
    assert charge(answer) == (tokens / MILLION + 0.02, False)
    iterations[1]["model"] = "unlisted"
    assert charge(messages(SONNET, iterations=iterations)) == ((181_000 * 3 + 3600 * 15) / MILLION, True)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"cost": 0.25}, (0.25, False)),
        ({"cost": 0, "is_byok": False}, (0, False)),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, (0.21, False)),
        ({"cost": 0.01, "is_byok": True}, (None, True)),
        ({"cost": 0}, (None, True)),
        ({"cost": -1}, (None, True)),
    ],
)
def test_a_routers_own_figure_is_the_cost(usage, expected):
    assert charge(chat("unlisted", usage)) == expected


def test_the_users_price_for_the_asked_name_comes_before_all_others():
    answer = chat("gpt-5", {"cost": 9}, service_tier="priority")
    assert charge(answer, asked="mine", mine=Price(input=1, output=10)) == (0.002, False)


def test_a_fee_with_no_price_makes_the_cost_partial():
    usage = {"input_tokens": 1000, "output_tokens": 100}
    opened = {"type": "web_search_call", "action": {"type": "open_page"}}
    output = [{"type": "web_search_call", "action": {"type": "search"}}, opened]
    body = {"model": "gpt-5", "usage": usage, "output": output}
    assert charge(read_response("responses", body)) == (listed("gpt-5") + 0.01, False)
    body["output"] = [{"type": "code_interpreter_call"}]
    assert charge(read_response("responses", body)) == (listed("gpt-5"), True)


def test_an_azure_deployment_costs_what_the_model_behind_it_does():
    answer = chat("gpt-4o-mini-2024-07-18")
    assert charge(answer, AZURE, "prod") == charge(answer, AZURE, "gpt-4o") == (listed("gpt-4o-mini"), False)


def test_the_address_chooses_the_seller():
    answer, groq = chat("llama-3.3-70b-versatile"), "https://api.groq.com/openai/v1/chat/completions"
    assert charge(answer, groq) == (listed(answer.model, "groq"), False)
    assert charge(answer, "http://localhost:8000/v1/chat/completions") == (None, True)
    assert charge(chat("gpt-5"), groq) == (listed("gpt-5"), True)


@pytest.mark.parametrize("url", ["", BEDROCK])
@pytest.mark.parametrize(("region", "factor"), [("global", 1), ("us", 1.1)])
def test_bedrocks_price_goes_by_the_region_in_the_asked_name(url, region, factor):
    asked = f"{region}.anthropic.{SONNET}-20250929-v1:0"
    assert charge(messages(f"{SONNET}-20250929"), url, asked) == (listed(SONNET) * factor, False)


@pytest.mark.parametrize(
    ("name", "provider", "model"),
    [
        ("models/gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("gemini-2.0-flash-001", "google", "gemini-2.0-flash"),
        ("projects/p/locations/l/publishers/google/models/gemini-2.5-pro", "google", "gemini-2.5-pro"),
        ("vertex_ai/gemini-2.5-pro", "google", "gemini-2.5-pro"),
        ("us.amazon.nova-pro-v1:0", "aws", "amazon.nova-pro-v1:0"),
        ("anthropic.claude-3-haiku-20240307-v1:0", "aws", "claude-3-haiku-20240307"),
        ("bedrock/converse/us.meta.llama3-3-70b-instruct-v1:0", "aws", "meta.llama3-3-70b-instruct-v1:0"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-pro-v1:0", "aws", "amazon.nova-pro"),
        ("azure/gpt-35-turbo", "openai", "gpt-3.5-turbo"),
    ],
)
def test_a_clouds_name_for_a_model_finds_its_price(name, provider, model):
    assert charge(chat(""), asked=name) == (listed(model, provider), False)


def test_a_name_that_only_resembles_bedrocks_has_no_price():
    assert charge(chat("us.amazon.nova-pro-mine"), BEDROCK) == (None, True)


def test_embeddings_are_priced():
    body = {
        "model": "text-embedding-3-small",
        "data": [{"embedding": [0.5]}],
        "usage": {"prompt_tokens": 500},
    }
    assert charge(read_response("embeddings", body)) == (0.00001, False)


def test_a_stream_that_was_cut_costs_at_least_what_it_reported():
    start = b'data: {"type": "message_start", "message": {"usage": {"input_tokens": 1000}}}\n\n'
    assert charge(read_response("messages", start), asked=SONNET) == (0.003, True)


def test_only_a_charge_beyond_the_base_rates_rests_on_the_other_prices():
    table = PriceTable({})
    assert table.charge("gpt-5", chat("gpt-5")).names == {"gpt-5"}
    assert table.digest("gpt-5") == "1.25 0.125 1.25 10.0"
    (full,) = table.charge("gpt-5", chat("gpt-5", service_tier="priority")).names - {"gpt-5"}
    assert table.digest(full) not in ("none", table.digest(full.replace("gpt-5", "gpt-4o")))
