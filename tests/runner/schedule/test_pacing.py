"""The pace and the concurrency together, against made-up vendors on a virtual clock."""

import random

import pytest

from proveout_runner.model.scheduling import MOST_AT_ONCE, Limit
from proveout_runner.schedule.concurrency import Concurrency, Sample
from tests.support.paced import START, Allowance, Vendor, Work, simulate

# Each takes about a tenth of a second, which adds up.
pytestmark = pytest.mark.slow


def taking(seconds):
    return lambda chance, index: (400, seconds, 10)


def around(seconds):
    return lambda chance, index: (400, seconds * chance.lognormvariate(-0.125, 0.5), 10)


def of_mixed_sizes(chance, index):
    return (400, 4000, 16_000)[index % 3], 2.0, 100


def long_and_short(chance, index):
    output = chance.choice([20, 20, 100, 1000])
    return 400, (0.3 + output / 100) * chance.uniform(0.8, 1.2), output


# The arguments of the allowance, the work, and the least possible time.
SHAPES = {
    "40 a second": ({"limit": 40, "per": 1}, Work(800, taking(3)), 22),
    "2 a second": ({"limit": 2, "per": 1}, Work(80, taking(0.1)), 39.1),
    "a minute's bucket": ({"limit": 300}, Work(700, around(3)), 83),
    "a minute's window": ({"limit": 300, "window": True}, Work(800, taking(3)), 123),
    "a second's window": ({"limit": 2, "per": 1, "window": True}, Work(80, taking(0.1)), 39.1),
    "3 a minute": ({"limit": 3}, Work(30, around(3)), 543),
    "tokens": ({"limit": 600_000, "burst": 5, "unit": "tokens"}, Work(450, of_mixed_sizes), 78),
    "halved": ({"limit": 40, "per": 1, "change": (10, 0.5)}, Work(900, taking(2)), 35),
    "raised": ({"limit": 10, "per": 1, "change": (15, 4)}, Work(1000, taking(2)), 38),
    "ten steps": ({"limit": 20, "per": 1}, Work(150, taking(0.5), steps=10), 74.5),
    "a judge": ({"limit": 40, "per": 1}, Work(600, taking(2), judged=True), 31),
}


