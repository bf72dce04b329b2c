"""A server that drops a part of the prompt, and says so only in its count of tokens."""

import re

import pytest

from tests.support.judge_server import openai_completion, verdict

PROSE = "The committee met on Tuesday, and agreed to postpone the vote. "


def counting(window=10**9, cached=lambda tokens: 0, *, says_so=True):
    """A model whose tokenizer is compact: a token is a word, two Chinese characters, or up to 64 signs."""

    def answer(request):
        text = "".join(message["content"] for message in request.body["messages"])
        tokens = min(window, len(re.findall(r"[一-鿿]{1,2}|\w{1,16}|[^\w\s]{1,64}", text)))
        hit = 0 if text.startswith("(Request") else cached(tokens)
        details = {"prompt_tokens_details": {"cached_tokens": hit}} if says_so else {}
        usage = {"prompt_tokens": tokens if says_so else tokens - hit, "completion_tokens": 9} | details
        return openai_completion(verdict(1), usage=usage)

    return answer


@pytest.mark.parametrize(
    ("query", "window"),
    [
        ({"text": PROSE * 1900}, 2050),
        ({"text": PROSE * 340}, 4096),
        ({"text": PROSE * 700}, 8000),
        ({"text": PROSE * 1900, "kind": "rubric", "criteria": ["Short", "Kind"]}, 10_000),
        ({"kind": "summarizes", "criteria": ["委员会星期二开会并同意推迟表决。" * 2000]}, 2050),
        ({"text": "委员会星期二开会并同意推迟表决。" * 2000}, 10_000),
        ({"task": PROSE * 1900}, 100),
    ],
    ids=["long", "just-over", "decimal", "rubric", "chinese-source", "chinese", "task"],
)
async def test_a_verdict_on_a_part_of_the_prompt_is_unavailable_and_not_cached(
    start_judge, server, tmp_path, query, window
):
    judge = await start_judge(cache_dir=tmp_path)
    server.script(counting(window))
    judgement = await judge.grade(**query)
    assert not judgement.HasField("score") and f"read only {window:,} tokens" in judgement.unavailable
    assert judgement.usage.input == window * len(server.requests)

    server.script(counting())
    judgement = await judge.grade(**query)
    assert (judgement.score, judgement.cached) == (1, False)


@pytest.mark.parametrize(
    ("text", "model", "requests"),
    [
        (PROSE * 1900, counting(), 1),
        ("-" * 60_000 + " " * 60_000, counting(), 1),
        ("internationalise " * 7000, counting(), 1),
        (PROSE * 1900, counting(cached=lambda tokens: tokens - 5), 1),
        (PROSE * 1900, counting(cached=lambda tokens: tokens - 5, says_so=False), 2),
        (PROSE * 1900, openai_completion(verdict(1), usage={"prompt_tokens": 0}), 1),
    ],
    ids=["prose", "rules-and-space", "long-words", "cached", "silently-cached", "uncounted"],
)
async def test_a_prompt_that_was_read_whole_is_graded(judge, server, text, model, requests):
    server.script(model)
    judgement = await judge.grade(text)
    assert (judgement.score, judgement.unavailable, len(server.requests)) == (1, "", requests)


async def test_a_count_that_only_looks_like_a_full_window_is_cleared_by_a_longer_prompt(judge, server):
    server.script(*(openai_completion(verdict(1), usage={"prompt_tokens": n}) for n in (4096, 4500)))
    judgement = await judge.grade(PROSE * 300)
    assert (judgement.score, judgement.usage.input) == (1, 4096 + 4500)
