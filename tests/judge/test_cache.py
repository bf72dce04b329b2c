import asyncio
import threading

import pytest

from tests.support.judge_server import JudgeServer, verdict
from tests.support.project import wait_until


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


async def test_an_answer_is_paid_for_once_across_services(start_judge, server, tmp_path):
    server.script(verdict(0, "Cold."), verdict(1))
    first = await (await start_judge({"KEY": "first-key"}, tmp_path, api_key_env="KEY")).grade()
    again = await (await start_judge({"KEY": "rotated-key"}, tmp_path, api_key_env="KEY")).grade()
    assert (first.cached, first.HasField("usage")) == (False, True)
    assert (again.cached, again.HasField("usage")) == (True, False)
    assert (again.HasField("score"), again.score, again.reasoning) == (True, 0, "Cold.")
    assert len(server.requests) == 1


async def test_any_change_to_the_query_or_the_judge_is_a_miss(start_judge, tmp_path):
    judge = await start_judge(cache_dir=tmp_path)
    with JudgeServer() as other:
        for change in [
            {},
            {"text": "other"},
            {"task": "other"},
            {"kind": "rubric"},
            {"kind": "rubric", "criteria": ["a", "b"]},
            {"kind": "rubric", "criteria": ["a\nb"]},
            {"model": "other"},
            {"base_url": other.url},
        ]:
            assert not (await judge.grade(**change)).cached
            assert (await judge.grade(**change)).cached


async def test_an_unusable_answer_is_not_kept(start_judge, server, tmp_path):
    judge = await start_judge(cache_dir=tmp_path)
    server.script(verdict(7))
    assert (await judge.grade()).unavailable
    server.script(verdict(1))
    assert (await judge.grade()).score == 1


@pytest.mark.parametrize("damage", [b"", b"\xff", b"[]", b'{"score": 7.0, "reasoning": ""}'])
async def test_a_damaged_entry_is_asked_for_again(start_judge, tmp_path, damage):
    judge = await start_judge(cache_dir=tmp_path)
    await judge.grade()
    (entry,) = files(tmp_path)
    entry.write_bytes(damage)
    judgement = await judge.grade()
    assert (judgement.score, judgement.cached) == (1, False)
    assert (await judge.grade()).cached


async def test_a_cache_that_cannot_be_written_costs_no_answer(start_judge, tmp_path):
    (tmp_path / "file").touch()
    judge = await start_judge(cache_dir=tmp_path / "file" / "cache")
    assert (await judge.grade()).score == 1


async def test_no_key_reaches_the_answer_or_the_cache(start_judge, server, tmp_path):
    environ = {"JUDGE": "judge-key-123", "AGENT_API_KEY": "agent-key-456"}
    judge = await start_judge(environ, tmp_path, api_key_env="JUDGE")
    server.script(verdict(1, "I saw judge-key-123 and agent-key-456."))
    assert (await judge.grade()).reasoning == "I saw [masked] and [masked]."
    (entry,) = files(tmp_path)
    assert b"-key-" not in entry.read_bytes()


@pytest.fixture
def gate(server):
    """Holds back the answer about the text "held"."""
    gate = threading.Event()
    server.script(lambda request: verdict(int("\nheld\n" not in request.prompt or gate.wait(60))))
    yield gate
    gate.set()


async def in_flight(judge, server, count):
    """Starts calls one by one. A later call on the same channel shows that each has arrived."""
    calls = []
    for number in range(count):
        calls.append(asyncio.create_task(judge.grade("held")))
        await asyncio.to_thread(wait_until, lambda: server.requests)
        await judge.grade(f"after {number}")
    return calls


async def test_identical_queries_in_flight_are_paid_for_once(judge, server, gate):
    calls = await in_flight(judge, server, 4)
    gate.set()
    judgements = await asyncio.gather(*calls)
    assert [judgement.score for judgement in judgements] == [1] * 4
    assert sum(judgement.usage.output for judgement in judgements) == 200
    assert sum(judgement.cached for judgement in judgements) == 3
    assert sum("\nheld\n" in request.prompt for request in server.requests) == 1


async def test_a_shared_query_outlives_the_caller_that_began_it(judge, server, gate):
    first, second = await in_flight(judge, server, 2)
    first.cancel()
    await judge.grade("after the cancel")
    gate.set()
    judgement = await second
    assert (judgement.score, judgement.usage.output) == (1, 200)
    assert sum("\nheld\n" in request.prompt for request in server.requests) == 1


async def test_a_cancelled_call_frees_its_slot(judge, server, gate):
    (call,) = await in_flight(judge, server, 1)
    call.cancel()
    async with asyncio.timeout(30):
        assert (await judge.grade("next", max_concurrency=1)).score == 1
