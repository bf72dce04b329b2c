import json
import math

from proveout._cli.output.renderers import JsonRenderer
from tests.support.feedback import HOSTILE, Stage, attempt, result, summary, warning


def written(*events, ending=None):
    stage = Stage(JsonRenderer())
    stage.coordinator.receive(events)
    stage.wait(120)
    stage.coordinator.interrupted()
    stage.coordinator.finish(ending or result())
    assert stage.output.written.isascii()

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in stage.output.written.splitlines()]


def test_an_attempt_has_the_promised_fields_and_unknown_is_null():
    event = attempt("errored", duration=1.2, usage={"input": 100, "cache_read": 0, "output": 200})
    line, _ = written(event)
    promised = {
        "type": "attempt",
        "experiment": "codex",
        "eval": "basic/weather",
        "attempt": 0,
        "locator": "@1k2m9qrs",
        "verdict": "errored",
        "reused": False,
        "duration": 1.2,
        "cost": None,
        "usage": {
            "input": 100,
            "cache_read": 0,
            "cache_write": None,
            "output": 200,
            "reasoning": None,
            "requests": None,
        },
    }
    assert promised.items() <= line.items()
    assert {"code": "timeout", "phase": "agent.run"}.items() <= line["error"].items()


def test_the_result_is_last_and_has_the_promised_fields():
    experiments = [summary(stderr=0.11, pass_at={2: 0.9, 1: 0.8}), summary(pass_rate=None, interval=[])]
    warned, line = written(warning(), ending=result(experiments=experiments, cost=0))

    assert (warned["type"], warned["code"], warned["message"]) == (
        "warning",
        "no-checks",
        "It made no check.",
    )
    assert (line["type"], line["completion"], line["unstarted"], line["cost"]) == ("result", "complete", 0, 0)
    assert line["counts"] == {"total": 10, "passed": 8, "failed": 1, "errored": 1} | dict.fromkeys(
        ["reused", "running", "elsewhere", "queued", "skipped"], 0
    )
    first, second = line["experiments"]
    assert (first["interval"], first["pass_at"]) == ([0.49, 0.943], {"1": 0.8, "2": 0.9})
    assert (second["pass_rate"], second["stderr"], second["interval"]) == (None, None, None)


def test_numbers_that_json_lacks_become_null():
    event = attempt(cost=math.inf, score=math.nan, scores={"x": math.nan})
    line, last = written(event, ending=result(cost=math.nan, experiments=[summary(stderr=math.nan)]))
    assert (line["cost"], line["score"], line["scores"]) == (None, None, {"x": None})
    assert (last["cost"], last["experiments"][0]["stderr"]) == (None, None)


def test_any_text_comes_back_whole():
    line, _ = written(attempt("failed", HOSTILE + "世界", failed_check={"seen": HOSTILE * 1000}))
    assert (line["eval"], line["failed_check"]["seen"]) == (HOSTILE + "世界", HOSTILE * 1000)
