"""How many requests the judge has under way, and which headers go where."""

import asyncio
import threading

import pytest

from proveout_common.rpc.faults import Fault
from proveout_common.serving.allowances import Allowances
from proveout_judge.endpoint import Width
from proveout_judge.target import Limits, resolve
from proveout_protos.model_pb2 import JudgeSettings
from tests.support.judge_server import JudgeServer, failure, verdict


@pytest.mark.slow
async def test_with_no_cap_the_judge_widens_as_it_is_answered(judge, server):
    await asyncio.gather(*(judge.grade(f"first {n}") for n in range(40)))
    everyone = threading.Barrier(100)

    def together(_):
        everyone.wait(30)
        return verdict(1)

    server.script(together)
    judgements = await asyncio.gather(*(judge.grade(str(n)) for n in range(100)))
    assert [judgement.score for judgement in judgements] == [1] * 100 and server.most_in_flight == 100


def test_a_slow_server_keeps_it_narrow_and_the_strictest_limits_under_way_hold():
    width = Width()
    for _ in range(100):
        width.note_answer()
    with width.holding_to(Limits(None, None, timeout=1e-9)):
        assert width.caller.max_concurrency == 16
        with width.holding_to(Limits(3, 60.0, 120.0)), width.holding_to(Limits(50, 600.0, 120.0)):
            assert (width.caller.max_concurrency, width.caller.requests_per_minute) == (3, 60)
        assert (width.caller.max_concurrency, width.caller.requests_per_minute) == (16, None)


@pytest.mark.slow
async def test_a_conversation_that_a_policy_ends_halts_nothing(judge, server):
    server.script(failure(403, "It was ended.", code="misalignment_policy_violation"), verdict(1))
    assert "It was ended." in (await judge.grade("one")).unavailable
    assert (await judge.grade("two")).score == 1


@pytest.mark.slow
async def test_a_header_is_part_of_the_caches_key_but_a_key_in_it_is_not(start_judge, server, tmp_path):
    judge = await start_judge(cache_dir=tmp_path)
    for route, key in (("a", "1"), ("a", "2"), ("b", "2")):
        await judge.grade(headers={"x-route": route, "authorization": f"Bearer sk-0123456789abcdef{key}"})
    assert [request.headers["x-route"] for request in server.requests] == ["a", "b"]


def test_a_served_judge_sends_only_the_headers_that_its_operator_allows():
    environ = {"OPENAI_API_KEY": "k", "PROVEOUT_ALLOW_HEADERS": "X-Team"}
    resolve(JudgeSettings(model="m", headers={"x-team": "a"}), environ, Allowances("judge", environ))
    with pytest.raises(Fault, match="PROVEOUT_ALLOW_HEADERS"):
        resolve(JudgeSettings(model="m", headers={"host": "a"}), environ, Allowances("judge", environ))


def test_the_projects_headers_do_not_follow_an_eval_to_another_server(project, server):
    project.write("proveout.toml", server.toml() + 'headers = { x-team = "ours" }\n')
    project.write(
        "experiments/echo.py",
        "from proveout import Experiment\n"
        "def echo(message): return message\nexperiment = Experiment(agent=echo)",
    )
    body = "    await t.send('Hi')\n    t.judge.closed_qa('Good?')\n"
    with JudgeServer() as other:
        project.write(
            "evals/e.py",
            f"from proveout import evaluation\n@evaluation(judge='another')\nasync def here(t):\n{body}"
            f"@evaluation(judge={{'base_url': {other.url!r}}})\nasync def there(t):\n{body}",
        )
        assert project.run().code == 0
        project.cli("doctor")
    assert {request.headers.get("x-team") for request in server.requests} == {"ours"}
    assert len(other.probes) == 2 and not any("x-team" in request.headers for request in other.requests)
