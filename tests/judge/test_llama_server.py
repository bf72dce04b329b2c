"""The protocol, against a real llama-server. Its model is too small for its scores to mean anything."""

import os

import pytest

from proveout_common.rpc.faults import Fault

pytestmark = [
    pytest.mark.llama,
    pytest.mark.skipif("LLAMA_URL" not in os.environ, reason="needs the server that tools/llama/run starts"),
]


@pytest.fixture
async def llama(start_judge, tmp_path):
    environ = {"KEY": os.environ["LLAMA_KEY"], "WRONG": "not-the-key"}
    return await start_judge(environ, tmp_path, base_url=os.environ["LLAMA_URL"], api_key_env="KEY")


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_the_precheck_tells_the_right_key_from_a_wrong_one(llama, api):
    await llama.precheck(api=api)
    with pytest.raises(Fault) as raised:
        await llama.precheck(api=api, api_key_env="WRONG")
    assert raised.value.code == "judge-key-rejected"


@pytest.mark.parametrize(
    ("kind", "criteria"),
    [
        ("closed_qa", ["Does it name a city?"]),
        ("factuality", ["Paris"]),
        ("summarizes", ["Paris lies on the Seine. It has long been the capital of France."]),
        ("rubric", ["Names a city", "Is one sentence"]),
    ],
)
async def test_each_kind_gets_a_structured_answer_and_then_a_cached_one(llama, kind, criteria):
    # Only over OpenAI's API does this server hold the model to the schema, and without that it rambles.
    judgement = await llama.grade("Paris is the capital of France.", kind, criteria)
    assert judgement.HasField("score"), judgement.unavailable
    assert judgement.reasoning
    assert judgement.usage.input + judgement.usage.cache_read > 100
    assert judgement.usage.output > 5
    again = await llama.grade("Paris is the capital of France.", kind, criteria)
    assert (again.cached, again.score) == (True, judgement.score)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_text_beyond_the_context_is_unavailable(llama, api):
    judgement = await llama.grade("word " * 5000, api=api)
    assert not judgement.HasField("score")
    assert "context" in judgement.unavailable