@pytest.mark.parametrize("says", ["limits", "wait", "nothing"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_run_takes_little_more_than_the_limit_allows_and_is_seldom_refused(shape, says):
    allowance, work, least = SHAPES[shape]
    vendor = Vendor([Allowance(**allowance)], says)
    outcome = simulate(vendor, work)

    assert outcome.errors == []
    assert least * 0.95 <= outcome.seconds <= least * 1.25
    assert vendor.refused <= 40 + vendor.accepted / 5


@pytest.mark.parametrize("seed", range(30))
def test_no_limit_of_any_shape_errors_an_attempt_or_lies_idle(seed):
    chance = random.Random(seed)
    rate, per, seconds = (
        chance.choice([0.5, 2, 5, 15]),
        chance.choice([4, 10, 60]),
        chance.choice([0.1, 1, 3]),
    )
    allowance = Allowance(rate * per, per, window=chance.random() < 0.5)
    says, network = chance.choice(["limits", "wait", "nothing"]), chance.choice([0.002, 0.02, 0.1])
    periods = 2 if per == 60 else 80 // per
    work = Work(int(allowance.limit * (periods + 0.5)), around(seconds))
    outcome = simulate(Vendor([allowance], says, network=network), work, seed)

    assert outcome.errors == []
    assert outcome.seconds <= 1.3 * (periods * per + 2 * seconds)


@pytest.mark.parametrize("says", ["limits", "wait", "nothing"])
def test_two_limiters_that_share_an_allowance_unawares_use_most_of_it(says):
    outcome = simulate(Vendor([Allowance(40, 1)], says), Work(600, taking(1), judged=True, judge_key="other"))
    assert outcome.errors == []
    assert outcome.seconds <= 30 * 1.4


def test_the_last_runs_pace_saves_the_first_round():
    work = Work(800, taking(3))
    first = simulate(Vendor([Allowance(40, 1)]), work)
    work.remembered = first.concurrency.found

    assert simulate(Vendor([Allowance(40, 1)]), work).seconds <= 22 * 1.05 < first.seconds


def test_under_a_low_limit_no_more_attempts_start_than_can_be_served():
    assert simulate(Vendor([Allowance(2, 1)]), Work(80, taking(0.1))).widest == START


@pytest.mark.parametrize("answers", [taking(2), around(2), long_and_short])
@pytest.mark.parametrize("seed", [0, 1])
def test_long_and_short_answers_are_not_taken_for_a_queue(answers, seed):
    outcome = simulate(Vendor(), Work(2000, answers), seed)

    assert outcome.widest == MOST_AT_ONCE
    assert outcome.seconds < 45


def test_slower_evals_later_on_do_not_keep_it_narrow():
    outcome = simulate(Vendor(), Work(3000, lambda chance, index: (400, 1 if index < 300 else 5, 10)))
    assert outcome.seconds < 1.25 * (2700 * 5 / MOST_AT_ONCE + 8)


@pytest.mark.parametrize("answers", [taking(2), around(2), long_and_short])
@pytest.mark.parametrize("slots", [1, 4, 32])
def test_a_server_that_queues_is_kept_busy_and_its_queue_short(slots, answers):
    vendor, work = Vendor(slots=slots), Work(100 + 30 * slots, answers)
    outcome = simulate(vendor, work)

    assert outcome.seconds <= 1.25 * vendor.worked / slots
    assert vendor.longest < work.timeout / 4
    assert outcome.concurrency.ceiling <= max(2 * START, 3 * slots)


def test_a_short_timeout_slows_growth_so_that_a_queue_cannot_cause_it():
    vendor = Vendor(slots=16)
    simulate(vendor, Work(400, taking(2), timeout=20))
    assert vendor.longest < 10


def test_a_server_that_refuses_by_chance_is_not_slowed_to_a_crawl():
    outcome = simulate(Vendor(says="wait", sheds=0.2), Work(1000, taking(2)))
    assert (outcome.errors, outcome.widest) == ([], MOST_AT_ONCE)
    assert outcome.seconds < 1000 * 2 / START / 2


def test_a_limit_on_requests_at_once_errors_nothing():
    outcome = simulate(Vendor(says="nothing", most_at_once=3), Work(12, taking(100)))
    assert outcome.errors == []


def test_an_agent_that_limits_itself_is_not_given_a_long_queue():
    outcome = simulate(Vendor(), Work(200, taking(1), own_limit=5, imports=2))
    assert outcome.widest <= 2 * START


def proved(level=START):
    concurrency = Concurrency(START, MOST_AT_ONCE, 600)
    for number in range(level):
        concurrency.answered(1, Sample("model", 400, 10, number + 1, 0, 1.0))
    return concurrency


def test_answers_widen_nothing_until_an_attempt_has_ended():
    concurrency = proved()
    assert concurrency.ceiling == START
    for _ in range(START):
        concurrency.attempt_ended(1.0)
    assert concurrency.ceiling == 160


def test_attempts_that_end_widen_nothing_without_answers():
    concurrency = proved(0)
    concurrency.attempt_ended(1.0)
    assert concurrency.ceiling == START


@pytest.fixture
def wide():
    concurrency = proved(100)
    for _ in range(100):
        concurrency.attempt_ended(1.0)
    return concurrency


def test_a_host_that_runs_short_wears_the_width_down_and_it_recovers(wide):
    width = 200
    for second in range(20):
        width = wide.width(second, width, 0, 0, host_is_short=True)
    assert (width, wide.limit) == (START, Limit.HOST)
    for second in range(20, 40):
        width = wide.width(second, width, 0, 0, host_is_short=False)
    assert width == MOST_AT_ONCE


def test_server_errors_halve_it(wide):
    for _ in range(5):
        wide.failed(2, 100, 1)
    assert (wide.width(2, 100, 0, 0, host_is_short=False), wide.limit) == (62, Limit.ERRORS)


def test_attempts_that_wait_in_the_agents_own_code_stop_it_widening(wide):
    assert (wide.width(2, 40, 0, 35, host_is_short=False), wide.limit) == (START, Limit.AGENT)
