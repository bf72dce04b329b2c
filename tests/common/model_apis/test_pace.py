"""The limiter of an endpoint and key, on a virtual clock."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from proveout_common.model_apis.limit_headers import Stated, stated_limits
from proveout_common.model_apis.limiter import Hopeless
from proveout_common.model_apis.pace import Caller, GaveUp, pace_of
from proveout_common.model_apis.rejections import Cause, Rejection
from tests.support.paced import URL, Allowance, Vendor, ask, now, virtually


def virtual(test):
    def run():
        virtually(test())

    return run


async def refuse(wait, model="model", detail="HTTP 429", key=""):
    permit = await pace_of(URL, key).admit(model, 100)
    assert permit.end(429, {}, Rejection(Cause.RATE_LIMIT, detail, wait))
    return permit


async def admitted_at(model="model", key="", url=URL, **options):
    (await pace_of(url, key).admit(model, 100, **options)).end(200)
    return now()


@virtual
async def test_a_refusal_holds_every_caller_of_that_endpoint_and_key_and_no_other():
    await refuse(30)
    others = admitted_at(key="other"), admitted_at(url="https://other.test/v1/messages")
    same = admitted_at("judge", url="https://vendor.test:443/v1/responses", caller=Caller())
    assert await asyncio.gather(*others, same) == [0, 0, 30]


@virtual
async def test_a_model_that_a_refusal_names_has_a_limit_of_its_own():
    await admitted_at("small")
    for _ in range(2):
        permit = await refuse(30, "large", "Rate limit reached for large in organization")
    began = now()
    assert await asyncio.gather(admitted_at("small"), admitted_at("large", earlier=permit)) == [
        began,
        began + 30,
    ]


@virtual
async def test_the_attempt_that_began_first_goes_first():
    await refuse(5)
    times = await asyncio.gather(*(admitted_at(since=since) for since in (3, 1, 2)))
    assert times[1] < times[2] < times[0]


@virtual
async def test_a_callers_own_limits_hold_only_its_requests():
    vendor, narrow, slow = Vendor(network=0), Caller(max_concurrency=2), Caller(requests_per_minute=6)
    await asyncio.gather(*(ask(vendor, caller=narrow) for _ in range(6)))
    assert (vendor.peak, now()) == (2, 3)
    assert await asyncio.gather(admitted_at(caller=slow), admitted_at(caller=slow), admitted_at()) == [
        3,
        13,
        3,
    ]


@virtual
async def test_a_request_that_is_cancelled_leaves_its_place_and_its_slot():
    pace, caller = pace_of(URL, ""), Caller(max_concurrency=1)
    first = await pace.admit("model", 1, caller=caller)
    waiting, admitted = (asyncio.create_task(pace.admit("model", 1, caller=caller)) for _ in range(2))
    await asyncio.sleep(1)
    waiting.cancel()
    first.end()
    admitted.cancel()
    assert await admitted_at(caller=caller) == 1


@virtual
async def test_stated_limits_hold_requests_before_any_is_refused():
    vendor = Vendor([Allowance(60)])
    await ask(vendor)
    await asyncio.gather(*(ask(vendor) for _ in range(100)))
    assert vendor.refused <= 2
    assert now() < 45


@pytest.mark.parametrize(
    ("says", "has_answered", "within"), [("wait", 0, 10), ("nothing", 0, 35), ("wait", 1, 75)]
)
def test_an_endpoint_that_makes_no_progress_ends_all_that_wait_soon(says, has_answered, within):
    async def run():
        vendor = Vendor(says=says)
        for _ in range(has_answered):
            await ask(vendor)
        vendor.sheds = 1
        ends = await asyncio.gather(*(ask(vendor) for _ in range(50)), return_exceptions=True)
        assert {end.why for end in ends} == {Hopeless.STALLED}
        assert "vendor.test keeps refusing" in str(ends[0])
        assert (now() < within, vendor.refused < 150) == (True, True)
        await asyncio.sleep(3600)
        await admitted_at(earlier=await refuse(2))

    virtually(run())


@virtual
async def test_a_wait_of_an_hour_is_not_sat_out_and_holds_nobody():
    permit = await refuse(3600)
    with pytest.raises(GaveUp, match="a wait of 3600 s"):
        await admitted_at(earlier=permit)
    assert await admitted_at() == 0


@pytest.mark.parametrize("says", ["limits", "nothing"])
def test_a_request_too_large_for_the_limit_ends_alone(says):
    async def run():
        vendor = Vendor([Allowance(6000, unit="tokens")], says)
        await ask(vendor)
        large, *small = await asyncio.gather(
            ask(vendor, 30_000), *(ask(vendor) for _ in range(20)), return_exceptions=True
        )
        assert (large.why, set(small)) == (Hopeless.TOO_LARGE, {None})
        assert now() < 100

    virtually(run())


def test_each_vendors_headers_are_read():
    openai = {"x-ratelimit-limit-tokens": "9000", "x-ratelimit-remaining-tokens": "5"}
    assert stated_limits(openai | {"x-ratelimit-reset-tokens": "1m2.5s"}, 0) == [
        Stated("tokens", 9000, 5, 62.5)
    ]
    assert stated_limits({"x-ratelimit-remaining-requests": "7"}, 0) == [Stated("requests", None, 7, None)]
    reset = datetime.fromtimestamp(time.time() + 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    anthropic = {"limit": "80", "remaining": "0", "reset": reset}
    (one,) = stated_limits({f"anthropic-ratelimit-output-tokens-{k}": v for k, v in anthropic.items()}, 100)
    assert one == Stated("output-tokens", 80, 0, pytest.approx(1100, abs=50))


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "soon", "9" * 400, "1s2"])
def test_a_figure_that_is_no_number_says_nothing(text):
    names = [f"x-ratelimit-{part}-requests" for part in ("limit", "remaining", "reset")]
    assert stated_limits(dict(zip(names, (text, "1", "1s"), strict=True)), 0) == []
    assert stated_limits(dict(zip(names, ("5", text, "1s"), strict=True)), 0) == []
    assert stated_limits(dict(zip(names, ("5", "1", text), strict=True)), 0) == [
        Stated("requests", 5, 1, None)
    ]


@virtual
async def test_a_request_over_the_whole_limit_takes_nothing_from_the_next():
    pace, whole = pace_of(URL, ""), {"x-ratelimit-limit-tokens": "700", "x-ratelimit-remaining-tokens": "700"}
    (await pace.admit("model", 0)).end(200, whole | {"x-ratelimit-reset-tokens": "60s"})
    for _ in range(3):
        permit = await pace.admit("model", 100_000)
        assert not permit.end(429, {}, Rejection(Cause.OVER_LIMIT, "HTTP 429: Request too large"))
    assert await admitted_at() == 0
